"""A remote worker's running attempt.

This module describes a claimed job to the worker, finds the attempt again on later requests, and
stores what the worker reports: its log, progress, checkpoint and function steps.
"""

import json
from typing import NamedTuple

from celery import states

from taskqueues.celery_hooks import calls
from taskqueues.errors import AttemptGone, TaskQueuesError
from taskqueues.gateway.bodies import PartBody, Renewal
from taskqueues.gateway.context import Context
from taskqueues.gateway.remote_bot import ClaimedJob
from taskqueues.gateway.remote_errors import exception_of
from taskqueues.gateway.signatures import Builder
from taskqueues.matching.bots import note_still_there
from taskqueues.model.attempts import Claim, Delivery, Lease
from taskqueues.model.grants import Grant
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.messages.payload import Decoded, to_json
from taskqueues.model.messages.results import encode, encode_error
from taskqueues.model.remote import attempt_name, read_attempt_name
from taskqueues.model.saved import (
    CHECKPOINT,
    MOST_PARTS,
    Kind,
    PartRequest,
    Saved,
    check_saved_name,
)
from taskqueues.model.text import check_name, show
from taskqueues.store.lifecycle.claim import held
from taskqueues.store.queries import remote
from taskqueues.store.queries.remote import RecordedAttempt

GONE = "this attempt is not the caller's, or is no longer"


class RemoteAttempt(NamedTuple):
    job_id: str
    token: str
    record: RecordedAttempt

    @property
    def delivery(self) -> Delivery:
        bot_id = self.record.worker
        return Delivery([self.job_id], self.token, bot_id, devices=self.record.devices, bot=bot_id)

    def claim(self, context: Context) -> Claim:
        """Return the attempt's claim, or raise `AttemptGone` if it is no longer running."""
        if not (claims := held(context.db, [self.job_id], self.token)):
            raise AttemptGone(GONE)
        return claims[0]


def find(context: Context, grant: Grant, name: str) -> RemoteAttempt:
    """Return the named attempt, running or not. Raise `AttemptGone` if it is not this token's."""
    ids = read_attempt_name(name)
    record = ids and remote.attempt(context.db, *ids)
    if not (ids and record and grant.owns(record.worker)):
        raise AttemptGone(GONE)
    return RemoteAttempt(*ids, record)


def describe(context: Context, claimed: ClaimedJob) -> Decoded:
    """Return the JSON that tells a worker about a job that it has claimed.

    Later steps and callbacks are not revealed. `has_next_step` only tells the worker whether
    something will use the result.
    """
    claim = claimed.claim
    args, kwargs, after = json.loads(claim.body)
    headers, _ = message_of(claim.payload)
    saved = context.servers.saved(claim) if claim.number > 1 else []
    checkpoint = next((each.value for each in saved if each.name == CHECKPOINT), None)
    task = context.app.tasks.get(claim.task)
    return {
        "attempt": attempt_name(claim.id, claim.token),
        "id": claim.id,
        "task": claim.task,
        "args": args,
        "kwargs": kwargs,
        "lease_seconds": context.settings.lease_seconds,
        "number": claim.number,
        "retries": headers["retries"],
        "time_limit": (headers["timelimit"] or [None])[0] or getattr(task, "time_limit", None),
        "tags": claim.tags or {},
        "devices": claimed.devices,
        "checkpoint": json.loads(checkpoint or "null"),
        "redelivered": claim.redelivered,
        "losses": claimed.losses,
        "has_next_step": any(after.get(name) for name in ("chain", "callbacks", "chord")),
        "headers": json.loads(to_json(headers, "the headers")),
    }


def renew(context: Context, attempt: RemoteAttempt, body: Renewal) -> Decoded:
    """Renew the lease, store whatever the worker sent, and tell it whether the job should stop."""
    servers, (job_id, token, record) = context.servers, attempt
    lease = servers.renew([attempt.delivery], stopping=body.draining).get((token, job_id))
    if lease is None:
        raise AttemptGone(GONE)
    note_still_there(context.db, context.settings, record.worker, draining=body.draining)
    if body.log:
        start = remote.log_length(context.db, job_id, record.number)
        servers.append_logs([LogPiece(job_id, token, body.log, start)])
    if "progress" in body.model_fields_set:
        if check_name(body.state, "state") in (*states.READY_STATES, states.RETRY, states.IGNORED):
            raise TaskQueuesError(f"state is {show(body.state)}, which only an end can give")
        progress = {"status": body.state, "result": body.progress}
        servers.save_progress(job_id, token, encode(progress, context.settings.max_payload_bytes))
    if "checkpoint" in body.model_fields_set:
        saved = Saved(CHECKPOINT, Kind.CHECKPOINT, _encoded(context, body.checkpoint))
        _save(context, attempt.claim(context), saved, 0)
    stopping = None if lease is Lease.HELD else "cancelled"
    return {"stopping": stopping, "terminate": lease is Lease.TERMINATED}


def do_part(context: Context, grant: Grant, attempt: RemoteAttempt, part: PartBody) -> Saved:
    """Save a step's value or error, or begin any other part.

    If a wait is already over, the returned record has its `ended_at` set.
    """
    claim, name, kind = attempt.claim(context), check_saved_name(part.name), Kind(part.kind)
    if remote.count_saved(context.db, claim.id) > MOST_PARTS + 1:
        raise TaskQueuesError(f"a job may have {MOST_PARTS:,} parts")
    if kind == Kind.STEP:
        saved = Saved(name, kind, number=part.number)
        if part.error is None:
            saved = saved._replace(value=to_json(part.value, "the value"))
        else:
            error = encode_error(states.FAILURE, *exception_of(context.app, part.error))
            saved = saved._replace(error=error.record)
        _save(context, claim, saved, part.seconds or 0)
        return saved
    for item in part.items:
        check_saved_name(item.partition(":")[2])
    request = PartRequest(**part.model_dump(exclude={"value", "error", "call"}))
    if kind == Kind.SLEEP:
        request = request._replace(seconds=part.seconds or 0)
    elif kind == Kind.DEFER:
        request = request._replace(is_awaited=False, cancel=False, seconds=None)
    if part.call and kind in (Kind.CALL, Kind.DEFER):
        builder = Builder(context.app, grant, grant.scope_within(claim.tags), allows_empty=True)
        request = calls.with_jobs(context.servers, claim, builder.build(part.call, {}), request)
    if (found := context.servers.request_part(claim, request, None)) is None:
        raise AttemptGone(GONE)
    return shown_to_worker(found)


def shown_to_worker(saved: Saved) -> Saved:
    """A deferred job's value is its stored message, which is not for clients."""
    return saved._replace(value=None) if saved.kind == Kind.DEFER else saved


def _save(context: Context, claim: Claim, saved: Saved, seconds: float) -> None:
    if not context.servers.save(claim, [saved], seconds, None):
        raise AttemptGone(GONE)


def _encoded(context: Context, value: object) -> str:
    return to_json(value, "the value", context.settings.max_payload_bytes)
