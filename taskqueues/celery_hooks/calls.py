"""Building the jobs that a function sends with `job.start`, `job.call` and `job.defer`.

A call's jobs become the members of a chord that has no body. When they have all finished, that
chord wakes the caller. See `store/workflows/chords.py`.
"""

import json
from typing import Any

from celery import Celery, Signature

from taskqueues.celery_hooks.patches.canvas import with_options, without_deadline
from taskqueues.celery_hooks.results.chords import members_of
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim
from taskqueues.model.ids import new_id
from taskqueues.model.messages.canvases import workflow_of
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.messages.typed import ValueType
from taskqueues.model.records import HIDDEN, HIDES_VALUES, Deadline, NewChord, NewJob
from taskqueues.model.saved import CALL, Kind, PartRequest, own_name
from taskqueues.model.text import show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.destination import find_task
from taskqueues.producer.options import deadline_of
from taskqueues.producer.send import send_signature
from taskqueues.producer.task_rules import rules_of
from taskqueues.servers.interface import Servers
from taskqueues.store.system import SYSTEM_QUEUES

# A message property of a called job. See `_kept_limits`.
_KEPT_LIMITS = "taskqueues_kept_limits"


def with_jobs(servers: Servers, caller: Claim, given: Signature, part: PartRequest) -> PartRequest:
    """Build the signature's jobs without storing them, and return `part` with them attached."""
    app, is_call = given.app, part.kind == Kind.CALL
    if is_call and not getattr(app.backend, "is_the_store", False):
        raise TaskQueuesError("call needs results in PostgreSQL; unset Celery's result_backend")
    kept = {_KEPT_LIMITS: found} if is_call and (found := _kept_limits(app, caller)) else {}
    signature = with_options(given, lambda step: kept | _inherited(app, caller, given, step))
    # A call is a workflow of its own, which takes over a canvas's deadline.
    deadline = Deadline()
    if is_call and signature.subtask_type and "deadline" in signature.options:
        deadline = deadline_of(signature.options.pop("deadline"))
        signature = without_deadline(signature)
    collector = Collector(
        servers.database_url,
        transactional=True,
        continues=is_call,
        max_bytes=2 * servers.settings.max_result_bytes,
    )
    with collecting(collector):
        result = send_signature(signature, {})
    writes, target, name = collector.writes, CALL + new_id(), own_name(part.name)
    if not is_call:
        return part._replace(target=result.id, writes=writes)
    jobs = [job for job in writes.jobs if job.queue not in SYSTEM_QUEUES]
    for job in jobs:
        _check_called(app, caller, job, name)
    if part.seconds is not None:
        deadline = Deadline(part.seconds)
    workflow = workflow_of(jobs, writes.chords, result.id)
    writes.workflows.append(workflow._replace(id=target, parent_id=caller.id, **deadline._asdict()))
    member_ids, nesting = members_of(result)
    writes.chords.append(
        NewChord(target, target, None, "null", member_ids, json.dumps(nesting), [], part.fail_fast)
    )
    return part._replace(target=target, writes=writes)


def typed_result(app: Celery, signature: Signature, encoded: str, what: str) -> Any:
    """Decode a call's result, in which each task's value gets the type that the task returns."""

    def convert(sent: Decoded, value: Any) -> Any:
        kind, steps = sent.get("subtask_type"), sent["kwargs"].get("tasks") or ()
        if kind == "chord":
            return convert(sent["kwargs"]["body"], value)
        if kind == "chain":
            return convert(steps[-1], value) if steps else value
        if kind == "group":
            fits = isinstance(value, list) and len(value) == len(members := list(steps))
            return list(map(convert, members, value)) if fits else value
        if sent["task"] not in types:
            types[sent["task"]] = ValueType(find_task(app, sent["task"]))
        returns = types[sent["task"]]
        is_plain = returns.is_plain or value is None  # None may be an ignored result
        return value if is_plain else returns.decode(to_json(value, what), what)

    types: dict[str, ValueType] = {}
    return convert(signature, from_json(encoded))


def _inherited(app: Celery, caller: Claim, whole: Signature, step: Signature) -> Decoded:
    """Return the options that a step gets from its caller, unless it has its own."""
    options: Decoded = {}
    usual = app.conf.task_default_priority
    if getattr(find_task(app, step.task), "priority", None) in (None, usual):
        priority = whole.options.get("priority", caller.priority)
        options |= {"priority": priority} if priority != (usual or 0) else {}
    if HIDES_VALUES in caller.envelope:
        options |= {"argsrepr": HIDDEN, "kwargsrepr": HIDDEN}
    return options


def _check_called(app: Celery, caller: Claim, job: NewJob, name: str) -> None:
    if job.key_digest or job.idempotency_digest:
        raise TaskQueuesError(
            f"the call {show(name)} has a key, but its name already makes it happen once; "
            "drop the key"
        )
    if blocked := [
        x for x in _kept_limits(app, caller) if x in _limits_of(app, job, only_kept=False)
    ]:
        raise TaskQueuesError(
            f"the call {show(name)} would wait for ever: {job.task!r} needs the limit "
            f"{blocked[0][0]!r}, whose only place a caller keeps; take the limit off that task"
        )


def _kept_limits(app: Celery, caller: Claim) -> list[list[str | None]]:
    """Return the limits whose only place this job, or one of its callers, keeps while it waits."""
    inherited = (
        message_of(caller.payload)[1].get(_KEPT_LIMITS, [])
        if _KEPT_LIMITS in caller.envelope
        else []
    )
    return [*inherited, *_limits_of(app, caller, only_kept=True)]


def _limits_of(app: Celery, job: Claim | NewJob, *, only_kept: bool) -> list[list[str | None]]:
    task = find_task(app, job.task)
    return [
        [limit.name, (job.tags or {}).get(limit.per or "")]
        for limit in (rules_of(task).limits if task else ())
        if not only_kept or (limit.across_waits and limit.concurrency == 1)
    ]
