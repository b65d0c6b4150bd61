"""Celery's result backend, on the store's tables.

The methods with an underscore are those that Celery's `BaseBackend` leaves to its subclasses.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from celery import Celery, states
from celery.backends.base import BaseBackend
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import GroupResult, ResultSet, result_from_tuple

from taskqueues.celery_hooks.parts import parts_of
from taskqueues.db.engine import Database
from taskqueues.errors import DatabaseRefuses, DatabaseUnavailable
from taskqueues.messages.payload import Decoded
from taskqueues.messages.results import decode, encode
from taskqueues.producer.collect import sending
from taskqueues.store import results
from taskqueues.store.dependants import step_ids
from taskqueues.store.records import Result
from taskqueues.store.system import SYSTEM_QUEUE, SystemTask
from taskqueues.worker.run import current_run

# It waits for a chord's members, and sends the body as it completes.
JOIN_CHORD = SystemTask("taskqueues-join-chord")
FIRST_CHORD_CHECK = 0.2

_FIRST_POLL = 0.005


class ResultBackend(BaseBackend):  # type: ignore[misc]
    supports_autoexpire = True  # by pruning, so beat needs no clean-up task of Celery's

    def __init__(self, app: Celery, **options: Any) -> None:
        super().__init__(app, **{**options, "serializer": "json", "accept": ["json"]})

    @property
    def _db(self) -> Database:
        return parts_of(self.app).db

    def as_uri(self, include_password: bool = False) -> str:
        return "PostgreSQL (taskqueues)"

    def mark_as_failure(
        self,
        task_id: str,
        exc: BaseException,
        traceback: str | None = None,
        request: Any = None,
        store_result: bool = True,
        **options: Any,
    ) -> None:
        if (run := current_run()) and run.is_job(task_id):
            run.undo()
        super().mark_as_failure(task_id, exc, traceback, request, store_result, **options)

    def _fail_chain(
        self,
        chain: Any,
        exc: BaseException,
        traceback: str | None = None,
        store_result: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        # Celery's own passes over the members of groups, whose chords would then never end.
        with sending(self._db):
            for step_id in step_ids(chain):
                self.store_result(step_id, exc, state, traceback)

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: object) -> None:
        if request.ignore_result:  # the chord needs it all the same
            self.store_result(request.id, result, state, request=request)

    def apply_chord(self, header_result_args: Any, body: Any, **_: object) -> None:
        header = self.app.GroupResult(*header_result_args)
        args = header.id, [member.as_tuple() for member in header.results], body
        options = {"queue": SYSTEM_QUEUE, "add_to_parent": False, "ignore_result": True}
        with sending(self._db) as collector:
            join = self.app.send_task(JOIN_CHORD.name, args, countdown=FIRST_CHORD_CHECK, **options)
            collector.writes.chords[join.id] = sorted(set(_leaf_ids(header)))

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
    ) -> Decoded:
        """Poll quickly at first, and wait out a database restart."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pause = _FIRST_POLL
        while True:
            outage = None
            try:
                record: Decoded = self.get_task_meta(task_id)
                if record["status"] in states.READY_STATES:
                    return record
                if on_interval:
                    on_interval()
            except DatabaseRefuses:
                raise
            except DatabaseUnavailable as error:
                outage = error
            left = deadline - time.monotonic()
            if left <= 0:
                raise ResultTimeout("The operation timed out.") from outage
            time.sleep(min(pause, interval, left))
            pause = min(pause * 1.5, interval)

    def _store_result(
        self,
        task_id: str,
        result: object,
        state: str,
        traceback: str | None = None,
        request: Any = None,
        **_: object,
    ) -> None:
        stored = self._encode_record(self._get_result_meta(result, state, traceback, request))
        run = current_run()
        db, is_progress = self._db, state not in (*states.READY_STATES, states.RETRY)
        if run and run.claim and run.is_job(task_id):
            run.result = stored  # written when the job is settled
            if is_progress:
                # Progress is not worth a long job's life.
                with suppress(DatabaseUnavailable), run.stopwatch.paused():
                    results.store_progress(db, task_id, run.claim.token, stored)
        elif not (is_progress and results.store_progress(db, task_id, None, stored)):
            with sending(self._db) as collector:
                collector.writes.results[task_id] = stored

    def _get_task_meta_for(self, task_id: str) -> Any:
        return self.meta_from_decoded(self._read(task_id))

    def _forget(self, task_id: str) -> None:
        results.forget(self._db, [task_id])

    def _save_group(self, group_id: str, result: GroupResult) -> GroupResult:
        record = {"status": states.SUCCESS, "result": result.as_tuple()}
        with sending(self._db) as collector:
            collector.writes.results[f"group:{group_id}"] = self._encode_record(record)
        return result

    def _restore_group(self, group_id: str) -> Decoded | None:
        saved = self._read(f"group:{group_id}")["result"]
        return {"result": result_from_tuple(saved, self.app)} if saved else None

    def _delete_group(self, group_id: str) -> None:
        self._forget(f"group:{group_id}")

    def _encode_record(self, record: Decoded) -> Result:
        return encode(record, parts_of(self.app).settings.max_result_bytes)

    def _read(self, result_id: str) -> Decoded:
        return decode(result_id, results.read(self._db, result_id))


def _leaf_ids(result: Any) -> Iterator[str]:
    if isinstance(result, ResultSet):
        for member in result.results:
            yield from _leaf_ids(member)
    else:
        yield result.id
