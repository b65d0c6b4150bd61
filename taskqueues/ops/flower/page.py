"""What all of our pages share."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, TypedDict, TypeVar
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado import web

from taskqueues.errors import DatabaseUnavailable, NotFound, TaskQueuesError
from taskqueues.model.display import display
from taskqueues.ops.flower import cells
from taskqueues.ops.flower.cells import Notice, Section
from taskqueues.ops.flower.site import Site

T = TypeVar("T")

REPORT_COOKIE = "taskqueues_report"

_PAGE_SIZE = 50
_LAST_PAGE = 2000
_ANSWER_SECONDS = 5


class _Window(TypedDict):
    limit: int
    offset: int


class Page(BaseHandler):  # type: ignore[misc]
    tab: ClassVar[str]
    # The template of a form above the part that refreshes.
    form: ClassVar[str | None] = None
    refreshes = True
    has_more = False

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        """This runs in a thread."""
        yield from ()

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("X-Frame-Options", "SAMEORIGIN")  # else another site could steer a click

    @property
    def site(self) -> Site:
        site: Site = self.settings["taskqueues"]
        return site

    @web.authenticated
    async def get(self, *path: str) -> None:
        def load() -> list[Section]:
            trouble = self.site.broker_trouble()
            away = [Notice("danger", [f"No job can start. {trouble}."])] if trouble else []
            return [*away, *self.sections(self.site, *path)]

        try:
            self.show(await self.read(load))
        except TaskQueuesError as error:
            self.refuse(error)

    async def read(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wait_for(
                asyncio.wrap_future(self.site.readers.submit(work)), _ANSWER_SECONDS
            )
        except TimeoutError:
            raise DatabaseUnavailable(
                f"PostgreSQL has not answered in {_ANSWER_SECONDS} seconds"
            ) from None

    def show(self, sections: Sequence[Section]) -> None:
        if report := self.get_signed_cookie(REPORT_COOKIE):
            self.clear_cookie(REPORT_COOKIE)
        values = {"sections": sections, "report": report and report.decode()}
        self.render("taskqueues-page.html", **values, display=display, cells=cells)

    def refuse(self, error: TaskQueuesError) -> None:
        refused = 404 if isinstance(error, NotFound) else 400
        self.set_status(503 if isinstance(error, DatabaseUnavailable) else refused)
        self.has_more = False
        self.show([Notice("warning", [str(error)])])

    def text(self, name: str, *, strip: bool = True) -> str:
        value: str = self.get_argument(name, "", strip=strip, escape=False)
        return value

    @property
    def page(self) -> int:
        given = self.text("page") or "1"
        is_number = given.isascii() and given.isdigit() and len(given) < 9
        return int(given) if is_number and 0 < int(given) <= _LAST_PAGE else 0

    @property
    def window(self) -> _Window:
        """One row more than a page, to tell whether there is a next one."""
        if not self.page:
            raise TaskQueuesError(f"the page must be a number from 1 to {_LAST_PAGE}")
        return {"limit": _PAGE_SIZE + 1, "offset": (self.page - 1) * _PAGE_SIZE}

    def paged(self, window: Sequence[T]) -> Sequence[T]:
        self.has_more |= len(window) > _PAGE_SIZE
        return window[:_PAGE_SIZE]

    def page_of(self, everything: Sequence[T]) -> Sequence[T]:
        return self.paged(everything[self.window["offset"] :][: self.window["limit"]])

    def url(self, name: str, /, *path: str, **query: object) -> str:
        given = urlencode({key: value for key, value in query.items() if value})
        return f"{self.reverse_url(f'taskqueues-{name}', *path)}{'?' * bool(given)}{given}"

    @property
    def way_back(self) -> str:
        """Where an action that starts here leads afterwards."""
        uri: str = self.request.uri
        return uri

    def link(self, **changes: object) -> str:
        """Return this page's query with some changes."""
        kept = {name: self.text(name) for name in self.request.query_arguments}
        return "?" + urlencode({k: v for k, v in {**kept, "page": None, **changes}.items() if v})
