"""`app.crons`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from celery import Signature
from sqlalchemy import Connection, text

from taskqueues._durations import Duration, check_moment
from taskqueues._text import check_name
from taskqueues.cron.definition import Definition
from taskqueues.cron.host import Host, NoSuchCron, step, step_on
from taskqueues.cron.schedule import Absolute
from taskqueues.cron.slots import Origin, slots_between
from taskqueues.errors import TaskQueuesError
from taskqueues.parts import Outbox
from taskqueues.producer.destination import placing_in
from taskqueues.slices import Slice

_BACKFILL_LIMIT = 10_000

_CREATE = text("""
    INSERT INTO taskqueues.crons (name, schedule, timezone, signature, catch_up, overlap, jitter)
    VALUES (:name, :schedule, :timezone, :signature, :catch_up, :overlap, :jitter)
    ON CONFLICT DO NOTHING RETURNING 1
""")
_REMOVE = text("DELETE FROM taskqueues.crons WHERE name = :name RETURNING 1")


class Crons:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def start(
        self,
        name: str,
        schedule: str,
        signature: Signature,
        *,
        timezone: str = "UTC",
        dimensions: Mapping[str, Any] | None = None,
        slices: Sequence[Slice] | None = None,
        catch_up: str = "latest",
        overlap: str = "skip",
        jitter: Duration = 0,
    ) -> None:
        """Create a cron job, or change it. Starting it again keeps its timer and any pause."""
        definition = Definition.checked(
            self._outbox,
            signature,
            placing_in({"dimensions": dimensions, "slices": slices}),
            schedule=schedule,
            timezone=timezone,
            catch_up=catch_up,
            overlap=overlap,
            jitter=jitter,
        )
        values = {"name": _name(name), **vars(definition)}

        def work(connection: Connection) -> None:
            if connection.scalar(_CREATE, values):
                step_on(self._outbox, connection, name, Host.resume)
            else:
                step_on(self._outbox, connection, name, lambda host: host.redefine(definition))

        self._outbox.db.transact(work)

    def pause(self, name: str) -> None:
        """Start no more runs. One that has been enqueued goes on."""
        step(self._outbox, _name(name), Host.pause)

    def resume(self, name: str) -> None:
        """Go on from now, with no run for the time of the pause."""
        step(self._outbox, _name(name), Host.resume)

    def trigger(self, name: str) -> Any:
        """Run it now, even while paused, and return the run's `AsyncResult`.

        Unless its `overlap` is "allow", the run waits for one that has not ended.
        """
        [job_id] = step(
            self._outbox, _name(name), lambda host: host.owe([host.now], Origin.TRIGGER)
        )
        return self._outbox.app.AsyncResult(job_id)

    def backfill(self, name: str, start: datetime, end: datetime) -> int:
        """Run the slots from `start` to `end` that have not run, one after another. Count them."""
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
            return len(host.owe(slots, Origin.BACKFILL))

        return step(self._outbox, _name(name), fill)

    def remove(self, name: str) -> None:
        """Forget it and its record of slots. A run that has been enqueued goes on."""
        if not self._outbox.db.execute(_REMOVE, name=_name(name)):
            raise NoSuchCron(name)


def _name(given: object) -> str:
    return check_name(given, "the cron job's name")
