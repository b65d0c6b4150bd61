"""The order in which a worker asks its queues for a message, at one step of priority.

Queues take turns. Those with fair shares that the same workers serve are a *crew*, which takes one
turn together. Within it, each message says how far it moves its queue's next turn on. The relay
sets that so that a tenant gains nothing by spreading its jobs over many queues.
"""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass
class _Crew:
    served_at: int
    # The turn within the crew that was served last.
    now: float = 0


@dataclass
class _Queue:
    crew: _Crew
    served_at: int
    turn: float = 0


class Rotation:
    def __init__(self) -> None:
        self._count = 0
        self._queues: dict[str, _Queue] = {}
        self._crews: dict[str, _Crew] = {}
        self._order: list[str] | None = None

    def order(self, names: Collection[str]) -> list[str]:
        """A queue that is new goes to the back, and one that is not named is forgotten."""
        if self._queues.keys() != set(names):
            self._order = None
            self._queues = {name: self._queues.get(name) or self._new_queue() for name in names}
            in_use = {id(queue.crew) for queue in self._queues.values()}
            self._crews = {name: crew for name, crew in self._crews.items() if id(crew) in in_use}
        if self._order is None:
            self._order = sorted(names, key=self._place_of)
        return self._order

    def charge(self, name: str, crew_name: str | None, stride: float) -> None:
        """Note that a message has come from that queue."""
        if (queue := self._queues.get(name)) is None:
            return
        self._count, self._order = self._count + 1, None
        crew = self._crews.setdefault(crew_name, _Crew(0)) if crew_name else _Crew(0)
        crew.now = max(queue.turn, crew.now) if queue.crew is crew else crew.now
        queue.crew, queue.turn = crew, crew.now + stride
        queue.served_at = crew.served_at = self._count

    def _new_queue(self) -> _Queue:
        self._count += 1
        return _Queue(_Crew(self._count), self._count)

    def _place_of(self, name: str) -> tuple[int, float, int]:
        queue = self._queues[name]
        return queue.crew.served_at, max(queue.turn, queue.crew.now), queue.served_at
