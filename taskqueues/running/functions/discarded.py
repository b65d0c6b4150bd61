"""Refusing the use of an ORM object whose insert a later attempt has discarded.

A function that inserts an object outside a step inserts it again in each attempt, and only the
first insert commits (see `writes.py`). In the later attempts, the object has an id that no row has,
and changes to it go nowhere. That does no harm while the attempt only repeats what has been done
before. So the objects are *sealed* once it has reached all of its saved parts.
"""

from functools import partial
from typing import Any, NoReturn

from sqlalchemy.orm import InstanceState
from sqlalchemy.orm.attributes import instance_state

from taskqueues.errors import TaskQueuesError


class DiscardedObjects:
    def __init__(self) -> None:
        self.objects: list[object] = []
        # Each object, with the attributes that it had when it was sealed.
        self._sealed: list[tuple[object, dict[str, object]]] = []

    def seal(self) -> None:
        """Make reading a generated id raise, and let `check` notice any change from now on."""
        for each in self.objects:
            state = instance_state(each)
            for key in _generated_ids(state):
                state.dict.pop(key, None)
                state.committed_state.pop(key, None)
                state.callables = {**dict(state.callables), key: partial(_refuse, each)}
        self._sealed = [(each, dict(instance_state(each).dict)) for each in self.objects]

    def check(self) -> None:
        """Raise if a sealed object has been changed, or added to a session again."""
        for each, before in self._sealed:
            state = instance_state(each)
            now = state.dict
            if not state.transient or any(now[key] is not before.get(key) for key in now):
                _refuse(each)


def _generated_ids(state: InstanceState[Any]) -> list[str]:
    return [
        state.mapper.get_property_by_column(column).key
        for column in state.mapper.primary_key
        if column.default or column.server_default or column is column.table.autoincrement_column
    ]


def _refuse(discarded: object, *_: object) -> NoReturn:
    raise TaskQueuesError(
        f"this {type(discarded).__name__} was inserted outside a step, so it is not the row that "
        "an earlier attempt has committed; insert it in a step, return its id, and load it again"
    )
