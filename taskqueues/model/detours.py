"""Detours: lists in Redis for those of a queue's jobs that only some of its workers should get.

Any worker that serves a queue can fetch any message in its list. So a job that a worker has given
back because it lacks the task is published to a detour, to which only the workers that know the
task listen. Likewise a job that has failed on a bot goes to a detour that avoids that bot, or the
units that it had. The job's queue stays the same.
"""

import json
from collections.abc import Container
from typing import NamedTuple, Self

from taskqueues.model.service import BotPart, units_in

# No queue's name has it.
_SEPARATOR = "\t"


class Detour(NamedTuple):
    queue: str
    # Only for the workers that know this task.
    task: str = ""
    # Not for the worker of this node name.
    avoids: str = ""
    # If given, it is for that worker too, but not for these of its units. JSON, by device.
    units: str = ""

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(*name.split(_SEPARATOR, 3))

    @property
    def name(self) -> str:
        return _SEPARATOR.join(self)

    @property
    def devices(self) -> dict[str, list[str]]:
        return json.loads(self.units) if self.units else {}

    def is_for(self, node: str, tasks: Container[str]) -> bool:
        is_avoided = node == self.avoids and not self.units
        return not is_avoided and (not self.task or self.task in tasks)

    def units_avoided_on(self, node: str) -> list[BotPart]:
        return units_in(self.devices) if node == self.avoids else []


def is_detour(name: str) -> bool:
    return _SEPARATOR in name


def queue_behind(name: str) -> str:
    """Given the name of a queue or of one of its detours, return the queue's."""
    return name.partition(_SEPARATOR)[0]
