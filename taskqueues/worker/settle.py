"""Recording how an attempt ended, together with all that it wrote and sent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from taskqueues.db.engine import NO_BITMAPS, outlasting_outage
from taskqueues.db.prepared import Prepared
from taskqueues.parts import Outbox
from taskqueues.producer.collect import gathering
from taskqueues.store.add import COLUMNS, ONE_JOB, VALUES
from taskqueues.store.records import JobState
from taskqueues.store.results import Stored
from taskqueues.store.system import send_on_end
from taskqueues.worker.run import Run


class Outcome(NamedTuple):
    state: JobState
    stored: Stored
    error: str | None = None


# The fence: a worker that lost its lease matches no row.
_STILL_OURS = "token = :token AND ended_at IS NULL"

_END_SQL = f"""
    UPDATE taskqueues.jobs AS job
    SET state = given.state, status = given.status, result = given.record, error = given.error,
        ended_at = taskqueues.now(), token = NULL, lease_expires_at = NULL
    FROM unnest(:ids, :states, :statuses, :records, :errors)
        AS given (id, state, status, record, error)
    WHERE job.id = given.id AND {_STILL_OURS} RETURNING job.id
"""
_END_TYPES = dict.fromkeys(("ids", "states", "statuses", "records", "errors"), "text[]")
# One probe of the primary key for each job, never a walk along all of it.
_NESTED_LOOP = "SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off;"
_END = Prepared("end", _END_SQL, NO_BITMAPS + _NESTED_LOOP, **_END_TYPES, token="uuid")
_RESCHEDULE = text(f"""
    UPDATE taskqueues.jobs
    SET state = 'pending', ticket = DEFAULT, resends = 0, lost = 0, token = NULL,
        lease_expires_at = NULL, status = :status, result = :record, error = :error,
        ({COLUMNS}) = (SELECT {VALUES} FROM {ONE_JOB})
    WHERE id = :id AND {_STILL_OURS} RETURNING id
""")


def is_bare(run: Run) -> bool:
    """Say whether the run has nothing to commit but its own end."""
    assert run.claim
    return not (run.session.is_open or run.successor or run.claim.on_end) and run.follow_ups.empty


def settle_bare(outbox: Outbox, token: str, outcomes: Mapping[str, Outcome]) -> set[str]:
    """End such jobs with one statement. Return the ids of those that were still ours."""
    params = _end_params(token, outcomes)
    return {row.id for row in outlasting_outage(lambda: outbox.db.execute(_END, **params))}


def settle(outbox: Outbox, run: Run, outcome: Outcome) -> bool:
    """Return False, having committed nothing, if the job is no longer this run's."""
    assert run.claim
    job_id, token = run.claim.id, run.claim.token
    if is_bare(run):
        return bool(settle_bare(outbox, token, {job_id: outcome}))
    if run.successor:
        report = {"token": token, "error": outcome.error, **outcome.stored._asdict()}
        statement, params = _RESCHEDULE, {**run.successor._asdict(), **report}
    else:
        statement, params = _END.whole, _end_params(token, {job_id: outcome})
        with gathering(run.follow_ups):
            send_on_end(outbox.app, run.claim.on_end)

    def fenced(connection: Connection) -> bool:
        if not connection.execute(statement, params).first():
            return False
        # Callbacks that several jobs share can have one id; that must not undo this job.
        run.follow_ups.write(connection, refuse_taken_ids=False)
        return True

    if run.session.is_open:
        settled = run.session.commit_if(fenced)
    else:
        settled = outlasting_outage(lambda: outbox.db.transact(fenced))
    if settled and run.successor:
        outbox.waker.wake([run.successor.queue])
    return settled


def _end_params(token: str, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    return {
        "token": token,
        "ids": list(outcomes),
        "states": [outcome.state.value for outcome in outcomes.values()],
        "statuses": [outcome.stored.status for outcome in outcomes.values()],
        "records": [outcome.stored.record for outcome in outcomes.values()],
        "errors": [outcome.error for outcome in outcomes.values()],
    }
