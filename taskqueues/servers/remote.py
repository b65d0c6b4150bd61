"""The implementation of `Servers` that makes HTTP requests to the gateway.

The gateway polls and claims on behalf of a remote worker, so the methods of `DirectServers` are not
here. `interface.py` documents the methods, and `docs/protocol.md` the requests.
"""

import json
import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from celery import states

from taskqueues.db.engine import Database
from taskqueues.db.fenced import FencedSession
from taskqueues.db.marks import Mark
from taskqueues.errors import (
    AttemptGone,
    Forbidden,
    GatewayUnavailable,
    NotFound,
    TaskQueuesError,
    needs_the_database,
)
from taskqueues.model.attempts import Claim, Delivery, Ending, Lease, Leases, Outcome
from taskqueues.model.limit import TaskRules
from taskqueues.model.logs import LogPiece
from taskqueues.model.messages.exceptions import DETAILS
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import NewJob, Result, Writes
from taskqueues.model.remote import attempt_name
from taskqueues.model.saved import Kind, PartRequest, Saved
from taskqueues.model.text import shortened
from taskqueues.servers.client import ANSWER_SECONDS, BodyRefused, Client, TokenRefused
from taskqueues.servers.interface import ResultHints, SettleContext
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

_IDS_AT_A_TIME = 2000
# The most log text to send in one request. A character can take 12 bytes in JSON, and a request's
# body is limited to 4 MiB.
_LOG_CHARACTERS, _FEWEST_LOG_CHARACTERS = 250_000, 1000


def body_of(ending: Ending, claim: Claim) -> Decoded:
    """Return the body of the request that reports an attempt's ending to the gateway."""
    result = ending.result
    record = json.loads(result.record) if result and result.record else {}
    if ending.outcome == Outcome.SUCCEEDED:
        has_returned = result and result.status == states.SUCCESS
        return {"result": record.get("result")} if has_returned else {"outcome": "ignored"}
    body: Decoded = {"failed_waits": ending.failed_waits, "failed_steps": ending.failed_steps}
    if ending.outcome not in (Outcome.FAILED, Outcome.RETRIED):
        outcome = Outcome.LOST if ending.outcome == Outcome.UNREADABLE else ending.outcome
        return body | {"outcome": outcome, "reason": ending.error, "waits_for": ending.waits_for}
    if not ending.is_polling:
        body["error"] = _error_in(record, shortened(ending.error or "it failed"))
    return body | _retry_as(ending.successor, claim) if ending.successor else body


def _error_in(record: Decoded, text: str) -> Decoded | str:
    raised = record.get("result")
    if not (isinstance(raised, dict) and "exc_type" in raised):
        return text
    args, details = raised["exc_message"], raised.get(DETAILS)
    return {
        "type": raised["exc_type"] if details else raised["exc_type"].rpartition(".")[2],
        "module": raised["exc_module"],
        "args": args if isinstance(args, list) else [args],
        "traceback": text,
        "details": details,
    }


def _retry_as(successor: NewJob, claim: Claim) -> Decoded:
    until_eta = (successor.eta - datetime.now(UTC)).total_seconds() if successor.eta else 0
    # Celery has checked `max_retries` already. The gateway applies its own, if it has the task.
    retry: Decoded = {"retry_in": max(successor.countdown or until_eta, 0), "max_retries": 2**31}
    (args, kwargs, _), before = json.loads(successor.body), json.loads(claim.body)
    return retry if [args, kwargs] == before[:2] else retry | {"args": args, "kwargs": kwargs}


class Remote:
    database_url = None

    def __init__(self, db: Database, settings: Settings) -> None:
        """`db` never connects. Using it raises an error that mentions the gateway."""
        self.settings = settings
        self.client = Client(settings)
        self._db = db

    def start(self, rules: Mapping[str, TaskRules]) -> None:
        """Check that the token may run jobs. Ignore `rules`: the gateway's app declares them."""
        try:
            if not self.client.call("token")["pools"]:
                raise Forbidden("a worker needs a token that was made with --work")
        except GatewayUnavailable as error:
            logger.warning("Waiting: %s", error)

    def with_own_connections(self) -> "Remote":
        return Remote(self._db, self.settings)

    def renew(self, deliveries: Collection[Delivery], *, stopping: bool) -> Leases:
        by_name = {attempt_name(each.ids[0], each.token): each for each in deliveries}
        # Use a short timeout. If one gateway hangs, there must be time to reach another before the
        # lease expires.
        patience, names = max(self.settings.lease_seconds / 4, 1), list(by_name)
        leases = dict.fromkeys(names, Lease.HELD)
        for at in range(0, len(names), _IDS_AT_A_TIME):
            some = names[at : at + _IDS_AT_A_TIME]
            waited = {name: seconds for name in some if (seconds := by_name[name].waited)}
            body = {"attempts": some, "waited": waited, "draining": stopping}
            try:
                said = self.client.call("renewals", body, patience=patience)
            except TokenRefused:
                return {}
            leases |= dict.fromkeys(said["cancelled"], Lease.CANCELLED)
            leases |= dict.fromkeys(said["terminated"], Lease.TERMINATED)
            for name in said["gone"]:
                del leases[name]
        return {(by_name[x].token, by_name[x].ids[0]): lease for x, lease in leases.items()}

    def postpone(self, deliveries: Collection[Delivery]) -> None:
        self.renew(deliveries, stopping=False)

    def transaction(self, token: str | None) -> FencedSession:
        return FencedSession(self._db, token, Mark.JOB)

    def closing_idle_connections_after(self, seconds: float) -> AbstractContextManager[None]:
        return nullcontext()

    def save_progress(self, job_id: str, token: str | None, progress: Result) -> bool:
        if token is None:
            return False
        meta = json.loads(progress.record or "{}").get("result")
        return self._report(job_id, token, state=progress.status, progress=meta)

    def _report(self, job_id: str, token: str, **fields: object) -> bool:
        return bool(self._call_attempt(job_id, token, "renew", fields | {"may_have_waited": True}))

    def saved(self, claim: Claim) -> list[Saved]:
        found = self._call_attempt(claim.id, claim.token, "parts?failed_steps=true")
        return [_saved(each) for each in found["parts"]] if found else []

    def save(
        self, claim: Claim, rows: Sequence[Saved], seconds: float, transaction: FencedSession | None
    ) -> bool:
        [saved] = rows
        value = json.loads(saved.value or "null")
        if saved.kind == Kind.CHECKPOINT:
            return self._report(claim.id, claim.token, checkpoint=value)
        step = {"name": saved.name, "kind": saved.kind, "number": saved.number, "seconds": seconds}
        record = json.loads(saved.error or "{}")
        outcome = {"error": _error_in(record, record["traceback"])} if record else {"value": value}
        return bool(self._call_attempt(claim.id, claim.token, "parts", step | outcome))

    def request_part(
        self, claim: Claim, part: PartRequest, transaction: FencedSession | None
    ) -> Saved | None:
        body = {k: v for k, v in part._asdict().items() if k not in ("writes", "target")}
        found = self._call_attempt(claim.id, claim.token, "parts", body)
        return _saved(found) if found else None

    def settle(
        self, delivery: Delivery, endings: Sequence[Ending], local: SettleContext | None = None
    ) -> set[str]:
        claim = delivery.granted
        assert claim
        answers = (
            self._call_attempt(claim.id, claim.token, "end", body_of(x, claim)) for x in endings
        )
        return {claim.id for answer in answers if answer is not None}

    def append_logs(self, pieces: Sequence[LogPiece]) -> None:
        for piece in pieces:
            self._append_log(piece)

    def _append_log(self, piece: LogPiece) -> None:
        """Halve a piece that is refused. A small one is dropped, and the log shows the gap."""
        job_id, token, text, start, is_last = piece
        if len(text) <= _LOG_CHARACTERS:
            try:
                body = {"text": text, "start": start, "is_last": is_last}
                self._call_attempt(job_id, token, "log", body)
                return
            except GatewayUnavailable:
                raise
            except TaskQueuesError as error:
                if len(text) <= _FEWEST_LOG_CHARACTERS or not isinstance(error, BodyRefused):
                    logger.warning("A part of the log of job %r was refused: %s", job_id, error)
                    if text and is_last:
                        self._append_log(piece._replace(text="", start=start + len(text)))
                    return
        half = len(text) // 2
        self._append_log(piece._replace(text=text[:half], is_last=False))
        self._append_log(piece._replace(text=text[half:], start=start + half))

    def revoke(self, ids: Sequence[str], *, terminate: bool) -> list[str]:
        self._check_visible(ids)
        for job_id in ids:
            with suppress(NotFound):
                self.client.call(f"jobs/{quote(job_id, safe='')}/cancel", {"terminate": terminate})
        return list(ids)

    def _check_visible(self, ids: Collection[str]) -> None:
        """The gateway would answer as if the job did not exist, and `get()` would wait for ever."""
        if unseen := set(self.client.unseen).intersection(ids):
            raise TaskQueuesError(
                f"this worker's token cannot see the job {min(unseen)}, which has the tags of the "
                "job that sent it; use current_job().call or start, or give the token a --tag"
            )

    def stamped_with(self, stamps: Mapping[str, Sequence[object]]) -> list[str]:
        raise needs_the_database("revoke_by_stamped_headers")

    def runs_in_key_order(self, job_id: str) -> bool:
        raise needs_the_database("self.replace")

    def enqueue(self, writes: Writes, *, apart: bool = False) -> dict[str, str]:
        raise needs_the_database("storing a result or a group by hand")

    def read_results(self, ids: Collection[str], wait: float = 0) -> dict[str, Result]:
        self._check_visible(ids)
        found, wanted = dict[str, Result](), list(ids)
        while wanted:  # an answer leaves some out if they are large
            body = {"ids": wanted[:_IDS_AT_A_TIME], "wait": 0 if found else wait}
            answer = self.client.call("results", body, patience=ANSWER_SECONDS + wait)
            found |= {result_id: Result(*fields) for result_id, fields in answer.items()}
            wanted = [each for each in wanted if each not in found]
        return found

    @contextmanager
    def follow_results(self, ids: Collection[str]) -> Iterator[ResultHints]:
        yield _PolledHints(self, ids)

    def forget_result(self, result_id: str) -> None:
        raise needs_the_database("forget()")

    def _call_attempt(self, job_id: str, token: str, route: str, body: object = None) -> Any:
        """Call one of an attempt's routes. Return None if this worker has lost the attempt."""
        try:
            return self.client.call(f"attempts/{attempt_name(job_id, token)}/{route}", body)
        except (AttemptGone, TokenRefused):
            return None


class _PolledHints:
    """Implements `ResultHints` by long-polling the gateway for the results that are not ready."""

    is_live = True

    def __init__(self, remote: Remote, ids: Collection[str]) -> None:
        self._remote = remote
        self._not_ready, self._ready = set(ids), list[str]()

    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        if timeout and not self._ready:
            deadline, found = time.monotonic() + timeout, dict[str, Result]()
            with suppress(GatewayUnavailable):
                found = self._remote.read_results(self._not_ready, min(timeout, 30))
            self._ready = [k for k, each in found.items() if each.status in states.READY_STATES]
            self._not_ready.difference_update(self._ready)
            if not self._ready:
                time.sleep(max(deadline - time.monotonic(), 0))
        return (self._ready.pop(), None) if self._ready else None


def _saved(part: Decoded) -> Saved:
    times = {
        k: part[k] and datetime.fromisoformat(part[k])
        for k in ("started_at", "ends_by", "ended_at")
    }
    return Saved._make((part | times)[name] for name in Saved._fields)
