"""Explains what a suspended job or a whole workflow is waiting for, or what made it fail."""

from collections import Counter
from collections.abc import Callable, Sequence

from taskqueues.api.jobs import not_found
from taskqueues.db.sql import Sql
from taskqueues.model.display import display, duration
from taskqueues.model.records import JobState
from taskqueues.model.saved import EVENT, WAITS, Kind, Saved, own_name
from taskqueues.ops.explain.explanation import Explanation, WaitsFor, WorkflowJob
from taskqueues.ops.suggest import VALUE_TO_FILL_IN, Commands
from taskqueues.settings import Settings
from taskqueues.store.functions import waits
from taskqueues.store.functions.queries import open_parts
from taskqueues.store.lifecycle.transitions import UNSUCCESSFUL
from taskqueues.store.queries import report
from taskqueues.store.queries.report import Detail
from taskqueues.store.workflows import queries, steps
from taskqueues.store.workflows.queries import Unfinished

_MOST_JOBS = 10
_ORDER = (*UNSUCCESSFUL, JobState.RUNNING, JobState.QUEUED, JobState.PENDING)
_STEP_WITHOUT_JOB = {
    "future": "It is a step that its workflow has not reached.",
    "cut_off": "It is a step that was cut off by an earlier failure.",
    "cancelled": "It is a step that was cancelled before its workflow reached it.",
}


def suspended(
    sql: Sql, settings: Settings, commands: Commands, job: Detail, wait: Saved
) -> Explanation:
    """Explain the job's latest wait. An async function may be in others too."""
    names = [x.name for x in open_parts(sql, job.id) if x.kind in WAITS and x.is_awaited]
    targets = waits.targets_of(sql, job.id, names)
    wanted = sorted({target for its in targets.values() for target in its})
    events = [target.removeprefix(EVENT) for target in wanted if target.startswith(EVENT)]
    name, is_over = own_name(wait.name), not waits.seconds_left(sql, settings, job.id, names)
    found = Explanation("", waits_for=WaitsFor(wait.kind, name, wait.ends_by, is_over, events))
    end = wait.ends_by and (
        f"in {duration((wait.ends_by - job.now).total_seconds())}, at {display('', wait.ends_by)}"
    )
    timeout = f"and times out {end}" if end else "with no timeout"
    if is_over:
        found.summary = f"Its wait for the {wait.kind} {name!r} is over. A relay wakes it."
        return found
    if wait.kind == Kind.SLEEP:
        found.summary = f"It is in the sleep {name!r}, which ends {end}."
        found.hints.append(f"To end it now: {commands.jobs('run-now', job.id)}")
    elif wait.kind == Kind.EVENT:
        found.summary = f"It waits for the event {name!r}, {timeout}."
    elif wait.kind == Kind.FIRST:
        found.summary = f"It waits in {name!r} for the first of its calls and events, {timeout}."
    else:
        found.summary = f"It waits for the call {name!r}."
    if others := [f"{x.kind} {own_name(x.name)!r}" for x in targets if x.name != wait.name]:
        found.summary += f" It also waits for the {', the '.join(sorted(others)[:_MOST_JOBS])}."
    for event in events[:_MOST_JOBS]:
        command = commands.jobs("emit", event, VALUE_TO_FILL_IN, options=[f"--to={job.id}"])
        found.hints.append(f"To emit {'it' if wait.kind == Kind.EVENT else repr(event)}: {command}")
    return found


class WorkflowExplainer:
    """Adds the jobs inside a call or a workflow to an explanation.

    `explain` is the function that explains each of those jobs.
    """

    def __init__(
        self, sql: Sql, commands: Commands, explain: Callable[[Detail], Explanation]
    ) -> None:
        self._sql, self._commands, self._explain = sql, commands, explain

    def of_workflow(self, some_id: str) -> Explanation:
        """Explain an id that has no job: the id of a group, a chord, or a step that has not run."""
        if (workflow := queries.workflow_of(self._sql, some_id)) is None:
            raise not_found(some_id)
        state = steps.states(self._sql, [some_id]).get(some_id, "")
        # Groups and steps both have a row in the steps table. A group's row counts as reached, so
        # an unreached row must be a step that has no job yet.
        is_step = steps.is_unreached(self._sql, some_id)
        what = _STEP_WITHOUT_JOB.get(state) if is_step else None
        found = Explanation(what or "It is part of a workflow, and has no job of its own.")
        self.add(found, workflow.id, "The workflow")
        if not found.jobs:
            found.summary += " No job of the workflow is unfinished or has failed."
        if is_step and state in ("cut_off", "cancelled") and not found.blocked:
            found.remedy = self._commands.jobs("retry", some_id)
        return found

    def add(self, found: Explanation, workflow_id: str, subject: str) -> None:
        """Add a count of the workflow's unfinished and failed jobs to `found`, with examples."""
        jobs = queries.unfinished_in(self._sql, workflow_id)
        if not jobs:
            return
        counts = Counter(job.state for job in jobs)
        in_states = ", ".join(f"{counts[state]:,} {state}" for state in _ORDER if counts[state])
        found.summary += f" {subject} has jobs that have not succeeded: {in_states}."
        shown = len(found.jobs)
        for each in _examples(jobs):
            if job := report.detail(self._sql, each.id):
                why = self._explain(job)
                found.jobs.append(
                    WorkflowJob(job.id, job.task, job.state, why.summary, why.blocked)
                )
                found.hints += why.hints if why.waits_for and why.waits_for.events else ()
                if why.blocked and not (found.blocked or found.remedy):
                    found.blocked, found.remedy = True, why.remedy
        found.more_jobs += len(jobs) - len(found.jobs) + shown
        # Retrying a caller also retries the called jobs that made it fail, so leave those out of
        # the suggested command.
        retried = {call for job in jobs if job.state in UNSUCCESSFUL for call in job.calls}
        failed = [x.id for x in jobs if x.state in UNSUCCESSFUL and x.workflow_id not in retried]
        if 0 < len(failed) <= _MOST_JOBS and not found.remedy:
            found.remedy = self._commands.jobs("retry", *failed)


def _examples(jobs: Sequence[Unfinished]) -> list[Unfinished]:
    """Pick the jobs to show, round-robin over each combination of state and queue.

    Simply taking the first few could miss the one that matters. For example, the only job that no
    bot matches may be the last of a thousand.
    """
    turns, ranked = Counter[object](), []
    for job in jobs:
        alike = job.state, job.queue, bool(job.calls)
        turns[alike] += 1
        ranked.append((turns[alike], _ORDER.index(JobState(job.state)), job))
    chosen = sorted(ranked, key=lambda each: each[:2])[:_MOST_JOBS]
    return [job for _, _, job in sorted(chosen, key=lambda each: each[1])]
