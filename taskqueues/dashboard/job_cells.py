"""The cells and buttons for jobs that several pages share."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from taskqueues.dashboard.cells import Badge, Button, Pairs
from taskqueues.model.display import pairs_of
from taskqueues.model.records import Job, JobState
from taskqueues.store.lifecycle.transitions import LIVE, RUNNING, UNSUCCESSFUL

# The states of the jobs to which each action applies.
APPLICABLE_STATES = {"retry": UNSUCCESSFUL, "cancel": LIVE, "terminate": (RUNNING,)}


def state_of(job: Job, is_stopping: bool) -> tuple[Badge, ...]:
    return (Badge(job.state), Badge("stopping")) if is_stopping else (Badge(job.state),)


def error_of(job: Job) -> str | None:
    """Leave out an error that only repeats the job's state."""
    return None if job.error in (job.state, "revoked") else job.error


def by_state(counts: Counter[JobState], most: int | None = None) -> tuple[Badge, ...]:
    """`most` is the number at which counting has stopped."""
    return tuple(
        Badge(f"{state}: {count:,}{'+' if count == most else ''}")
        for state, count in counts.items()
    )


def units(devices: Mapping[str, list[str]]) -> Pairs | None:
    return Pairs(pairs_of(devices)) if devices else None


def buttons_for(states: Collection[JobState], which: Mapping[str, str]) -> Iterator[Button]:
    """Yield a button for each action that applies to any of these states.

    `which` selects the jobs: either `{"job": id}` for one job, or the search filters.
    """
    whom, suffix = ("", "") if "job" in which else (" all that match", "-many")
    for verb, applicable in APPLICABLE_STATES.items():
        if any(state in applicable for state in states):
            yield Button(verb.title() + whom, verb + suffix, which, confirm=True)
