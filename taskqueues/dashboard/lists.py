"""Filtering and paging the lists on a page. Each list has arguments of its own."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from taskqueues.dashboard.cells import Link, Pager
from taskqueues.dashboard.page import Page
from taskqueues.errors import TaskQueuesError
from taskqueues.model.near_miss import hint
from taskqueues.model.text import show

T = TypeVar("T")

PAGE_SIZE = 50


def page_number(page: Page, argument: str = "page") -> int:
    given = page.text(argument) or "1"
    if given.isascii() and given.isdigit() and len(given) < 9 and int(given):
        return int(given)
    raise TaskQueuesError(f"{argument} is {show(given)}; give a number from 1")


def pager_of(page: Page, total: int, argument: str = "page") -> Pager:
    """A page past the end shows the last one, as when its rows have just been dealt with."""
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
    """Keep the items that have each of the typed words somewhere, in any case."""
    wanted = typed.casefold().split()

    def matches(item: T) -> bool:
        words = " ".join(map(str, filter(None, words_of(item)))).casefold()
        return all(each in words for each in wanted)

    return list(filter(matches, items) if wanted else items)


def no_match(noun: str, typed: str, names: Iterable[str]) -> str:
    return f"No {noun} matches; {hint(typed, names, 'try a shorter filter.')}"
