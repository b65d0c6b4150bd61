"""`app.crons`."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TypeVar

from celery import Signature
from celery.result import AsyncResult
from celery.schedules import crontab
from sqlalchemy import text

from taskqueues.cron.definition import Definition, stored_signature
from taskqueues.cron.dialects import text_of, warn_of_doubts
from taskqueues.cron.host import Host, NoSuchCron, step_on
from taskqueues.cron.lookup import Cron, crons_tagged, find_cron
from taskqueues.cron.schedule import Absolute, warn_if_never
from taskqueues.cron.slots import Origin, slots_between
from taskqueues.db import clock
from taskqueues.db.sessions import IN_RUN_SYNC, joining, transact_on, transaction_on
from taskqueues.db.sql import Transaction
from taskqueues.errors import TaskQueuesError
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.display import counted, display, duration
from taskqueues.model.parsing.durations import Duration, check_moment
from taskqueues.model.slices import Slice
from taskqueues.model.tags import Tags
from taskqueues.model.text import check_name
from taskqueues.producer.destination import destination_in
from taskqueues.producer.send import Producer
from taskqueues.settings import Settings

T = TypeVar("T")

_BACKFILL_LIMIT = 10_000


class _NotGiven(str):
    """Lets `start` tell its default time zone from an explicit "UTC"."""

    __slots__ = ()


_NOT_GIVEN = _NotGiven("UTC")

_CREATE = text("""
    INSERT INTO taskqueues.crons (name, schedule, timezone, signature, catch_up, overlap, jitter)
    VALUES (:name, :schedule, :timezone, :signature, :catch_up, :overlap, :jitter)
    ON CONFLICT DO NOTHING RETURNING 1
""")
_REMOVE = text("DELETE FROM taskqueues.crons WHERE name = :name RETURNING 1")


class Crons:
    """Read and change cron jobs. An app's instance is `app.crons`.

    A change that is given a `session`, of any kind that `enqueue` takes, joins its transaction.
    Without one, it joins Django's open `atomic()` block, or else commits at once.
    """

    def __init__(self, producer: Producer, settings: Settings) -> None:
        self._producer = producer
        self._settings = settings

    def get(self, name: str) -> Cron:
        """Return the cron job. Raise `NoSuchCron` if none has this name."""
        with joining(self._producer.db):
            if cron := find_cron(self._producer.db, _name(name)):
                return cron
        raise NoSuchCron(name)

    def list(self, *, tags: Tags | None = None) -> builtins.list[Cron]:
        """Return the cron jobs that have all of these tags, in the order of their names."""
        with joining(self._producer.db):
            return crons_tagged(self._producer.db, {} if tags is None else tags)

    def start(
        self,
        name: str,
        schedule: str | crontab,
        signature: Signature,
        *,
        timezone: str = _NOT_GIVEN,
        dimensions: Dimensions | None = None,
        slices: Sequence[Slice] | None = None,
        tags: Tags | None = None,
        weight: float | None = None,
        extra_dimensions: Dimensions | None = None,
        resources: Mapping[str, float] | None = None,
        catch_up: str = "latest",
        overlap: str = "skip",
        jitter: Duration = 0,
        session: object = None,
    ) -> None:
        """Create a cron job, or change it. Starting it again keeps its timer and any pause.

        If `schedule` is a Celery `crontab`, it fires at the same times as it would under beat, and
        `timezone` defaults to the app's.
        """
        if isinstance(schedule, crontab):
            schedule = text_of(schedule)
            if timezone is _NOT_GIVEN:
                timezone = str(self._producer.app.timezone)
        destination = destination_in({"dimensions": dimensions, "slices": slices})
        more = {
            "tags": tags,
            "weight": weight,
            "extra_dimensions": extra_dimensions,
            "resources": resources,
        }
        call = stored_signature(self._producer, signature, destination, more)
        definition = Definition.checked(schedule, timezone, call, catch_up, overlap, jitter)
        warn_of_doubts(schedule)
        values = {"name": _name(name), **vars(definition)}

        def work(transaction: Transaction) -> datetime:
            is_new = transaction.execute(_CREATE, **values)
            event = Host.resume if is_new else partial(Host.redefine, definition=definition)
            step_on(transaction, self._producer, self._settings, name, event)
            return clock.now(transaction)

        warn_if_never(name, schedule, timezone, self._transact(session, work))

    def pause(self, name: str, *, session: object = None) -> None:
        """Start no more runs. A run that has already been enqueued is not cancelled."""
        self._step(session, name, Host.pause)

    def resume(self, name: str, *, session: object = None) -> None:
        """Resume from now. Slots that passed during the pause are not run."""
        self._step(session, name, Host.resume)

    def trigger(self, name: str, *, session: object = None) -> AsyncResult:
        """Run the cron job now, even if it is paused, and return the run's `AsyncResult`.

        Unless its `overlap` is "allow", the new run waits for any unfinished run.
        """
        [job_id] = self._step(
            session, name, lambda host: host.request_runs([host.now], Origin.TRIGGER)
        )
        with joining(self._producer.db) as changed:
            changed.update([job_id] if session is None else ())
        return self._producer.app.AsyncResult(job_id)

    def backfill(
        self,
        name: str,
        start: datetime,
        end: datetime,
        *,
        force: bool = False,
        session: object = None,
    ) -> int:
        """Run the slots from `start` to `end` that have not run, one at a time. Return how many.

        Slots that are older than the record of slots may have run already. If the range has any,
        the call is refused, unless `force` is true.
        """
        first, last = check_moment(start, "start"), check_moment(end, "end")
        if last < first:
            raise TaskQueuesError(f"end ({last}) is before start ({first}); swap them")

        def fill(host: Host) -> int:
            if not isinstance(host.schedule, Absolute):
                raise TaskQueuesError(f"{name!r} has no cron expression, and so no past slots")
            past = slots_between(host.schedule, first, min(last, host.now))
            slots = list(islice(past, _BACKFILL_LIMIT + 1))
            if len(slots) > _BACKFILL_LIMIT:
                raise TaskQueuesError(f"that is over {_BACKFILL_LIMIT:,} slots; shorten the range")
            if not force and (forgotten := host.forgotten(slots)):
                raise TaskQueuesError(
                    f"{counted(len(forgotten), 'slot')}, up to {display('', forgotten[-1])}, may "
                    "have run already, since the record of slots goes back only "
                    f"{duration(self._settings.keep_unsuccessful_seconds)}; start later, or give "
                    "--force (force=True in Python) to run the whole range"
                )
            return len(host.request_runs(slots, Origin.BACKFILL))

        return self._step(session, name, fill)

    def remove(self, name: str, *, session: object = None) -> None:
        """Delete the cron job and its history. A run that is already enqueued is not cancelled."""
        if not self._transact(session, lambda sql: sql.execute(_REMOVE, name=_name(name))):
            raise NoSuchCron(name)

    def _step(self, session: object, name: str, event: Callable[[Host], T]) -> T:
        return self._transact(
            session, lambda sql: step_on(sql, self._producer, self._settings, _name(name), event)
        )

    def _transact(self, session: object, work: Callable[[Transaction], T]) -> T:
        if session is None:
            with joining(self._producer.db, or_refuse=True):
                return self._producer.db.transact(work)
        return transact_on(
            transaction_on(session, "app.crons", IN_RUN_SYNC), self._producer.db, work
        )


def _name(given: object) -> str:
    return check_name(given, "the cron job's name")
