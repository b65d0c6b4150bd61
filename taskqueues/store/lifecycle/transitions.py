"""Every way in which a job changes state.

Each transition is one statement on a set of jobs. Its WHERE clause takes the `guard` from here, so
a job in any other state is left alone. The comments name the file that has each statement: a bare
name is in this folder, and a path is under `store/`.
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
    (QUEUED, RUNNING): "num_nonnulls(queued_at) = 1",
    WAITING: "token IS NULL",
    LIVE: "true",
}


def is_in(*states: JobState) -> str:
    """Return the SQL condition for a job in these states, written so that it uses the indexes."""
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
# dispatch/expiry.py: a relay moves it to its next slice.
PLACE = Transition(WAITING, (PENDING,))
# dispatch/lanes.py: a relay takes the job to publish it, and puts it back if the push fails.
# dispatch/resends.py puts it back if its message is lost, and dispatch/detoured.py if its detour is
# abandoned. flow_control/ and the claim do so if a limit or a pause stops the job, and so does
# `on_key="replace"`.
PUBLISH = Transition((PENDING,), (QUEUED,))
PUT_BACK = Transition((QUEUED,), (PENDING,))
# claim.py: a worker starts the job. It can be pending, if the relay wrongly thought that its
# message was lost.
CLAIM = Transition(WAITING, (RUNNING,))
# give_back.py: a worker returns jobs that it has claimed, but has not begun.
GIVE_BACK = Transition((QUEUED, RUNNING), (QUEUED,))
# again.py and end.py: the only ways in which an attempt ends. Only conclude.py calls them.
AGAIN = Transition(LIVE, (PENDING,))
END = Transition(LIVE, ENDED)
# revive.py: an operator retries it.
REVIVE = Transition(UNSUCCESSFUL, (PENDING,))
# prune.py: the job is deleted after its retention time.
PRUNE = Transition(ENDED, ())
