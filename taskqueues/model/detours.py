"""Detours: extra Redis lists for jobs that only some of a queue's workers should get.

Any worker that serves a queue can fetch any message in the queue's list. To steer a job towards
certain workers, the relay publishes it to a separate list, a *detour*, to which only those workers
listen. There are two cases:

- A worker has returned the job because it does not have the task. The detour is for the workers
  that have it.
- The job has failed on a bot. The detour avoids that bot, or the device units that the job used.

A detour's name encodes who may listen to it. The job's own queue does not change.
"""

import json
from collections.abc import Container
from typing import NamedTuple, Self

from taskqueues.model.service import BotPart, units_in

# A queue's name cannot contain a tab.
_SEPARATOR = "\t"


class Detour(NamedTuple):
    queue: str
    # If set, only the workers that have this task listen to the detour.
    task: str = ""
    # If set, the worker with this node name does not listen, unless `units` is set too.
    avoids: str = ""
    # If set, the avoided worker does listen, but must not give the job any of these device units.
    # It is JSON, such as {"gpu": ["0"]}.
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
    """Return the queue that a list belongs to, given the name of a queue or of a detour."""
    return name.partition(_SEPARATOR)[0]
