"""Every way in which a job changes state.

Each works on a set of jobs with one statement, whose WHERE clause takes its `guard` from here. So
a job that is in any other state is left alone. The comments name the files that hold them.
"""

from typing import NamedTuple

from taskqueues.model.records import JobState

PENDING, QUEUED, RUNNING = JobState.PENDING, JobState.QUEUED, JobState.RUNNING
WAITING = (PENDING, QUEUED)
LIVE = (*WAITING, RUNNING)
UNSUCCESSFUL = (JobState.FAILED, JobState.EXPIRED, JobState.NO_RESOURCE, JobState.CANCELLED)
ENDED = (JobState.SUCCEEDED, *UNSUCCESSFUL)

# The state of a row of `live_jobs`.
LIVE_STATE = """
    CASE WHEN token IS NOT NULL THEN 'running' WHEN queued_at IS NOT NULL THEN 'queued'
        ELSE 'pending' END
"""
_LIVE_CONDITIONS: dict[tuple[JobState, ...], str] = {
    (PENDING,): "queued_at IS NULL",
    (QUEUED,): "queued_at IS NOT NULL AND NOT renewed AND token IS NULL",
    (RUNNING,): "queued_at IS NOT NULL AND renewed IN (false, true) AND token IS NOT NULL",
    WAITING: "token IS NULL",
    LIVE: "true",
}


def is_in(*states: JobState) -> str:
    """Return the condition on a row of `live_jobs` or `ended_jobs`, in the terms of its indexes."""
    names = ", ".join(f"'{state}'" for state in states)
    return f"state IN ({names})" if states[0] in ENDED else _LIVE_CONDITIONS[states]


class Transition(NamedTuple):
    sources: tuple[JobState, ...]
    targets: tuple[JobState, ...]

    @property
    def guard(self) -> str:
        return is_in(*self.sources)


# add.py: a producer's transaction makes the job.
ADD = Transition((), (PENDING,))
# deadlines.py: a relay moves it to its next slice.
PLACE = Transition(WAITING, (PENDING,))
# lanes.py: a relay takes it to publish, or finds that its message never arrived or has been lost.
# refile.py, the claim and a key's `replace` also put a job back, if it may not start as it is.
PUBLISH = Transition((PENDING,), (QUEUED,))
PUT_BACK = Transition((QUEUED,), (PENDING,))
# claim.py: a worker starts it. It can be pending, if its message only seemed to be lost.
CLAIM = Transition(WAITING, (RUNNING,))
# again.py and end.py: the only ways out of `running`. `conclude.py` alone takes them.
AGAIN = Transition(LIVE, (PENDING,))
END = Transition(LIVE, ENDED)
# revive.py: an operator retries it.
REVIVE = Transition(UNSUCCESSFUL, (PENDING,))
# prune.py: it has been kept for long enough.
PRUNE = Transition(ENDED, ())
