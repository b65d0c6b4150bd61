"""The page of pauses, limits, and the keys that have waiting jobs, an override or a pause."""

from collections.abc import Iterator, Mapping
from typing import Any

from taskqueues.dashboard.actions import needed_dimensions
from taskqueues.dashboard.cells import (
    Badge,
    Button,
    Buttons,
    Field,
    FilterForm,
    Link,
    Pairs,
    Section,
    Table,
)
from taskqueues.dashboard.page import Page, matching, no_match, paged
from taskqueues.dashboard.state import Dashboard
from taskqueues.ops.flow_control import (
    ListedKey,
    ListedLimit,
    ListedPause,
    find_keys,
    read_flow_control,
)
from taskqueues.ops.wording import rate_with_unit, time_left

_TERMS = (Field("concurrency", "Concurrency"), Field("rate", "Rate"), Field("burst", "Burst"))


class LimitsPage(Page):
    tab = "limits"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        known, typed = dashboard.app.limits._known(), self.text("q")
        flow_control = read_flow_control(dashboard.db, dashboard.settings, known)
        has_keys = any(limit.per or limit.overridden_keys for limit in flow_control.limits)
        fields = [Field("q", "Find a pause or a limit", "", sorted(known))]
        yield FilterForm([*fields, Field("key", "Find a key")] if has_keys else fields)

        found = matching(typed, flow_control.pauses, lambda each: [each.pause])
        pauses, pager = paged(self, sorted(found, key=lambda x: str(x.pause)), "pauses_page")
        none = "No pause matches." if typed else "No task, queue, dimension or tag is paused."
        yield Table("Pauses", ["Jobs with", "Waiting", ""], list(map(_pause, pauses)), none, pager)
        yield Buttons((_pause_form(dashboard),))

        limits, pager = paged(
            self, matching(typed, flow_control.limits, lambda x: [x.name, *x.tasks])
        )
        none = no_match("limit", typed, known) if typed else "No task has a limit."
        columns = ["Name", "Allows", "Tasks", "Running", "Waiting", ""]
        yield Table("Limits", columns, list(map(self._limit, limits)), none, pager)

        if has_keys:
            key = self.text("key")
            every = matching(
                typed, find_keys(dashboard.db, known, flow_control, key), lambda x: [x.name]
            )
            # Sort by name. Sorted by backlog, the rows would jump around on each refresh.
            every.sort(
                key=lambda x: (x.key != key, not x.paused_seconds, not x.waiting, x.name, x.key)
            )
            keys, pager = paged(self, every, "keys_page")
            columns = ["Key", "Limit", "Allows", "Running", "Waiting", ""]
            title, rows = "Keys with waiting jobs, an override or a pause", list(map(_key, keys))
            none = "No key matches." if key or typed else "None now."
            yield Table(title, columns, rows, none, pager, key_columns=2)

    def _limit(self, limit: ListedLimit) -> list[object]:
        which = {"limit": limit.name}
        key = [Field("key", "Key", "optional")] if limit.per else []
        buttons = (
            Button("Set", "set-limit", which, [*key, *_TERMS]),
            Button("Pause", "pause-limit", which, [*key, Field("seconds", "Seconds", "90, or 1h")]),
            *_undo_buttons(limit, which, " whole limit" if limit.per else ""),
        )
        return [
            limit.name,
            _allows(limit),
            tuple(Link(task, self.url("jobs", task=task)) for task in limit.tasks),
            limit.running,
            limit.waiting,
            buttons,
        ]


def _pause_form(dashboard: Dashboard) -> Button:
    names = dashboard.names()
    fields = [
        Field("task", "Task", "", names["task"]),
        Field("queue", "Queue", "", names["queue"]),
        Field("dimensions", "Dimensions", "os=Mac", sorted(needed_dimensions(dashboard))),
        Field("tags", "Tags", "tenant=acme", names["tags"]),
    ]
    return Button("Pause these jobs", "pause", {}, fields)


def _pause(listed: ListedPause) -> list[object]:
    return [
        Pairs([f"{flag} {value}" for flag, value in listed.pause.flags]),
        listed.waiting,
        Button("Resume", "resume", {"pause": listed.pause.id}),
    ]


def _key(listed: ListedKey) -> list[object]:
    return [
        listed.key,
        listed.name,
        _allows(listed),
        listed.running,
        listed.waiting,
        tuple(_undo_buttons(listed, {"limit": listed.name, "key": listed.key})),
    ]


def _allows(listed: ListedLimit | ListedKey) -> tuple[object, ...]:
    found: list[object] = [Pairs(_terms(vars(listed)))]
    if listed.paused_seconds:
        found.append(Badge(f"paused for {time_left(listed.paused_seconds)}"))
    if listed.overridden_from:
        found.append(Badge("overridden"))
        if declared := " ".join(_terms(listed.overridden_from)):
            found.append(f"from {declared}")
    return tuple(found)


def _terms(values: Mapping[str, Any]) -> list[str]:
    values = {**values, "rate": rate_with_unit(values.get("rate"))}
    names = ("concurrency", "rate", "burst", "per")
    return [f"{name}={values[name]}" for name in names if values.get(name)]


def _undo_buttons(
    listed: ListedLimit | ListedKey, which: dict[str, str], whom: str = ""
) -> Iterator[Button]:
    if listed.paused_seconds:
        yield Button(f"Resume{whom}", "resume-limit", which)
    if listed.overridden_from:
        yield Button(f"Reset{whom}", "reset-limit", which)
