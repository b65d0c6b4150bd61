"""What each outcome costs a job."""

import pytest

from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import NewJob
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.costs import Again, JobCounters, decide

RUNNING = JobCounters(
    "j", "t", "q", running=True, in_company=False, lost=0, setbacks=0, unknown_for=0
)


def step(outcome, successor=None, **standing):
    return decide(
        Ending("j", Outcome(outcome), "why", None, successor),
        RUNNING._replace(**standing),
        Settings(),
    )


@pytest.mark.parametrize(
    ("outcome", "standing", "then", "lost"),
    [
        ("succeeded", {"lost": 4}, "succeeded", 0),
        ("failed", {}, "failed", 0),
        ("cancelled", {}, "cancelled", 0),
        ("lost", {"lost": 3}, "again", 1),
        ("lost", {"lost": 4}, "failed", 1),
        ("lost", {"lost": 99, "queue": "taskqueues-system"}, "again", 1),
        ("lost", {"lost": 4, "running": False}, "again", 0),
        ("lost", {"lost": 4, "in_company": True}, "again", 0),
        ("interrupted", {"lost": 4, "setbacks": 10**6}, "again", 0),
        ("requeued", {"lost": 4, "setbacks": 10**6}, "again", 0),
        ("unreadable", {"lost": 4, "running": False}, "failed", 1),
        ("unknown_task", {"unknown_for": 3599, "running": False}, "again", 0),
        ("unknown_task", {"unknown_for": 3600, "running": False}, "failed", 0),
    ],
)
def test_the_table(outcome, standing, then, lost):
    found = step(outcome, **standing)
    assert ("again" if isinstance(found, Again) else found.state, found.lost) == (then, lost)


def test_a_retry_waits_only_as_long_as_it_asked_to():
    found = step("retried", NewJob("j", "t", "", "", "q"), lost=4, setbacks=9)
    assert (type(found), found.delay, found.lost) == (Again, 0, 0)


def test_back_offs_grow_and_are_capped():
    free = [step("interrupted", setbacks=n).delay for n in (0, 1, 2, 3, 10**6)]
    charged = [step("lost", lost=n).delay for n in range(4)]
    assert 0 == free[0] < free[1] < free[2] < free[3] < free[4] <= 30
    assert 0 < charged[0] < charged[1] < charged[2] < charged[3]
