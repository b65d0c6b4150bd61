"""Result records, in Celery's format, and where they are kept."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from celery import states
from celery.utils.serialization import ensure_serializable
from kombu.utils.json import dumps, loads
from sqlalchemy import Connection, text

from taskqueues.db.engine import Database
from taskqueues.messages.payload import to_json


class Stored(NamedTuple):
    status: str
    record: str | None = None


# A job's row speaks for its id, unless the job made way for a replacement that has yet to run.
FROM_BOTH_TABLES = """
    LEFT JOIN taskqueues.jobs AS job ON job.id = wanted.id
    LEFT JOIN taskqueues.results AS other
        ON other.id = wanted.id AND (job.id IS NULL OR job.status = 'IGNORED')
"""
STATUS = "coalesce(other.status, job.status, 'PENDING')"

_READ = text(f"""
    SELECT {STATUS} AS status, coalesce(other.result, job.result) AS record
    FROM (SELECT CAST(:id AS text) AS id) AS wanted {FROM_BOTH_TABLES}
""")
_STORE = text("""
    INSERT INTO taskqueues.results (id, status, result, stored_at)
    VALUES (:id, :status, :record, taskqueues.now())
    ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, result = excluded.result, stored_at = excluded.stored_at
""")
_PROGRESS = text("""
    UPDATE taskqueues.jobs SET status = :status, result = :record
    WHERE id = :id AND token = coalesce(:token, token) AND ended_at IS NULL RETURNING 1
""")
_FORGET = text("""
    WITH other AS (DELETE FROM taskqueues.results WHERE id = ANY(:ids))
    UPDATE taskqueues.jobs SET status = NULL, result = NULL
    WHERE id = ANY(:ids) AND ended_at IS NOT NULL
""")


def encode(record: Mapping[str, Any]) -> Stored:
    return Stored(record["status"], to_json(record, "the result"))


def encode_error(status: str, error: BaseException, traceback: str | None = None) -> Stored:
    exception = {
        "exc_type": type(error).__qualname__,
        "exc_module": type(error).__module__,
        "exc_message": ensure_serializable(error.args, dumps),
    }
    done = datetime.now(UTC).isoformat()
    record = {"status": status, "result": exception, "traceback": traceback, "date_done": done}
    return Stored(status, dumps(record))


def read(db: Database, result_id: str) -> dict[str, Any]:
    row = db.execute(_READ, id=result_id)[0]
    status = states.PENDING if row.status == states.IGNORED else row.status
    record = loads(row.record) if row.record else {}
    return {"result": None, "traceback": None, **record, "status": status, "task_id": result_id}


def store(connection: Connection, records: Mapping[str, Stored]) -> None:
    for result_id, stored in sorted(records.items()):
        connection.execute(_STORE, {"id": result_id, **stored._asdict()})


def store_progress(db: Database, job_id: str, token: str | None, stored: Stored) -> bool:
    """Return whether the job is running. A task's helper thread has no token to show."""
    return bool(db.execute(_PROGRESS, id=job_id, token=token, **stored._asdict()))


def forget(connection: Connection, result_ids: list[str]) -> None:
    connection.execute(_FORGET, {"ids": result_ids})
