"""A fair clock: whose turn it is among those who share something. It is self-clocked fair queueing.

Each party has a next turn, and the earliest goes first. Taking it moves the party's next turn on by
a step, which is one over its weight. The clock shows the turn that was served last. A step starts
no earlier than that, so a party that was idle or blocked has saved up one turn at most.
"""

from collections.abc import Collection, Hashable

_SPARE_MEMORY = 1000


class FairClock:
    def __init__(self) -> None:
        self.now = 0.0
        self._next: dict[Hashable, float] = {}
        self._steps: dict[Hashable, float] = {}
        self._least_step = self._last_step = 1.0

    def turn_of(self, party: Hashable) -> float:
        """A newcomer comes after the turn being served, so that newcomers move the clock on."""
        if (turn := self._next.get(party)) is None:
            turn = self._next[party] = self.now + self._least_step
        return turn

    def turn_after(self, party: Hashable, turn: float) -> float:
        """Look ahead. A party's weight is not known until it has been charged."""
        return max(turn, self.now) + self._steps.get(party, self._last_step)

    def charge(self, party: Hashable, step: float) -> float:
        """Return the turn that it takes."""
        turn = self.turn_of(party)
        self._steps[party] = self._last_step = step
        self._least_step = min(self._least_step, step)
        self._next[party] = self.turn_after(party, turn)
        return turn

    def serve(self, turn: float) -> None:
        self.now = max(self.now, turn)

    def is_ahead(self, but: Collection[Hashable]) -> bool:
        """Say whether any party but these has still to make up for a turn that it took."""
        return any(turn > self.now for party, turn in self._next.items() if party not in but)

    def forget_all_but(self, waiting: Collection[Hashable]) -> None:
        """Now and then, drop the parties that have no work and owe nothing."""
        if len(self._next) > 2 * len(waiting) + _SPARE_MEMORY:
            self._next = {k: at for k, at in self._next.items() if at > self.now or k in waiting}
            self._steps = {k: step for k, step in self._steps.items() if k in self._next}
