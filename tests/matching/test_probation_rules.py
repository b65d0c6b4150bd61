"""Who goes on probation, and who must not. `tests/worker/test_broken_machines.py` has real bots."""

from datetime import UTC, datetime, timedelta

import pytest

from taskqueues.matching.probation.evidence import Peer, PeerStreak
from taskqueues.matching.probation.rules import (
    after_failed_trial,
    can_spare,
    judge,
    restriction_of_suspect,
)
from taskqueues.matching.probation.streaks import Streak
from taskqueues.model.resources import ONE
from taskqueues.model.service import WHOLE_BOT, BotPart, Restriction
from taskqueues.store.queries.evidence import GoodAttempt

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def streak(*starts_ago, seconds=0.01):
    """Return a streak whose jobs "0", "1" and so on began at these times, newest first."""
    count = len(starts_ago)
    jobs = [str(n) for n in range(count)]
    starts = [NOW - timedelta(seconds=ago) for ago in starts_ago]
    ends = starts_ago[0] - seconds, starts_ago[-5] - seconds
    return Streak("", "", "bad", count, ["q"], [], jobs, starts, [seconds] * count, NOW, *ends)


def bot(name, failures=0, probation_ago=None, unit=WHOLE_BOT, phones=(), failed_ago=0.05, jobs=()):
    record = PeerStreak(*unit, failures, ["q"], failed_ago, 1e9, probation_ago, list(jobs))
    wanted, devices = ({"phone": ONE}, {"phone": list(phones)}) if phones else ({}, {})
    return Peer("q", wanted, name, name, devices, [], [record] if failures else [])


def run(began_ago, succeeded_ago=None, *, is_alike=True, node="b"):
    return GoodAttempt(node, None, began_ago, succeeded_ago, is_alike)


def finding(streak, runs, *others):
    return judge(streak, [bot("bad", 5), *(others or [bot("b")])], runs, 5)


# A failure each second, and a peer's good jobs that began in between.
STREAK, BETWEEN = streak(1, 2, 3, 4, 5), [run(0.8), run(1.8, 0.8), run(2.8, 1.8)]


@pytest.mark.parametrize(
    ("others", "runs", "verdict"),
    [
        ([bot("b")], BETWEEN, "to blame"),
        ([bot("b")], BETWEEN[1:], "suspect"),
        ([bot("b")], [run(0.1), *BETWEEN[1:]], "suspect"),
        ([bot("b")], [run(500)], "suspect"),
        ([bot("b")], [run(6, 3), run(7, 6), run(8, 7)], "suspect"),
        ([bot("b")], [run(0.6, 0.5), run(0.7, 0.6), run(0.8, 0.7)], "suspect"),
        ([bot("b")], [each._replace(is_alike=False) for each in BETWEEN], "suspect"),
        ([bot("b")], [*BETWEEN, run(0.5, node="bad")], "suspect"),
        ([bot("b", 1, failed_ago=30)], BETWEEN, "free"),
        ([bot("b", 1, failed_ago=90)], BETWEEN, "to blame"),
        ([bot("b", 5)], [], "cleared"),
        ([bot("b"), bot("c", 5), bot("d", 5)], BETWEEN, "cleared"),
        ([bot("b"), bot("c", 1, jobs="3")], BETWEEN, "cleared"),
        ([bot("b"), bot("c", 5, jobs="3")], BETWEEN, "to blame"),
    ],
    ids=[
        "another does well after three failures",
        "another does well after only two",
        "another's third job has only begun",
        "another is busy with a long job",
        "another succeeded at jobs from before",
        "another succeeded only after the burst",
        "another runs a different kind of job",
        "its own next job is running",
        "another has failed lately",
        "another failed long ago",
        "another fails too",
        "most others fail too",
        "one of its jobs failed elsewhere too",
        "one of its jobs failed on another broken bot",
    ],
)
def test_a_streak_is_judged_by_the_others(others, runs, verdict):
    found = finding(STREAK, runs, *others)
    signs = {"cleared": found.is_cleared, "to blame": found.is_to_blame}
    signs |= {"suspect": found.is_suspect, "free": True}
    assert next(name for name, holds in signs.items() if holds) == verdict


def test_a_bot_with_no_peer_is_not_held_back():
    assert restriction_of_suspect(STREAK, judge(STREAK, [bot("bad", 5)], [], 5)) is None


def test_a_long_streak_outweighs_a_peers_odd_failure():
    assert finding(streak(*range(1, 21)), BETWEEN, bot("b", 1, failed_ago=30)).is_to_blame


def test_a_long_job_of_its_own_clears_a_bot():
    assert finding(streak(6, 7, 8, 9, 10), [run(5, node="bad")]).is_cleared


@pytest.mark.parametrize(("peers_job", "patience"), [(0.1, 2), (5, 6), (9, 10), (60, 2)])
def test_a_suspect_waits_about_as_long_as_a_peers_short_job_takes(peers_job, patience):
    def held(ago):
        burst = streak(*(ago + n / 100 for n in range(1, 6)))
        return restriction_of_suspect(burst, finding(burst, [run(20 + peers_job, 20), run(20)]))

    assert held(patience - 0.1) == Restriction(is_brief=True)
    assert held(patience + 0.1) is None


def test_a_run_counts_only_once_it_has_outlasted_the_failures():
    slow = streak(30, 60, 90, 120, 150, seconds=30)
    assert not any(finding(slow, [run(80)]).confirmed)
    assert any(finding(slow, [run(100)]).confirmed)


def test_a_failed_trial_counts_only_if_a_peer_took_a_good_job_before_it():
    assert after_failed_trial(STREAK, finding(STREAK, BETWEEN)) == (1, 60)
    assert after_failed_trial(STREAK, finding(STREAK, [run(500)])) == (0, 0)
    assert after_failed_trial(STREAK._replace(trials=2), finding(STREAK, [run(500)])) == (2, 180)


@pytest.mark.parametrize(("failures", "pause"), [(19, 0), (20, 0.1), (30, 0.2), (500, 30)])
def test_a_suspects_pause_grows_with_its_streak(failures, pause):
    long = streak(*range(1, failures + 1))
    assert finding(long, [run(900)]).pause == pytest.approx(pause)
    assert not finding(long, [run(900, is_alike=False)]).pause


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
