"""Noticing the use of an ORM object whose insert a later attempt has discarded.

A function that inserts an object outside a step inserts it again in each attempt, and only the
first insert commits (see `writes.py`). In the later attempts, the object has an id that no row has,
and changes to it go nowhere. That does no harm while the attempt only repeats what has been done
before. So the objects are watched only once it has reached all of its saved parts.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from sqlalchemy.orm.attributes import instance_state

from taskqueues.db.fenced import FencedSession
from taskqueues.errors import TaskQueuesError


@dataclass
class _Discarded:
    instance: object
    # The parts of its primary key that the function has not given itself, by attribute.
    ids: dict[str, object]
    # Its mapped attributes, as they were when the watch began.
    watched: dict[str, object] | None = None

    @property
    def attributes(self) -> dict[str, object]:
        state = instance_state(self.instance)
        return {key: value for key, value in state.dict.items() if key in state.mapper.attrs}

    @property
    def has_changed(self) -> bool:
        return (before := self.watched) is not None and (
            not instance_state(self.instance).transient
            or any(value is not before.get(key) for key, value in self.attributes.items())
        )

    @property
    def refusal(self) -> str:
        return (
            f"this {type(self.instance).__name__} was inserted outside a step, so it is not the "
            "row that an earlier attempt has committed; insert it in a step, return its id, and "
            "load it again"
        )


class DiscardedObjects:
    def __init__(self) -> None:
        self._all: list[_Discarded] = []

    def __bool__(self) -> bool:
        return bool(self._all)

    def roll_back(self, transaction: FencedSession) -> None:
        """Roll back, and remember the objects whose inserts that has undone."""
        found = [(each, instance_state(each).pending) for each in transaction.orm_objects()]
        transaction.roll_back()
        self._all += [
            _Discarded(each, _generated_ids(each, was_flushed=not was_pending))
            for each, was_pending in found
            if instance_state(each).transient
        ]

    def watch(self) -> None:
        for each in self._all:
            each.watched = each.attributes

    def hide_ids(self) -> None:
        """Make reading a generated id raise."""
        for each in self._all:
            state = instance_state(each.instance)
            for key in each.ids:
                state.dict.pop(key, None)
                state.committed_state.pop(key, None)
                state.callables = {**dict(state.callables), key: partial(_refuse, each)}

    def misuse(self, arguments: Collection[object] = ()) -> str | None:
        """Say what is wrong if an object has changed, or its id is among a step's arguments."""
        for each in self._all:
            ids = [value for value in each.ids.values() if value is not None]
            if each.has_changed or any(given is value for given in arguments for value in ids):
                return each.refusal
        return None


def _generated_ids(instance: object, *, was_flushed: bool) -> dict[str, object]:
    state = instance_state(instance)
    keys = (
        state.mapper.get_property_by_column(column).key
        for column in state.mapper.primary_key
        if column.default or column.server_default or column is column.table.autoincrement_column
    )
    ids = {key: state.dict.get(key) for key in keys}
    return {key: value for key, value in ids.items() if value is None or was_flushed}


def _refuse(discarded: _Discarded, *_: object) -> NoReturn:
    raise TaskQueuesError(discarded.refusal)
