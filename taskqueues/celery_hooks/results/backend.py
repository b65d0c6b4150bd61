"""Celery's result backend, implemented on the store's tables.

While a job runs, its own result is only kept in memory, in its `Run` (`running/run.py`). It is
written when the job is *settled*: in the one commit that records the attempt's outcome.

The methods with an underscore are those that Celery's `BaseBackend` leaves to its subclasses.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from itertools import chain
from typing import Any

from celery import Celery, Signature, states
from celery.backends.base import BaseBackend
from celery.result import AsyncResult, GroupResult, ResultSet, result_from_tuple

from taskqueues.celery_hooks.results import chords
from taskqueues.celery_hooks.results.chords import leaves_of
from taskqueues.celery_hooks.results.waiting import ResultWaiter
from taskqueues.errors import DatabaseUnavailable
from taskqueues.model.messages.exceptions import DETAILS, describe, rebuild
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.messages.results import decode, encode
from taskqueues.model.records import Result
from taskqueues.model.remote import NEEDS_RESULT
from taskqueues.model.signatures import step_ids
from taskqueues.producer.collect import sending
from taskqueues.running.run import current_run
from taskqueues.servers.interface import Servers, servers_of

_read_ahead: ContextVar[dict[str, Result] | None] = ContextVar("taskqueues_results", default=None)


class ResultBackend(BaseBackend):  # type: ignore[misc]
    is_the_store = True
    supports_native_join = True
    supports_autoexpire = True  # we prune results, so Celery need not schedule its own clean-up

    def __init__(self, app: Celery, **options: Any) -> None:
        super().__init__(app, **{**options, "serializer": "json", "accept": ["json"]})

    @property
    def _servers(self) -> Servers:
        return servers_of(self.app)

    def as_uri(self, include_password: bool = False) -> str:
        return "PostgreSQL (taskqueues)"

    def prepare_exception(self, exc: BaseException, serializer: str | None = None) -> Any:
        if serializer == "pickle":  # for an error outside the task's body, which is not stored
            return super().prepare_exception(exc, serializer)
        # If the task's exception cannot be pickled, Celery gives a substitute with its traceback.
        raised = sys.exception()
        return describe(raised if raised and raised.__traceback__ is exc.__traceback__ else exc)

    def exception_to_python(self, exc: Any) -> Any:
        has_details = isinstance(exc, dict) and DETAILS in exc
        return rebuild(exc) if has_details else super().exception_to_python(exc)

    def mark_as_done(
        self,
        task_id: str,
        result: object,
        request: Any = None,
        store_result: bool = True,
        **more: Any,
    ) -> None:
        # The gateway needs a remote job's result for the next step, even under `ignore_result`.
        if getattr(request, NEEDS_RESULT, False):
            self.store_result(task_id, result, states.SUCCESS, request=request)
        else:
            super().mark_as_done(task_id, result, request, store_result, **more)

    def mark_as_failure(
        self,
        task_id: str,
        exc: BaseException,
        traceback: str | None = None,
        request: Any = None,
        store_result: bool = True,
        **options: Any,
    ) -> None:
        chain = getattr(request, "chain", None)
        if (run := current_run()) and run.is_job(task_id):
            run.undo()
            chain = run.chain or chain
        if chain and not hasattr(BaseBackend, "_fail_chain"):  # Celery calls it from 5.7 on
            state = options.get("state", states.FAILURE)
            self._fail_chain(chain, exc, traceback, state=state)
        super().mark_as_failure(task_id, exc, traceback, request, store_result, **options)

    def _fail_chain(
        self,
        chain: Any,
        exc: BaseException,
        traceback: str | None = None,
        store_result: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        # Celery's version skips the members of groups, whose chords would then never end.
        with sending(self._servers):
            for step_id in step_ids(chain):
                self.store_result(step_id, exc, state, traceback)

    def apply_chord(self, header_result_args: Any, body: Signature, **_: object) -> None:
        header = self.app.GroupResult(*header_result_args)
        with sending(self._servers) as collector:
            limit = collector.max_bytes or self._servers.settings.max_payload_bytes
            chord = chords.new_chord(header, body, limit)
            if chord.member_ids:
                collector.writes.chords.append(chord)
            else:  # the header holds only empty groups
                body.delay([])

    def add_to_chord(self, chord_id: str, result: AsyncResult | ResultSet) -> None:
        with sending(self._servers) as collector:
            collector.writes.joiners.append((chord_id, [leaf.id for leaf in leaves_of(result)]))

    def on_chord_part_return(self, request: Any, state: str, result: object, **_: object) -> None:
        """Celery calls this when a chord's member ends. Prepare to send the chord's body.

        The store counts the members as they are settled, and calls `run.start_body` for the last
        one.
        """
        run = current_run()
        if request.ignore_result or (run and run.is_job(request.id) and run.result is None):
            self.store_result(request.id, result, state, request=request)  # the chord needs it
        if run and run.is_job(request.id):
            parent = {"parent_id": request.id, "root_id": request.root_id}
            if self.app.conf.task_inherit_parent_priority:
                parent["priority"] = request.delivery_info.get("priority")
            # More than two classes define `send_task` if the user has subclassed the app, perhaps
            # to add a header such as a tenant's schema. The body is sent after `task_postrun`, when
            # that subclass has forgotten the value. So give the body the member's headers.
            if sum("send_task" in vars(each) for each in type(self.app).__mro__) > 2:
                parent["headers"] = request.headers
            # Send the body in a copy of this context, so that a tracing library sees the member's
            # span.
            context = copy_context()
            run.start_body = lambda chord: context.run(chords.start_body, self.app, parent, chord)

    def wait_for_pending(
        self,
        result: AsyncResult,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Decoded], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Callable[..., object] | None = None,
        propagate: bool = True,
        **_: object,
    ) -> object:
        record = self.wait_for(result.id, timeout, interval, True, on_interval, on_message)
        result._maybe_set_cache(record)
        return result.maybe_throw(propagate=propagate, callback=callback)

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
        on_message: Callable[[Decoded], object] | None = None,
    ) -> Decoded:
        [(_, record)] = self.get_many([task_id], timeout, interval, no_ack, on_message, on_interval)
        if on_interval and record["status"] in states.PROPAGATE_STATES:
            # `get` checks the earlier steps in `on_interval`, and raises their error. Call it even
            # if the result was ready before the first interval.
            on_interval()
        return record

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Decoded], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        **_: object,
    ) -> Iterator[tuple[str, Decoded]]:
        """Yield each result as it becomes ready. `on_message` also gets the states before that."""
        self._ensure_not_eager()
        wait = ResultWaiter(self._servers, set(task_ids), interval or 0.5, on_interval)
        seen = wait.poll_at_most(max_iterations) if max_iterations else wait.until_ready(timeout)
        for result_id, result in seen:
            record = self.meta_from_decoded(decode(result_id, result))
            if on_message and record["status"] != states.PENDING:
                on_message(record)
            if record["status"] in states.READY_STATES:
                yield result_id, record

    def iter_native(self, result: ResultSet, **options: Any) -> Iterator[tuple[str, object]]:
        """Replaces Celery's version, which waits for a nested group without a time-out."""
        leaves = {leaf.id: leaf for leaf in leaves_of(result)}
        direct = {member.id for member in result.results if not isinstance(member, ResultSet)}
        known = [(leaf.id, leaf._cache) for leaf in leaves.values() if leaf._cache]
        unknown = [leaf.id for leaf in leaves.values() if not leaf._cache]
        for result_id, record in chain(known, self.get_many(unknown, **options)):
            if leaves[result_id]._cache is None:
                leaves[result_id]._maybe_set_cache(record)
            if result_id in direct:
                yield result_id, record
        for member in result.results:
            if isinstance(member, ResultSet):
                yield member.id, member.results

    @contextmanager
    def reading_ahead(self, result_ids: list[str]) -> Iterator[None]:
        """Fetch these results with one statement, and serve reads in the block from that copy."""
        ahead = _read_ahead.get() or {}
        missing = [result_id for result_id in result_ids if result_id not in ahead]
        previous = _read_ahead.set(ahead | (self._servers.read_results(missing) if missing else {}))
        try:
            yield
        finally:
            _read_ahead.reset(previous)

    def _store_result(
        self,
        task_id: str,
        result: object,
        state: str,
        traceback: str | None = None,
        request: Any = None,
        **_: object,
    ) -> None:
        if self.app.conf.task_always_eager and not self._servers.database_url:
            return  # there is nowhere to store it, as in tests on SQLite; Celery drops it too
        stored = self._encode_record(self._get_result_meta(result, state, traceback, request))
        run = current_run()
        is_progress = state not in (*states.READY_STATES, states.RETRY)
        if run and run.claim and run.is_job(task_id):
            run.result = stored  # written when the job is settled
            if is_progress:
                # During an outage, drop the progress update instead of failing or blocking the job.
                with suppress(DatabaseUnavailable), run.slot.calling_servers():
                    self._servers.save_progress(task_id, run.claim.token, stored)
        elif not (is_progress and self._servers.save_progress(task_id, None, stored)):
            with sending(self._servers) as collector:
                collector.writes.results[task_id] = stored

    def _get_task_meta_for(self, task_id: str) -> Any:
        return self.meta_from_decoded(self._read(task_id))

    def _forget(self, task_id: str) -> None:
        self._servers.forget_result(task_id)

    def _save_group(self, group_id: str, result: GroupResult) -> GroupResult:
        record = {"status": states.SUCCESS, "result": result.as_tuple()}
        with sending(self._servers) as collector:
            collector.writes.results[f"group:{group_id}"] = self._encode_record(record)
        return result

    def _restore_group(self, group_id: str) -> Decoded | None:
        saved = self._read(f"group:{group_id}")["result"]
        return {"result": result_from_tuple(saved, self.app)} if saved else None

    def _delete_group(self, group_id: str) -> None:
        self._forget(f"group:{group_id}")

    def _encode_record(self, record: Decoded) -> Result:
        return encode(record, self._servers.settings.max_result_bytes)

    def _read(self, result_id: str) -> Decoded:
        ahead = (_read_ahead.get() or {}).get(result_id)
        return decode(result_id, ahead or self._servers.read_results([result_id])[result_id])
