"""The page of pauses, limits, and the keys that have an override or a pause of their own."""

from collections.abc import Iterator

from taskqueues.model.display import display
from taskqueues.ops.flower.cells import (
    Badge,
    Button,
    Filter,
    LineBreak,
    Link,
    Pairs,
    Prose,
    Section,
    Table,
)
from taskqueues.ops.flower.page import Page
from taskqueues.ops.flower.site import Site
from taskqueues.ops.holds import ListedKey, ListedLimit, ListedPause, find_holds, find_keys
from taskqueues.ops.limit_words import time_left

_TERMS = ("concurrency", "rate", "burst")


class LimitsPage(Page):
    tab, form = "limits", "pause"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        known = site.app.limits._known()
        holds = find_holds(site.db, site.settings, known)
        # The tables share one pager. A later page leaves out those that have run out of rows.
        if (pauses := self.page_of(holds.pauses)) or self.page == 1:
            none = "No task, queue, dimension or tag is paused."
            yield Table("Pauses", ["Jobs with", "Waiting", ""], list(map(_pause, pauses)), none)
        if (limits := self.page_of(holds.limits)) or self.page == 1:
            columns = ["Name", "Allows", "Tasks", "Running", "Waiting", ""]
            yield Table("Limits", columns, list(map(self._limit, limits)), "No task has a limit.")
        if any(limit.overridden_keys or limit.paused_keys for limit in holds.limits):
            keys = find_keys(site.db, known, holds, self.text("key"))
            yield Filter("key", "Find a key")
            yield Table(
                f"Keys with an override or a pause: {len(keys):,}",
                ["Limit", "Key", "Allows", "Running", "Waiting", ""],
                list(map(_key, self.page_of(keys))),
                "No key matches.",
            )

    def _limit(self, limit: ListedLimit) -> list[object]:
        which = {"limit": limit.name}
        key = {"key": "Key (optional)"} if limit.per else {}
        buttons = (
            Button("Set", "set-limit", which, key | {term: term.title() for term in _TERMS}),
            LineBreak(),
            Button("Pause", "pause-limit", which, key | {"seconds": "Seconds"}),
            *_ways_back(limit, which),
        )
        per = [f"per={limit.per}"] if limit.per else []
        return [
            limit.name,
            Prose((Pairs([*_terms(limit), *per]), *_badges(limit))),
            Prose(tuple(Link(task, self.url("jobs", task=task)) for task in limit.tasks)),
            limit.running,
            limit.waiting,
            buttons,
        ]


def _pause(listed: ListedPause) -> list[object]:
    return [
        Pairs([f"{flag} {value}" for flag, value in listed.pause.flags], most=None),
        listed.waiting,
        Button("Resume", "resume", {"pause": listed.pause.id}),
    ]


def _key(listed: ListedKey) -> list[object]:
    return [
        listed.name,
        Prose(listed.key),
        (Pairs(_terms(listed)), *_badges(listed)),
        listed.running,
        listed.waiting,
        tuple(_ways_back(listed, {"limit": listed.name, "key": listed.key})),
    ]


def _terms(listed: ListedLimit | ListedKey) -> list[str]:
    return [f"{term}={value}" for term in _TERMS if (value := getattr(listed, term))]


def _badges(listed: ListedLimit | ListedKey) -> Iterator[Badge]:
    if listed.overridden_from:
        yield Badge("overridden", title=f"From {display('', listed.overridden_from)}")
    if listed.paused_seconds:
        yield Badge(f"paused for {time_left(listed.paused_seconds)}")


def _ways_back(listed: ListedLimit | ListedKey, which: dict[str, str]) -> Iterator[Button]:
    if listed.paused_seconds:
        yield Button("Resume", "resume-limit", which)
    if listed.overridden_from:
        yield Button("Reset", "reset-limit", which)
