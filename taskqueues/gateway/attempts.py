"""A remote worker's running attempt.

This module describes a claimed job to the worker, finds the attempt again on later requests, and
stores what the worker reports: its log, progress, checkpoint and function steps.
"""

import json
from typing import NamedTuple

from celery import states

from taskqueues.celery_hooks import calls
from taskqueues.errors import AttemptGone, Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import PartBody, Renewal
from taskqueues.gateway.context import Context, log_change
from taskqueues.gateway.quotas import MAX_LOG_CHARACTERS, MAX_SAVED_BYTES
from taskqueues.gateway.remote_bot import ClaimedJob
from taskqueues.gateway.remote_errors import exception_of
from taskqueues.gateway.renewals import time_limit_of
from taskqueues.gateway.signatures import Builder
from taskqueues.model.attempts import Claim, Delivery
from taskqueues.model.display import duration
from taskqueues.model.grants import Grant
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.messages.payload import Decoded, to_json
from taskqueues.model.messages.results import encode, encode_error
from taskqueues.model.remote import attempt_name, read_attempt_name
from taskqueues.model.saved import (
    CHECKPOINT,
    Kind,
    PartRequest,
    Saved,
    check_saved_name,
)
from taskqueues.model.text import check_name, show
from taskqueues.store.functions.queries import checkpoint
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
    saved = checkpoint(context.db, claim.id) if claim.number > 1 else None
    return {
        "attempt": attempt_name(claim.id, claim.token),
        "id": claim.id,
        "task": claim.task,
        "args": args,
        "kwargs": kwargs,
        "lease_seconds": context.settings.lease_seconds,
        "number": claim.number,
        "retries": headers["retries"],
        "time_limit": time_limit_of(context.app, claim.task, claim.envelope),
        "tags": claim.tags or {},
        "devices": claimed.devices,
        "checkpoint": json.loads((saved and saved.value) or "null"),
        "redelivered": claim.redelivered,
        "losses": claimed.losses,
        "has_next_step": any(after.get(name) for name in ("chain", "callbacks", "chord")),
        "hides_result": claim.hides_result(has_chain=bool(after.get("chain"))),
        "headers": json.loads(to_json(headers, "the headers")),
    }


def store_report(context: Context, grant: Grant, attempt: RemoteAttempt, body: Renewal) -> None:
    """Store what a worker has sent with a renewal."""
    servers, (job_id, token, _) = context.servers, attempt
    if body.log:
        append_log(context, attempt, body.log, None)
    if "progress" in body.model_fields_set:
        if check_name(body.state, "state") in (*states.READY_STATES, states.RETRY, states.IGNORED):
            raise TaskQueuesError(f"state is {show(body.state)}, which only an end can give")
        progress = {"status": body.state, "result": body.progress}
        servers.save_progress(job_id, token, encode(progress, context.settings.max_payload_bytes))
    if "checkpoint" in body.model_fields_set:
        value = to_json(body.checkpoint, "the checkpoint", context.settings.max_payload_bytes)
        _save(context, attempt.claim(context), Saved(CHECKPOINT, Kind.CHECKPOINT, value), 0)
        log_change(grant, f"saved a checkpoint of {job_id}")


def append_log(
    context: Context, attempt: RemoteAttempt, text: str, start: int | None, *, is_last: bool = False
) -> None:
    """Add text at `start`, or else at the log's end. Whatever lies before that end is dropped."""
    end, stored = remote.log_size(context.db, attempt.job_id, attempt.record.number)
    start = end if start is None else start
    if (text := text[max(end - start, 0) :]) and stored > MAX_LOG_CHARACTERS:
        raise TaskQueuesError(f"a remote job's logs may have {MAX_LOG_CHARACTERS:,} characters")
    if text or (is_last and stored <= 2 * MAX_LOG_CHARACTERS):
        piece = LogPiece(attempt.job_id, attempt.token, text, max(start, end), is_last)
        context.servers.append_logs([piece])


def saved_parts(context: Context, attempt: RemoteAttempt) -> list[Saved]:
    context.quotas.check_saved(attempt.job_id)
    return list(map(_as_shown, context.servers.saved(attempt.claim(context))))


def do_part(context: Context, grant: Grant, attempt: RemoteAttempt, part: PartBody) -> Saved:
    """Save a step's value or error, or begin any other part.

    If a wait is already over, the returned record has its `ended_at` set.
    """
    claim, name, kind = attempt.claim(context), check_saved_name(part.name), Kind(part.kind)
    if kind == Kind.STEP:
        saved = Saved(name, kind, number=part.number)
        if part.error is None:
            saved = saved._replace(value=to_json(part.value, "the value"))
        else:
            saved = saved._replace(
                error=encode_error(states.FAILURE, *exception_of(part.error)).record
            )
        context.quotas.check_saved(claim.id, len(saved.value or saved.error or ""))
        _save(context, claim, saved, part.seconds or 0)
        log_change(grant, f"saved the step {show(name)} of {claim.id}")
        return saved
    context.quotas.check_saved(claim.id)
    if kind == Kind.SLEEP and (part.seconds or 0) > grant.max_park:
        raise Forbidden(
            f"this token's jobs may sleep for {duration(grant.max_park)}; raise its --max-park"
        )
    for item in part.items:
        check_saved_name(item.partition(":")[2])
    request = PartRequest(**part.model_dump(exclude={"value", "error", "call"}))
    if kind == Kind.SLEEP:
        request = request._replace(seconds=part.seconds or 0)
    elif kind == Kind.DEFER:
        request = request._replace(is_awaited=False, cancel=False, seconds=None)
    if part.call and kind in (Kind.CALL, Kind.DEFER):
        signature = Builder(context, grant, claim).build(part.call)
        request = calls.with_jobs(context.servers, claim, signature, request)
    if (found := context.servers.request_part(claim, request, None)) is None:
        raise AttemptGone(GONE)
    log_change(grant, f"asked for the {kind} {show(name)} of {claim.id}")
    if found.value and len(found.value) > MAX_SAVED_BYTES:
        context.quotas.check_saved(claim.id)
    return _as_shown(found)


def _as_shown(saved: Saved) -> Saved:
    """Leave out a deferred job's stored message, and a traceback that may be another machine's."""
    if saved.error:
        return saved._replace(error=json.dumps(json.loads(saved.error) | {"traceback": None}))
    return saved._replace(value=None) if saved.kind == Kind.DEFER else saved


def _save(context: Context, claim: Claim, saved: Saved, seconds: float) -> None:
    if not context.servers.save(claim, [saved], seconds, None):
        raise AttemptGone(GONE)
