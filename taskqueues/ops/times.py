"""The times in a workflow's tree: those of its jobs, its functions' parts and its large groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import median

from taskqueues.model.display import duration
from taskqueues.model.messages.canvases import Shape, tasks_in
from taskqueues.model.saved import Kind
from taskqueues.store.queries.timings import TimedAttempt

_MOST_ATTEMPTS, _MOST_SLOWEST = 50, 5


def elapsed(seconds: float) -> str:
    """Like `duration`, but precise enough to compare short jobs."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 9.95 else duration(seconds)


def times_of_job(attempts: Sequence[TimedAttempt], now: datetime) -> Shape:
    """Return a job's latest attempts, and the total of the waits and of the runs of them all."""
    shown, waits, runs = [], [], []
    previous_end = None
    for attempt in attempts:
        due_at, end = attempt.due_at, attempt.ended_at or now
        # A job that keeps its place in the queue after a lost attempt keeps its old due time.
        if due_at and previous_end:
            due_at = max(due_at, previous_end)
        previous_end = attempt.ended_at
        if due_at and due_at > (attempt.started_at or end):
            due_at = None  # it was ended before it was due
        if due_at:
            waits.append(((attempt.started_at or end) - due_at).total_seconds())
        if attempt.started_at:
            runs.append(max((end - attempt.started_at).total_seconds(), 0))
        if due_at or attempt.started_at:
            shown.append(attempt._replace(due_at=due_at)._asdict())
    return {
        "waited_seconds": sum(waits) if waits else None,
        "ran_seconds": sum(runs) if runs else None,
        "worker": next((each.worker for each in reversed(attempts) if each.worker), None),
        "attempts": shown[-_MOST_ATTEMPTS:],
    }


def times_of_part(part: Shape, attempts: Sequence[TimedAttempt], now: datetime) -> Shape:
    """Return how long a part has taken so far, and for a step, the worker that ran it."""
    if part["kind"] == Kind.DEFER:
        return {"seconds": None, "worker": None}
    start, end = part["started_at"], part["ended_at"]
    attempt = attempts[-1] if attempts else None
    if is_step := part["kind"] == Kind.STEP:
        begun = (x for x in reversed(attempts) if x.started_at and x.started_at <= (end or start))
        attempt = next(begun, None)
    if end is None and part["state"] in ("waiting", "started"):
        end = now
    elif end is None:  # the part has failed its attempt, or the job has ended during it
        end = (attempt and attempt.ended_at) or start
    return {
        "seconds": max((end - start).total_seconds(), 0),
        "worker": attempt.worker if attempt and is_step else None,
    }


def summary_of(
    members: Sequence[Shape], attempts: Mapping[str, Sequence[TimedAttempt]], now: datetime
) -> Shape:
    """Summarise a group. A member takes the time from its first start to its last end."""
    states, everyone, took = Counter[str](), [], {}
    for member in members:
        tasks = list(tasks_in(member))
        states.update(task["state"] for task in tasks)
        its = [each for task in tasks for each in attempts.get(task["id"], ())]
        everyone += its
        if starts := [each.started_at for each in its if each.started_at]:
            end = max(each.ended_at or now for each in its)
            took[tasks[0]["id"]] = (end - min(starts)).total_seconds()
    typical = median(took.values()) if took else 0
    slowest = sorted(took, key=took.__getitem__, reverse=True)[:_MOST_SLOWEST]
    slowest[1:] = [each for each in slowest[1:] if took[each] > typical]
    is_live = not states.keys().isdisjoint(("pending", "queued", "running"))
    ends = [each.ended_at for each in everyone if each.ended_at]
    return {
        "members": len(members),
        "states": dict(states.most_common()),
        "due_at": min((x.due_at for x in everyone if x.due_at and x.due_at <= now), default=None),
        "started_at": min((x.started_at for x in everyone if x.started_at), default=None),
        "ended_at": None if is_live else max(ends, default=None),
        "median_seconds": typical if took else None,
        "slowest": [{"id": each, "seconds": took[each]} for each in slowest],
    }


def times_in_words(node: Shape) -> str:
    """Return the times of a job, a part or a large group, for a terminal or a page."""
    words = []
    if (summary := node.get("summary")) and summary["slowest"]:
        words.append(f"median {elapsed(summary['median_seconds'])}")
        words.append(f"slowest {elapsed(summary['slowest'][0]['seconds'])}")
    for name, label in (("waited_seconds", "waited "), ("ran_seconds", "ran "), ("seconds", "")):
        if node.get(name) is not None:
            words.append(label + elapsed(node[name]))
    return ", ".join(words) + (f" on {node['worker']}" if node.get("worker") else "")
