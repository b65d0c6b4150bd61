"""The base class of our pages, and helpers for filtering and paging the lists on them."""

import asyncio
import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import ClassVar, TypeVar
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado import web

from taskqueues.dashboard import cells
from taskqueues.dashboard.cells import Button, FilterForm, Heading, Link, Notice, Pager, Section
from taskqueues.dashboard.state import ActionResult, Dashboard
from taskqueues.db import clock
from taskqueues.errors import DatabaseUnavailable, NotFound, TaskQueuesError
from taskqueues.model.display import display
from taskqueues.model.near_miss import hint
from taskqueues.model.text import show

T = TypeVar("T")

OUTCOME_COOKIE = "taskqueues_outcome"

_ANSWER_SECONDS = 5


PAGE_SIZE = 50


class Page(BaseHandler):  # type: ignore[misc]
    tab: ClassVar[str]
    refreshes: ClassVar[bool] = True
    # Both by the database's clock: when the page was requested, and when its oldest figures were
    # read.
    now: datetime | None = None
    as_of: datetime | None = None
    # The result of the action that redirected to this page. `take_refusal` clears it once a form
    # shows it.
    outcome: ActionResult | None = None

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        """Yield the page's content. Subclasses override this, and it runs in a worker thread.

        If it raises `TaskQueuesError`, the sections yielded so far are shown, followed by the
        error.
        """
        yield from ()

    def error_sections(self, error: TaskQueuesError) -> Iterator[Section]:
        """Yield what follows the page's content if `sections` has raised. The error comes last."""
        yield Notice("warning", [str(error)])

    def set_default_headers(self) -> None:
        super().set_default_headers()
        # Prevents clickjacking.
        self.set_header("X-Frame-Options", "SAMEORIGIN")
        # Otherwise the Back button would show forms whose `intent` has already been used.
        self.set_header("Cache-Control", "no-store")

    @property
    def dashboard(self) -> Dashboard:
        dashboard: Dashboard = self.settings["taskqueues"]
        return dashboard

    @cached_property
    def intent(self) -> str:
        """A random token that every form in this rendering of the page carries.

        `ActionPage` uses it to recognise a form that is submitted twice, and to find the jobs that
        a confirmation page counted.
        """
        return secrets.token_hex(12)

    @web.authenticated
    async def get(self, *path: str) -> None:
        sections: list[Section] = []

        def load() -> None:
            self.now = self.as_of = clock.now(self.dashboard.db)
            if trouble := self.dashboard.broker_trouble():
                sections.append(Notice("danger", [f"No job can start. {trouble}."]))
            for section in self.sections(self.dashboard, *path):
                sections.append(section)

        try:
            await self._in_thread(load)
        except TaskQueuesError as error:
            refused = 404 if isinstance(error, NotFound) else 400
            self.set_status(503 if isinstance(error, DatabaseUnavailable) else refused)
            self._draw([*sections, *self.error_sections(error)])
        else:
            self._draw(sections)

    async def _in_thread(self, work: Callable[[], None]) -> None:
        try:
            running = asyncio.wrap_future(self.dashboard.page_threads.submit(work))
            await asyncio.wait_for(running, _ANSWER_SECONDS)
        except TimeoutError:
            raise DatabaseUnavailable(
                f"PostgreSQL has not answered in {_ANSWER_SECONDS} seconds"
            ) from None

    def _draw(self, sections: Sequence[Section]) -> None:
        # A background refresh, perhaps from another tab, must not consume the cookie. The action's
        # result is meant for the page that the action redirects to.
        if (key := self.get_cookie(OUTCOME_COOKIE)) and "X-Refresh" not in self.request.headers:
            self.clear_cookie(OUTCOME_COOKIE)
            future = self.dashboard.outcomes.get(key)
            self.outcome = future.result() if future and future.done() else None
        # Render the sections first. If an action was refused, its form shows the error next to its
        # fields, and the outer page must then not show it again.
        values = {"sections": sections, "display": display, "cells": cells}
        body = self.render_string("taskqueues-sections.html", **values)
        self.render("taskqueues-page.html", body=body, title=self._title(sections), display=display)

    def _title(self, sections: Sequence[Section]) -> str:
        """Return the title for the browser's tab: what the page is about, and then its kind."""
        about: list[object] = list(self.path_args)
        for section in sections:
            if isinstance(section, Heading):
                first = section.cells[0]
                name = first.text if isinstance(first, Link) else first
                about = [name, section.below if isinstance(section.below, str) else None]
                break
            if isinstance(section, FilterForm):
                names = [x.name for x in section.fields] + [x.name for x in section.choices]
                about += [text for name in names for text in self.texts(name) if text != "on"]
        kind = self.tab if self.path_args else self.request.path.rpartition("/")[2]
        subject = " ".join(map(str, filter(None, about)))
        return " · ".join(filter(None, [subject, kind.title(), "Flower"]))

    def take_refusal(self, button: Button) -> ActionResult | None:
        """If this button's action was just refused, return the result for its form to show."""
        if not self.outcome or self.outcome.refused_form != button.key:
            return None
        refusal = self.outcome
        # The message about an outage stays at the top, where `refresh.js` replaces it afterwards.
        if not refusal.after_outage:
            self.outcome = None
        return refusal

    def texts(self, name: str) -> list[str]:
        """Return an argument's values. Tornado's own methods would blank out control characters."""
        values = [self.decode_argument(each) for each in self.request.arguments.get(name, ())]
        return [value.replace("\0", "\N{REPLACEMENT CHARACTER}") for value in values]

    def text(self, name: str, *, strip: bool = True) -> str:
        values = self.texts(name)
        last = values[-1] if values else ""
        return last.strip() if strip else last

    def url(self, name: str, /, *path: str, **query: object) -> str:
        given = urlencode({key: value for key, value in query.items() if value})
        address: str = self.reverse_url(f"taskqueues-{name}", *path)
        return f"{address}?{given}" if given else address

    @property
    def back_url(self) -> str:
        """The URL to return to after an action that was started on this page."""
        uri: str = self.request.uri
        return uri

    def link(self, **changes: object) -> str:
        """Return a link to this page with some query arguments changed, or removed if empty."""
        query = {name: list(filter(None, self.texts(name))) for name in self.request.arguments}
        return "?" + urlencode({k: v for k, v in (query | changes).items() if v}, doseq=True)


def page_number(page: Page, argument: str = "page") -> int:
    given = page.text(argument) or "1"
    if given.isascii() and given.isdigit() and len(given) < 9 and int(given):
        return int(given)
    raise TaskQueuesError(f"{argument} is {show(given)}; give a number from 1")


def pager_of(page: Page, total: int, argument: str = "page") -> Pager:
    """Return the pager for a list whose page number is in the query argument `argument`.

    A page number past the end gives the last page. That happens when the operator has just dealt
    with the last rows of the list.
    """
    last = max(math.ceil(total / PAGE_SIZE), 1)
    number = min(page_number(page, argument), last)
    links = [
        Link(label, page.link(**{argument: other}))
        for label, other in (("Previous", number - 1), ("Next", number + 1))
        if 1 <= other <= last
    ]
    return Pager(total, (number - 1) * PAGE_SIZE, PAGE_SIZE, links)


def paged(page: Page, items: Sequence[T], argument: str = "page") -> tuple[Sequence[T], Pager]:
    pager = pager_of(page, len(items), argument)
    return items[pager.offset : pager.offset + pager.size], pager


def matching(typed: str, items: Iterable[T], words_of: Callable[[T], Iterable[object]]) -> list[T]:
    """Return the items that contain every typed word, ignoring case."""
    wanted = typed.casefold().split()

    def matches(item: T) -> bool:
        words = " ".join(map(str, filter(None, words_of(item)))).casefold()
        return all(each in words for each in wanted)

    return list(filter(matches, items) if wanted else items)


def no_match(noun: str, typed: str, names: Iterable[str]) -> str:
    return f"No {noun} matches; {hint(typed, names, 'try a shorter filter.')}"
