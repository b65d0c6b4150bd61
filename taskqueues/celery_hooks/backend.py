"""Celery's result backend, on the outbox's own tables."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery, states
from celery.backends.base import BaseBackend
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import result_from_tuple

from taskqueues.celery_hooks.canvas import step_ids
from taskqueues.celery_hooks.chords import start_chord
from taskqueues.errors import DatabaseUnavailable
from taskqueues.parts import Outbox, outbox_of
from taskqueues.producer.collect import sending
from taskqueues.store import results
from taskqueues.worker.run import current_run

_FIRST_POLL = 0.005


class ResultBackend(BaseBackend):  # type: ignore[misc]
    supports_autoexpire = True  # by pruning, so beat needs no clean-up task of Celery's

    def __init__(self, app: Celery, **options: Any) -> None:
        super().__init__(app, **{**options, "serializer": "json", "accept": ["json"]})

    @property
    def _outbox(self) -> Outbox:
        return outbox_of(self.app)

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
        with sending(self._outbox):
            for step_id in step_ids(chain):
                self.store_result(step_id, exc, state, traceback)

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: object) -> None:
        if request.ignore_result:  # the chord needs it all the same
            self.store_result(request.id, result, state, request=request)

    def apply_chord(self, header_result_args: Any, body: Any, **_: object) -> None:
        start_chord(self._outbox, self.app.GroupResult(*header_result_args), body)

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """Poll quickly at first, and wait out a database restart."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        pause = _FIRST_POLL
        while True:
            outage = None
            try:
                record: dict[str, Any] = self.get_task_meta(task_id)
                if record["status"] in states.READY_STATES:
                    return record
                if on_interval:
                    on_interval()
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
        stored = results.encode(self._get_result_meta(result, state, traceback, request))
        run = current_run()
        db, is_progress = self._outbox.db, state not in (*states.READY_STATES, states.RETRY)
        if run and run.claim and run.is_job(task_id):
            run.stored = stored  # written when the job is settled
            if is_progress:
                with suppress(DatabaseUnavailable):  # progress is not worth a long job's life
                    results.store_progress(db, task_id, run.claim.token, stored)
        elif not (is_progress and results.store_progress(db, task_id, None, stored)):
            with sending(self._outbox) as batch:
                batch.records[task_id] = stored

    def _get_task_meta_for(self, task_id: str) -> Any:
        record = results.read(self._outbox.db, task_id)
        return self.meta_from_decoded(record)

    def _forget(self, task_id: str) -> None:
        self._outbox.db.transact(lambda connection: results.forget(connection, [task_id]))

    def _save_group(self, group_id: str, result: Any) -> Any:
        record = {"status": states.SUCCESS, "result": result.as_tuple()}
        with sending(self._outbox) as batch:
            batch.records[f"group:{group_id}"] = results.encode(record)
        return result

    def _restore_group(self, group_id: str) -> dict[str, Any] | None:
        saved = results.read(self._outbox.db, f"group:{group_id}")["result"]
        return {"result": result_from_tuple(saved, self.app)} if saved else None

    def _delete_group(self, group_id: str) -> None:
        self._forget(f"group:{group_id}")
