"""Who goes on probation, and who must not. `tests/worker/test_broken_machines.py` has real bots."""

import pytest

from taskqueues.matching.probation.evidence import Peer, PeerStreak
from taskqueues.matching.probation.rules import Finding, can_spare, judge
from taskqueues.matching.probation.streaks import Streak
from taskqueues.model.resources import ONE
from taskqueues.model.service import WHOLE_BOT, BotPart
from taskqueues.store.queries.evidence import GoodAttempt

# Five failures of 10 ms each, which ended just now.
STREAK = Streak("", "", "bad", 5, ["q"], [], 0.2, 0.01, 0.01, None, False, [0.01] * 5)


def bot(name, failures=0, probation_ago=None, unit=WHOLE_BOT, phones=()):
    streaks = [PeerStreak(*unit, failures, ["q"], 0.05, probation_ago)] if failures else []
    wanted, devices = ({"phone": ONE}, {"phone": list(phones)}) if phones else ({}, {})
    return Peer("q", wanted, name, name, devices, [], streaks)


def run(began_ago, succeeded_ago=None, *, is_alike=True):
    return GoodAttempt("b", None, began_ago, succeeded_ago, is_alike)


@pytest.mark.parametrize(
    ("others", "runs", "finding"),
    [
        ([bot("b")], [run(1, 0.1)], Finding.OUTLIER),
        ([bot("b")], [run(1)], Finding.OUTLIER),
        ([bot("b")], [run(0.1)], Finding.TOO_EARLY),
        ([bot("b")], [run(9, 5)], Finding.TOO_EARLY),
        ([bot("b")], [run(1, is_alike=False)], Finding.TOO_EARLY),
        ([], [], Finding.UNPROVEN),
        ([bot("b", 1)], [], Finding.UNPROVEN),
        ([bot("b", 5)], [], Finding.ALL_ALIKE),
        ([bot("b"), bot("c", 5), bot("d", 5)], [run(1)], Finding.ALL_ALIKE),
    ],
    ids=[
        "another succeeds",
        "another's run goes on",
        "another's run has only begun",
        "another succeeded before an outage",
        "another runs a different kind of job",
        "alone",
        "another has begun to fail",
        "another fails too",
        "most others fail too",
    ],
)
def test_a_streak_is_judged_by_the_others(others, runs, finding):
    assert judge(STREAK, [bot("bad", 5), *others], runs, 5) is finding


def test_a_bot_waits_only_two_seconds_for_the_others_to_show():
    assert judge(STREAK._replace(full_ago=2), [bot("bad", 5), bot("b")], [], 5) is Finding.UNPROVEN


def test_a_run_counts_only_once_it_has_outlasted_the_failures():
    slow, crew = STREAK._replace(seconds=[30] * 5, began_ago=150), [bot("bad", 5), bot("b")]
    assert judge(slow, crew, [run(80)], 5) is not Finding.OUTLIER
    assert judge(slow, crew, [run(100)], 5) is Finding.OUTLIER


@pytest.mark.parametrize("size", range(1, 8))
def test_at_most_half_of_a_queues_bots_are_spared(size):
    crew = [bot(str(n), 5) for n in range(size)]
    for n in range(size):
        if can_spare(crew, str(n), WHOLE_BOT):
            crew[n] = bot(str(n), 5, probation_ago=100 - n)
    assert sum(each.streaks[0].probation_ago is not None for each in crew) == size // 2


def test_when_the_crew_shrinks_the_latest_probation_ends():
    crew = [bot("first", 5, 20), bot("second", 5, 10), bot("sound")]
    assert [can_spare(crew, name, WHOLE_BOT) for name in ("first", "second")] == [True, False]


def test_a_unit_is_spared_only_if_its_queues_jobs_still_fit():
    dead = BotPart("phone", "x")
    lab = bot("lab", 5, unit=dead, phones="xy")
    assert can_spare([lab], "lab", dead)
    assert not can_spare([lab._replace(wanted={"phone": 2 * ONE})], "lab", dead)
    assert not can_spare([lab._replace(quarantined=["phone=y"])], "lab", dead)
