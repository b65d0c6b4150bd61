"""A remote attempt: what its worker is told of it, and finding it again."""

import json
from typing import NamedTuple

from taskqueues.errors import AttemptGone
from taskqueues.gateway.context import Context
from taskqueues.gateway.remote_bot import ClaimedJob
from taskqueues.model.attempts import Claim, Delivery
from taskqueues.model.grants import Grant
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.messages.payload import Decoded, to_json
from taskqueues.model.records import Payload
from taskqueues.model.remote import attempt_name, read_attempt_name
from taskqueues.model.saved import CHECKPOINT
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
        return Delivery(
            [self.job_id], [], self.token, bot_id, devices=self.record.devices, bot=bot_id
        )

    def claim(self, context: Context) -> Claim:
        """Raise `AttemptGone` unless it is still running."""
        if (claim := held(context.db, self.job_id, self.token)) is None:
            raise AttemptGone(GONE)
        return claim


def find(context: Context, grant: Grant, name: str) -> RemoteAttempt:
    """Return an attempt, running or not, that one of this token's bots has made."""
    ids = read_attempt_name(name)
    record = ids and remote.attempt(context.db, *ids)
    if not (ids and record and grant.owns(record.worker)):
        raise AttemptGone(GONE)
    return RemoteAttempt(*ids, record)


def describe(context: Context, granted: ClaimedJob) -> Decoded:
    """The worker learns nothing of what comes after the job, except whether it needs a result."""
    claim = granted.claim
    args, kwargs, after = json.loads(claim.body)
    headers, _ = message_of(Payload(claim.id, granted.task, claim.envelope, claim.body))
    saved = context.servers.saved(claim) if claim.number > 1 else []
    checkpoint = next((each.value for each in saved if each.name == CHECKPOINT), None)
    task = context.app.tasks.get(granted.task)
    return {
        "attempt": attempt_name(claim.id, claim.token),
        "id": claim.id,
        "task": granted.task,
        "args": args,
        "kwargs": kwargs,
        "lease_seconds": context.settings.lease_seconds,
        "number": claim.number,
        "retries": headers["retries"],
        "time_limit": (headers["timelimit"] or [None])[0] or getattr(task, "time_limit", None),
        "tags": claim.tags or {},
        "devices": granted.devices,
        "checkpoint": json.loads(checkpoint or "null"),
        "redelivered": claim.redelivered,
        "has_next_step": any(after.get(name) for name in ("chain", "callbacks", "chord")),
        "headers": json.loads(to_json(headers, "the headers")),
    }
