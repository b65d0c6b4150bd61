"""Recording how an attempt ended, together with all that it wrote and sent."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, TextClause, text

from taskqueues.db.engine import outlasting_outage
from taskqueues.jobs.batch import gathering
from taskqueues.jobs.insert import COLUMNS, ONE_JOB, VALUES
from taskqueues.jobs.outbox import Outbox
from taskqueues.jobs.results import Stored
from taskqueues.jobs.run import Run
from taskqueues.jobs.state import JobState
from taskqueues.jobs.system import send_on_end


@dataclass(frozen=True)
class Outcome:
    state: JobState
    stored: Stored
    error: str | None = None


_REPORT = (
    "status = :status, result = :record, error = :error, token = NULL, lease_expires_at = NULL"
)
# The fence: a worker that lost its lease matches no row.
_STILL_OURS = "id = :id AND token = :token AND ended_at IS NULL"

_END = text(f"""
    UPDATE taskqueues.jobs SET state = :state, ended_at = taskqueues.now(), {_REPORT}
    WHERE {_STILL_OURS} RETURNING id
""")
_RESCHEDULE = text(f"""
    UPDATE taskqueues.jobs
    SET state = 'pending', ticket = DEFAULT, resends = 0, lost = 0, {_REPORT},
        ({COLUMNS}) = (SELECT {VALUES} FROM {ONE_JOB})
    WHERE {_STILL_OURS} RETURNING id
""")


def settle(outbox: Outbox, run: Run, outcome: Outcome) -> bool:
    """Return False, having committed nothing, if the job is no longer this run's."""
    statement, params = _statement(run, outcome)
    if run.claim and run.claim.on_end and not run.successor:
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
    elif run.follow_ups.empty:
        settled = bool(outlasting_outage(lambda: outbox.db.execute(statement, **params)))
    else:
        settled = outlasting_outage(lambda: outbox.db.transact(fenced))
    if settled and run.successor:
        outbox.waker.wake([run.successor.queue])
    return settled


def _statement(run: Run, outcome: Outcome) -> tuple[TextClause, dict[str, Any]]:
    assert run.claim
    params = {
        "id": run.claim.id,
        "token": run.claim.token,
        "error": outcome.error,
        **outcome.stored._asdict(),
    }
    if run.successor:
        return _RESCHEDULE, {**vars(run.successor), **params}
    return _END, {"state": outcome.state.value, **params}
