"""Why is my job not running?"""

import shlex
from dataclasses import asdict, dataclass, field
from typing import Any

from taskqueues._display import counted, display, duration, spelled
from taskqueues.dimensions import Normalised
from taskqueues.jobs import Jobs
from taskqueues.matching.identity import Needs
from taskqueues.matching.report import BOT_COUNT_LIMIT
from taskqueues.matching.routes import UNPLACED
from taskqueues.ops.nearest import NearBot, diagnose
from taskqueues.ops.roles import Roles
from taskqueues.parts import Outbox
from taskqueues.relay.admission import GARBLED_ROUTE, needs_of
from taskqueues.store import presence
from taskqueues.store.records import JobState
from taskqueues.store.report import arguments_of, job_detail


@dataclass
class Explanation:
    summary: str
    # It will not start until somebody acts.
    blocked: bool = False
    remedy: str | None = None
    dimensions: Normalised | None = None
    matching_bots: list[str] = field(default_factory=list)
    nearest: list[NearBot] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)


def explain_needs(outbox: Outbox, needs: Needs, app_path: str) -> Explanation:
    found = diagnose(outbox, needs)
    about = {"dimensions": needs.dimensions, **vars(found)}
    if count := len(found.matching_bots):
        bots = counted(count, "live bot") + " or more" * (count == BOT_COUNT_LIMIT)
        return Explanation(f"{spelled(needs.dimensions)} is served by {bots}.", **about)
    flags = [f"--dimension {shlex.quote(pair.replace(':', '=', 1))}" for pair in needs.flats[0]]
    # With the default node name, it would take the id of a bot that already runs on that host.
    remedy = f"celery -A {app_path} worker -n NAME@%h {' '.join(flags)}"
    if any(bot.state == "quarantined" and not bot.lacks for bot in found.nearest):
        remedy = f"taskqueues bots release BOT_ID, or {remedy}"
    return Explanation(f"No live bot matches {spelled(needs.dimensions)}.", True, remedy, **about)


def describe_job(outbox: Outbox, job_id: str, app_path: str) -> tuple[dict[str, Any], Explanation]:
    """Return a job's fields, and why it is where it is."""
    job = Jobs(outbox).get(job_id)
    row = job_detail(outbox.db, job_id)
    fields = {**asdict(job), "priority": row.priority, "expires_at": row.expires_at}
    fields.update(arguments_of(row), lost_deliveries=row.lost)
    try:
        return fields, _explain(outbox, row, app_path)
    except GARBLED_ROUTE:
        return fields, Explanation("Its stored route is garbled.", blocked=not job.ended_at)


def _explain(outbox: Outbox, job: Any, app_path: str) -> Explanation:
    if job.state == JobState.RUNNING:
        lapsed = job.lease_expires_at < job.now
        return Explanation(
            f"It has been running on {job.worker} for {_since(job, job.started_at)}."
            + " That worker has stopped renewing its lease, so a relay will take it back." * lapsed
        )
    if job.ended_at:
        return _explain_end(outbox, job, app_path)

    roles = Roles(outbox)
    found = _explain_queue(outbox, job, roles, app_path)
    if job.due_at > job.now:
        wait = duration((job.due_at - job.now).total_seconds())
        found.summary = f"It is due in {wait}, at {display('', job.due_at)}. {found.summary}"
    elif not found.blocked and job.queue != UNPLACED:
        found.summary += f" The job has waited {_since(job, job.due_at)} for its turn."
    if job.unknown_since:
        found.blocked = True
        found.hints.append(f"The workers that got it do not know the task {job.task!r}.")
    if job.state == JobState.PENDING and not roles.count(presence.RELAY):
        found.summary = f"No relay is running, so nothing is published. {found.summary}"
        found.blocked, found.remedy = True, f"taskqueues -A {app_path} relay"
    return found


def _explain_queue(outbox: Outbox, job: Any, roles: Roles, app_path: str) -> Explanation:
    if job.queue == UNPLACED:
        return Explanation("A relay gives it a slice once it is due.")
    if job.route is None:
        if count := roles.consumers(job.queue):
            return Explanation(f"The queue {job.queue!r} is served by {counted(count, 'worker')}.")
        remedy = f"celery -A {app_path} worker -Q {shlex.quote(job.queue)}"
        return Explanation(f"No worker consumes the queue {job.queue!r}.", True, remedy)
    found = explain_needs(outbox, needs_of(job.route, job.slice), app_path)
    if job.slice is not None:
        count, until = len(job.route["slices"]), display("", job.review_at)
        found.summary = f"It is in slice {job.slice + 1} of {count} until {until}. {found.summary}"
    return found


def _explain_end(outbox: Outbox, job: Any, app_path: str) -> Explanation:
    found = Explanation("")
    if job.route and job.state in (JobState.NO_RESOURCE, JobState.EXPIRED):
        last_slice = None if job.slice is None else -1
        found = explain_needs(outbox, needs_of(job.route, last_slice), app_path)
    last_line = (job.error or "").strip().rpartition("\n")[2]
    ending = f"It ended as {job.state} {_since(job, job.ended_at)} ago"
    found.summary = f"{ending}{': ' * bool(last_line)}{last_line}. {found.summary}".strip()
    found.blocked = False
    if job.state != JobState.SUCCEEDED:
        found.remedy = f"taskqueues jobs retry {shlex.quote(job.id)}"
    return found


def _since(job: Any, moment: Any) -> str:
    return duration((job.now - moment).total_seconds())
