"""Beginning a function's parts other than steps, and answering those whose wait is over."""

import json
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.db import clock
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.model import error_results
from taskqueues.model.attempts import Claim, Outcome
from taskqueues.model.saved import CALL, EVENT, Kind, PartRequest, Saved, own_name
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.functions import calls, deferred, events, waits
from taskqueues.store.functions.saved import COLUMNS, note_progress
from taskqueues.store.lifecycle.cancel import stop_call
from taskqueues.store.lifecycle.writes import write

_FENCE = text(f"""{BY_PROBES}
    SELECT 1 FROM taskqueues.live_jobs WHERE id = :id AND token = :token FOR KEY SHARE
""")
# The lock decides a race with an operator's retry of the called jobs.
_LOCK = text(
    f"SELECT {COLUMNS} FROM taskqueues.saved WHERE job_id = :id AND name = :name FOR NO KEY UPDATE"
)
_BEGIN = text(f"""
    INSERT INTO taskqueues.saved
        (job_id, name, kind, number, target, value, is_awaited, started_at, ends_by)
    VALUES (:id, :name, :kind, :number, :target, :value, :is_awaited, taskqueues.now(),
        taskqueues.now() + CAST(:seconds AS float8) * interval '1 second')
    ON CONFLICT (job_id, name) DO UPDATE SET error = NULL, ends_by = excluded.ends_by
    RETURNING {COLUMNS}
""")
_AWAIT = text(f"""
    UPDATE taskqueues.saved SET is_awaited = true
    WHERE job_id = :id AND name = :name RETURNING {COLUMNS}
""")
_END = text(f"""
    WITH over AS (DELETE FROM taskqueues.awaited WHERE job_id = :id AND name = :name)
    UPDATE taskqueues.saved SET value = :value, error = :error, ended_at = taskqueues.now(),
        target = CASE WHEN NOT :is_own_event THEN target END
    WHERE job_id = :id AND name = :name RETURNING {COLUMNS}
""")
_CALL_TARGETS = text(f"""{BY_PROBES}
    SELECT '{CALL}' || name, target FROM taskqueues.saved
    WHERE job_id = :id AND name = ANY(:names) AND kind = '{Kind.CALL}'
""")


class _Answer(NamedTuple):
    value: str | None = None
    error: str | None = None
    is_own_event: bool = False


def request(
    transaction: Transaction, settings: Settings, claim: Claim, part: PartRequest
) -> Saved | None:
    """Begin the part if it is new, end it if it is awaited and over, and return its row.

    Return None if the job is no longer running under the claim.
    """
    if not transaction.execute(_FENCE, id=claim.id, token=claim.token):
        return None
    which = {"id": claim.id, "name": part.name}
    saved = transaction.row(Saved, _LOCK, **which)
    if saved and saved.kind != part.kind:
        raise TaskQueuesError(f"{show(part.name)} is saved as a {saved.kind}, not a {part.kind}")
    if saved is None or (saved.error and not saved.ended_at):
        saved = _begin(transaction, claim, part, is_new=saved is None)
    if part.is_awaited and not saved.is_awaited:
        [saved] = transaction.rows(Saved, _AWAIT, **which)
    if saved.ended_at or not (part.is_awaited or part.cancel):
        return saved
    if part.cancel and saved.kind == Kind.CALL and saved.target:
        error = error_results.revoked(f"the call {show(own_name(part.name))} was cancelled")
        stop_call(transaction, settings, saved.target, Outcome.CANCELLED, error, part.terminate)
    if (answer := _answer(transaction, settings, claim.id, saved, part)) is None:
        return saved
    if not answer.error:
        note_progress(transaction, claim)
    return transaction.row(Saved, _END, **which, **answer._asdict())


def _begin(transaction: Transaction, claim: Claim, part: PartRequest, *, is_new: bool) -> Saved:
    target, value = part.target, None
    if part.kind == Kind.EVENT:
        target = EVENT + own_name(part.name)
    elif part.kind in (Kind.CALL, Kind.DEFER) and is_new:
        if part.writes is None:
            raise TaskQueuesError(f"the {part.kind} {show(part.name)} has no jobs to send")
        if part.kind == Kind.CALL:
            write(transaction, part.writes)
        else:
            value = deferred.as_value(part.writes, only_on_failure=part.only_on_failure)
    given = {name: getattr(part, name) for name in ("name", "kind", "number", "is_awaited")}
    # A call's timeout is the deadline of the called jobs' workflow.
    given |= {"seconds": None if part.kind == Kind.CALL else part.seconds}
    return transaction.rows(Saved, _BEGIN, id=claim.id, target=target, value=value, **given)[0]


def _answer(
    sql: Sql, settings: Settings, job_id: str, saved: Saved, part: PartRequest
) -> _Answer | None:
    """Return how the wait ends. If it is not over, note what is to wake the job."""
    items = _items_by_target(sql, job_id, saved, part)
    ready = waits.first_ready(sql, settings, job_id, list(items), saved.ends_by)
    name = own_name(saved.name)
    if ready and saved.kind == Kind.FIRST:
        return _Answer(json.dumps(items[ready]))
    if ready and saved.kind == Kind.CALL:
        return _Answer(*calls.outcome_of(sql, settings, ready, name))
    if ready and (event := events.next_for(sql, settings, job_id, name)):
        if event.number:
            events.remove(sql, job_id, name, event.number)
        return _Answer(event.value, is_own_event=bool(event.number))
    if not (saved.ends_by and saved.ends_by <= clock.now(sql)):
        waits.note_targets(sql, job_id, saved.name, list(items))
        return None
    if saved.kind == Kind.SLEEP:
        return _Answer()
    is_event = saved.kind == Kind.EVENT
    what = "the event {} was not emitted" if is_event else "nothing in {} was ready"
    return _Answer(error=error_results.timeout(f"{what.format(show(name))} in time").record)


def _items_by_target(sql: Sql, job_id: str, saved: Saved, part: PartRequest) -> dict[str, str]:
    """Return the targets that can end the wait, in order, each with the item that names it."""
    if saved.kind != Kind.FIRST:
        return {saved.target: saved.name} if saved.target else {}
    names = [item.removeprefix(CALL) for item in part.items if item.startswith(CALL)]
    targets = sql.mapping(dict[str, str], _CALL_TARGETS, id=job_id, names=names) if names else {}
    if unknown := [x for x in part.items if x not in targets and not x.startswith(EVENT)]:
        raise TaskQueuesError(f"{show(unknown[0])} is neither a call of this job nor an event")
    return {targets.get(item, item): item for item in part.items}
