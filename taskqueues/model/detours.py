"""Detours: lists in Redis for those of a queue's jobs that only some of its workers should get.

Any worker that serves a queue can fetch any message in its list. So a job that a worker has given
back because it lacks the task is published to a detour, to which only the workers that know the
task listen. The job's queue stays the same.
"""

from collections.abc import Container
from typing import NamedTuple, Self

# No queue's name has it.
_SEPARATOR = "\t"


class Detour(NamedTuple):
    queue: str
    # Only for the workers that know this task.
    task: str = ""
    # Not for the worker of this node name.
    avoids: str = ""

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(*name.split(_SEPARATOR, 2))

    @property
    def name(self) -> str:
        return _SEPARATOR.join(self)

    def is_for(self, node: str, tasks: Container[str]) -> bool:
        return node != self.avoids and (not self.task or self.task in tasks)


def is_detour(name: str) -> bool:
    return _SEPARATOR in name


def queue_behind(name: str) -> str:
    """Given the name of a queue or of one of its detours, return the queue's."""
    return name.partition(_SEPARATOR)[0]
