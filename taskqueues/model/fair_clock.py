"""Weighted fair queueing: deciding who goes next among parties that share something.

The algorithm is self-clocked fair queueing. Time here is virtual. Each party, such as a tenant, has
a *turn*: the virtual time at which its next job should go. The party with the earliest turn goes
first. Its turn then advances by a *step* of 1 / weight, so a party of weight 2 goes twice as often
as one of weight 1.

`now` is the latest turn that has been served. A step never starts before `now`, so a party that was
idle or blocked cannot build up credit of more than one turn.
"""

from collections.abc import Collection, Hashable

# How many idle parties may accumulate before `forget_all_but` does any work.
_SPARE_PARTIES = 1000


class FairClock:
    def __init__(self) -> None:
        self.now = 0.0
        self._next: dict[Hashable, float] = {}
        self._steps: dict[Hashable, float] = {}
        self._least_step = self._last_step = 1.0

    def turn_of(self, party: Hashable) -> float:
        """Return the party's next turn.

        A new party starts slightly after `now`. If it started at `now`, a steady stream of new
        parties would stop the clock from advancing, and starve the existing ones.
        """
        if (turn := self._next.get(party)) is None:
            turn = self._next[party] = self.now + self._least_step
        return turn

    def turn_after(self, party: Hashable, turn: float) -> float:
        """Predict the party's turn that would follow `turn`, without changing anything.

        A party's weight is unknown until it is first charged. Until then, this assumes the step
        that was last charged to anyone.
        """
        return max(turn, self.now) + self._steps.get(party, self._last_step)

    def charge(self, party: Hashable, step: float) -> float:
        """Use up the party's next turn, advance it by `step`, and return the turn that was used."""
        turn = self.turn_of(party)
        self._steps[party] = self._last_step = step
        self._least_step = min(self._least_step, step)
        self._next[party] = self.turn_after(party, turn)
        return turn

    def serve(self, turn: float) -> None:
        """Advance the clock, because the job that was given `turn` has been served."""
        self.now = max(self.now, turn)

    def is_ahead(self, but: Collection[Hashable]) -> bool:
        """Return whether any party, except those in `but`, has its next turn later than `now`.

        Such a party has used more than its share, and must still let the others catch up.
        """
        return any(turn > self.now for party, turn in self._next.items() if party not in but)

    def forget_all_but(self, waiting: Collection[Hashable]) -> None:
        """Free memory by dropping the parties that are neither waiting nor ahead of the clock.

        This does nothing until many such parties may have accumulated, so it is cheap to call.
        """
        if len(self._next) > 2 * len(waiting) + _SPARE_PARTIES:
            self._next = {k: at for k, at in self._next.items() if at > self.now or k in waiting}
            self._steps = {k: step for k, step in self._steps.items() if k in self._next}
