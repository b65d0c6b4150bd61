"""LUCI Scheduler's cases, and the machine under unruly timers."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskqueues.cron import parse_schedule
from taskqueues.cron.machine import DISTANT_FUTURE, Machine, State, TickLater, TickTooEarly
from taskqueues.cron.machine import StartInvocation as S


def at(time):
    return datetime.fromisoformat(f"2017-01-01T{time}Z")


def t(time, nonce):
    return TickLater(at(time), nonce)


class Driver:
    def __init__(self, schedule):
        self.schedule, self.state, self.nonces = schedule, State(), itertools.count(1)

    def __call__(self, now, event, *args):
        now = at(now) if isinstance(now, str) else now
        machine = Machine(now, parse_schedule(self.schedule), self.nonces.__next__)
        self.state, actions = getattr(machine, event)(self.state, *args)
        return actions

    def change(self, now, schedule):
        self.schedule = schedule
        return self(now, "on_schedule_change")


def test_absolute():
    do = Driver("0 * * * *")
    assert do("00:15", "enable") == [t("01:00", 1)]
    assert do("00:15", "enable") == do("00:15", "rewind_if_necessary") == []
    assert do("00:59", "on_timer_tick", 1) == [t("01:00", 2)]
    with pytest.raises(TickTooEarly, match="200 ms"):
        do("00:59:59.800", "on_timer_tick", 2)
    assert do("00:59:59.980", "on_timer_tick", 123) == []
    assert do("00:59:59.980", "on_timer_tick", 2) == [S(4), t("02:00", 3)]
    assert do("01:00", "disable") == do("02:00", "on_timer_tick", 3) == []
    assert do.state == State(False, 7)


def test_relative():
    do = Driver("with 30m interval")
    assert do("00:00", "enable") == [t("00:30", 1)]
    assert do("00:00", "rewind_if_necessary") == []
    assert do("00:31", "on_timer_tick", 1) == [S(3)]
    assert do("00:40", "rewind_if_necessary") == [t("01:10", 2)]


def test_triggered():
    do = Driver("triggered")
    assert do("00:00", "enable") == do("00:00", "rewind_if_necessary") == []
    assert do("00:00", "on_timer_tick", 1) == []


def test_schedule_changes():
    do = Driver("0 * * * *")
    assert do("00:00", "enable") == [t("01:00", 1)]
    assert do.change("00:10", "with 30m interval") == [t("00:30", 2)]
    assert do.change("00:15", "with 30m interval") == []
    assert do("00:30", "on_timer_tick", 2) == [S(4)]
    assert do.change("00:40", "with 10m interval") == []
    assert do.change("01:30", "0 * * * *") == [t("02:00", 3)]
    assert do.change("01:30", "45 * * * *") == [t("01:45", 4)]
    assert do.change("01:30", "triggered") == []
    assert do.state.last_tick == (DISTANT_FUTURE, 5)
    assert do.change("01:30", "0 * * * *") == [t("02:00", 6)]
    assert do("01:30", "disable") == do.change("01:30", "with 1m interval") == []


@given(st.randoms(use_true_random=False))
def test_duplicated_delayed_and_reordered_ticks_give_one_invocation_a_slot(rng):
    do, now = Driver("* * * * *"), datetime(2017, 1, 1, tzinfo=UTC)
    timers, fired = do(now, "enable"), []
    while now.minute < 10:
        # Less than a minute late, so that no slot is missed. Timers are never taken out.
        awaited = do.state.last_tick
        overdue = now > awaited.when + timedelta(seconds=20)
        timer = awaited if overdue else rng.choice(timers)
        try:
            actions = do(now, "on_timer_tick", timer.nonce)
        except TickTooEarly:
            actions = []
        fired += [timer.when for action in actions if isinstance(action, S)]
        timers += [action for action in actions if isinstance(action, TickLater)]
        near = awaited.when - timedelta(milliseconds=rng.choice([2000, 500, 20, 0]))
        now = max(now + timedelta(seconds=rng.choice([7, 15])), near)
    assert fired[:9] == [at(f"00:0{minute}") for minute in range(1, 10)]
