"""The cron state machine. It is pure: it maps a state and an event to a new state and actions.

There are two actions, which `host.py` carries out: `TickLater` sets a timer, and `StartInvocation`
starts a run. Timers cannot be cancelled and may fire twice. So each has a random nonce, and the
machine ignores any timer whose nonce is not the one in its state.

To "rewind" is to start waiting for the next run, counting from now. A cron expression rewinds as
soon as it fires. An interval schedule rewinds only when its run has ended.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from taskqueues.cron.schedule import Relative, Schedule
from taskqueues.errors import TaskQueuesError

DISTANT_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)

_ON_TIME = timedelta(milliseconds=50)
_WORTH_A_NEW_TIMER = timedelta(seconds=1)


class TickLater(NamedTuple):
    when: datetime
    nonce: int


class StartInvocation(NamedTuple):
    generation: int


class TickTooEarly(TaskQueuesError):
    """A timer fired slightly early. The caller should retry it in a moment."""


@dataclass(frozen=True)
class State:
    enabled: bool = False
    generation: int = 0
    last_rewind: datetime | None = None
    last_tick: TickLater | None = None

    @property
    def live_tick(self) -> TickLater | None:
        """The timer that we are waiting for. None if disabled, or if no next time is set."""
        tick = self.last_tick
        return tick if self.enabled and tick and tick.when != DISTANT_FUTURE else None


Actions = list[TickLater | StartInvocation]
Step = tuple[State, Actions]


@dataclass(frozen=True)
class Machine:
    now: datetime
    schedule: Schedule
    nonce: Callable[[], int]

    def enable(self, state: State) -> Step:
        return (state, []) if state.enabled else self._rewind(State(True, state.generation))

    def disable(self, state: State) -> Step:
        return State(False, state.generation + 1), []

    def rewind_if_necessary(self, state: State) -> Step:
        return self._rewind(state) if state.enabled and state.last_tick is None else (state, [])

    def on_schedule_change(self, state: State) -> Step:
        if not state.enabled:
            return state, []
        if state.last_tick is not None:
            return self._arm(state)
        # No timer is set, so a run is in progress. An interval schedule keeps waiting for the host
        # to report that the run has ended.
        return (state, []) if isinstance(self.schedule, Relative) else self._rewind(state)

    def on_timer_tick(self, state: State, nonce: int) -> Step:
        tick = state.live_tick
        if tick is None or tick.nonce != nonce:
            return state, []
        early = tick.when - self.now
        if early > _WORTH_A_NEW_TIMER:
            return self._set_timer(state, tick.when)
        if early > _ON_TIME:
            raise TickTooEarly(f"the tick came {early / timedelta(milliseconds=1):.0f} ms early")

        state = replace(state, generation=state.generation + 1, last_tick=None)
        fired: Actions = [StartInvocation(state.generation)]
        if isinstance(self.schedule, Relative):
            return state, fired
        # The timer may have fired a few milliseconds early. Count from its due time at the
        # earliest, or the schedule would return the same slot again.
        state, armed = replace(self, now=max(self.now, tick.when))._rewind(state)
        return state, fired + armed

    def _rewind(self, state: State) -> Step:
        return self._arm(replace(state, generation=state.generation + 1, last_rewind=self.now))

    def _arm(self, state: State) -> Step:
        when = self.schedule.next(self.now, state.last_rewind) or DISTANT_FUTURE
        if state.last_tick and state.last_tick.when == when:
            return state, []
        return self._set_timer(state, when)

    def _set_timer(self, state: State, when: datetime) -> Step:
        tick = TickLater(when, self.nonce())
        state = replace(state, generation=state.generation + 1, last_tick=tick)
        return state, [] if when == DISTANT_FUTURE else [tick]
