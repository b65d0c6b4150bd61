"""A cron job's slots (the times at which it should run), and the record of each one's outcome."""

import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import text

from taskqueues.cron.schedule import Schedule
from taskqueues.db.sql import Transaction
from taskqueues.store.queries import ends
from taskqueues.store.queries.ends import JobEnd

# How the reason starts if a slot was skipped because its job could not be enqueued.
NOT_ENQUEUED = "it could not be enqueued"


class Origin(StrEnum):
    """Why a slot is being run."""

    SCHEDULE = "schedule"
    CATCH_UP = "catch-up"
    TRIGGER = "trigger"
    BACKFILL = "backfill"


class Slot(NamedTuple):
    slot: datetime
    origin: str
    job_id: str


# A slot runs at most once. An existing row is only reused if its slot was skipped or its job never
# started, and not even then if an operator has retried that job and it is live again.
_ADD_WAITING = text("""
    INSERT INTO taskqueues.cron_slots AS old (name, slot, origin, state, job_id)
    SELECT :name, slot, :origin, 'waiting', job_id
    FROM unnest(CAST(:slots AS timestamptz[]), CAST(:job_ids AS text[])) AS given (slot, job_id)
    ON CONFLICT (name, slot) DO UPDATE
        SET origin = excluded.origin, state = 'waiting', job_id = excluded.job_id,
            reason = NULL, closed_at = NULL
        WHERE old.state IN ('skipped', 'expired', 'no_resource')
            AND coalesce(old.job_id <> ALL(CAST(:live_ids AS text[])), true)
    RETURNING slot, origin, job_id
""")
_JOB_IDS = text("""
    SELECT job_id FROM taskqueues.cron_slots
    WHERE name = :name AND slot = ANY(CAST(:slots AS timestamptz[])) AND job_id IS NOT NULL
""")
_RECORDED = text("""
    SELECT slot FROM taskqueues.cron_slots
    WHERE name = :name AND slot = ANY(CAST(:slots AS timestamptz[]))
""")
_SKIP = text("""
    INSERT INTO taskqueues.cron_slots AS old (name, slot, origin, state, reason, closed_at)
    SELECT :name, unnest(CAST(:slots AS timestamptz[])), 'schedule', 'skipped', :reason,
        taskqueues.now()
    ON CONFLICT (name, slot) DO UPDATE
        SET state = 'skipped', job_id = NULL, reason = :reason, closed_at = taskqueues.now()
        WHERE old.state = 'waiting' AND :even_if_waiting
""")
_START = text(
    "UPDATE taskqueues.cron_slots SET state = 'started' WHERE name = :name AND slot = :slot"
)
_OPEN = text("""
    SELECT slot, origin, job_id FROM taskqueues.cron_slots
    WHERE name = :name AND state = :state AND closed_at IS NULL AND origin = ANY(:origins)
    ORDER BY origin = 'backfill', slot LIMIT :limit
""")
_CLOSE = text("""
    UPDATE taskqueues.cron_slots SET state = :state, closed_at = :ended_at
    WHERE name = :name AND slot = :slot AND job_id = :id
""")


class Slots:
    """The slots of one cron job. The transaction must have locked that cron job's row."""

    def __init__(self, transaction: Transaction, name: str) -> None:
        self._transaction = transaction
        self._name = name

    def add_waiting(self, slots: Sequence[datetime], origin: Origin) -> list[Slot]:
        """Mark slots as waiting to run, and return them, except those that cannot run again."""
        job_ids = [str(uuid.uuid4()) for _ in slots]
        params = {"name": self._name, "slots": list(slots), "job_ids": job_ids}
        live = ends.live_among(self._transaction, self._transaction.values(str, _JOB_IDS, **params))
        return self._transaction.rows(
            Slot, _ADD_WAITING, **params, origin=origin.value, live_ids=live
        )

    def skip(
        self, slots: Sequence[datetime], reason: str, *, even_if_waiting: bool = False
    ) -> None:
        if slots:
            params = {
                "name": self._name,
                "slots": list(slots),
                "reason": self._transaction.storable(reason),
            }
            self._transaction.execute(_SKIP, **params, even_if_waiting=even_if_waiting)

    def without_record(self, slots: list[datetime]) -> list[datetime]:
        found = set(self._transaction.values(datetime, _RECORDED, name=self._name, slots=slots))
        return [slot for slot in slots if slot not in found]

    def mark_started(self, slot: datetime) -> None:
        self._transaction.execute(_START, name=self._name, slot=slot)

    def close(self, slot: datetime, end: JobEnd) -> None:
        self._transaction.execute(_CLOSE, name=self._name, slot=slot, **end._asdict())

    def started(self) -> list[Slot]:
        return self._open("started", list(Origin), None)

    def waiting(self, origins: Sequence[Origin], limit: int | None = None) -> list[Slot]:
        """Return the slots that are waiting to run, oldest first, with backfill slots last."""
        return self._open("waiting", origins, limit)

    def _open(self, state: str, origins: Sequence[Origin], limit: int | None) -> list[Slot]:
        params = {"name": self._name, "state": state, "origins": list(map(str, origins))}
        return self._transaction.rows(Slot, _OPEN, **params, limit=limit)


def slots_between(schedule: Schedule, first: datetime, last: datetime) -> Iterator[datetime]:
    """Yield an absolute schedule's times from `first` to `last`, both included."""
    slot = schedule.next(first - timedelta(microseconds=1))
    while slot is not None and slot <= last:
        yield slot
        slot = schedule.next(slot)


def latest_slots(schedule: Schedule, first: datetime, last: datetime, count: int) -> list[datetime]:
    """Return the last `count` slots between `first` and `last`.

    We search backwards from `last` in a window that doubles. After a long outage, that avoids
    stepping through every missed slot.
    """
    reach = timedelta(seconds=count)
    while True:
        start = max(first, last - reach)
        found = deque(slots_between(schedule, start, last), maxlen=count)
        if len(found) == count or start == first:
            return list(found)
        reach *= 2
