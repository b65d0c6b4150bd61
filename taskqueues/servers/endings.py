"""Telling the gateway of an ending. Only the job's own outcome travels."""

import json
from datetime import UTC, datetime

from celery import states

from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import NewJob
from taskqueues.model.text import shortened


def body_of(ending: Ending, claim: Claim) -> Decoded:
    result = ending.result
    record = json.loads(result.record) if result and result.record else {}
    if ending.outcome == Outcome.SUCCEEDED:
        has_returned = result and result.status == states.SUCCESS
        return {"result": record.get("result")} if has_returned else {"outcome": "ignored"}
    if ending.outcome not in (Outcome.FAILED, Outcome.RETRIED):
        outcome = Outcome.LOST if ending.outcome == Outcome.UNREADABLE else ending.outcome
        return {"outcome": outcome, "reason": ending.error, "waits_for": ending.waits_for}
    body: Decoded = {"failed_waits": ending.failed_waits}
    if not ending.is_polling:
        body["error"] = _error_in(record, shortened(ending.error or "it failed"))
    return body | _retry_as(ending.successor, claim) if ending.successor else body


def _error_in(record: Decoded, text: str) -> Decoded | str:
    raised = record.get("result")
    if not (isinstance(raised, dict) and "exc_type" in raised):
        return text
    args = raised["exc_message"]
    return {
        "type": raised["exc_type"].rpartition(".")[2],
        "module": raised["exc_module"],
        "args": args if isinstance(args, list) else [args],
        "traceback": text,
    }


def _retry_as(successor: NewJob, claim: Claim) -> Decoded:
    until_eta = (successor.eta - datetime.now(UTC)).total_seconds() if successor.eta else 0
    # Celery has already held the retry against the task's `max_retries`.
    retry: Decoded = {"retry_in": max(successor.countdown or until_eta, 0), "max_retries": 2**31}
    (args, kwargs, _), before = json.loads(successor.body), json.loads(claim.body)
    return retry if [args, kwargs] == before[:2] else retry | {"args": args, "kwargs": kwargs}
