"""The routes for producers, whose tokens were created with `--submit`."""

import asyncio
import json
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from taskqueues.api.filters import filter_of
from taskqueues.db.sql import Sql
from taskqueues.errors import DatabaseUnavailable, Forbidden
from taskqueues.gateway import answers, changes, sight, signatures
from taskqueues.gateway.bodies import (
    MAX_ANSWER_BYTES,
    MAX_LISTED,
    MAX_WAIT,
    CallBody,
    Cancel,
    EventBody,
    ResultIds,
)
from taskqueues.gateway.context import Context, json_response
from taskqueues.gateway.guard import ParsedRoute, TokenCache
from taskqueues.model.grants import Grant
from taskqueues.model.messages.canvases import tasks_in
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.parsing.durations import parse_when
from taskqueues.model.records import JobState
from taskqueues.model.tags import parse_tags
from taskqueues.model.text import check_name
from taskqueues.store.queries import remote, report, search
from taskqueues.store.queries.search import Position
from taskqueues.store.workflows import steps

_MIN_PAUSE_SECONDS = 0.02
# After each query, `EndWatcher` rests this many times as long as it took, up to a second.
_REST_FACTOR = 9


class EndWatcher:
    """Lets requests wait for jobs to end. It polls PostgreSQL with one query for all of them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[asyncio.Event, Collection[str]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def until_one_ends(self, ids: Collection[str], seconds: float) -> None:
        self._waiting[has_ended := asyncio.Event()] = ids
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(has_ended.wait(), seconds)
        finally:
            del self._waiting[has_ended]

    def end_all(self) -> None:
        for has_ended in self._waiting:
            has_ended.set()

    async def _poll(self) -> None:
        while self._waiting:
            began, wanted = time.monotonic(), set[str]().union(*self._waiting.values())
            with suppress(DatabaseUnavailable):
                ended = await self._context.run(None, remote.ended, self._context.db, wanted)
                for has_ended, ids in self._waiting.items():
                    if not ended.isdisjoint(ids):
                        has_ended.set()
            await asyncio.sleep(
                min(max(_MIN_PAUSE_SECONDS, (time.monotonic() - began) * _REST_FACTOR), 1)
            )


async def _producer(request: Request) -> Grant:
    grant: Grant = request.scope["grant"]
    if not grant.tasks:
        raise Forbidden("this route needs a token that was made with --submit")
    return grant


Producer = Annotated[Grant, Depends(_producer)]


def routes(context: Context, token_cache: TokenCache, end_watcher: EndWatcher) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["producers"], route_class=ParsedRoute)
    app, db = context.app, context.db

    async def answer(grant: Grant, work: Callable[[], object], status: int = 200) -> Response:
        return await context.run(grant, lambda: json_response(work(), status))

    async def after_waiting(request: Request, ids: Collection[str], seconds: float) -> Grant:
        """Return the token as it is by then, since it may have been changed or revoked."""
        if seconds:
            await end_watcher.until_one_ends(ids, seconds)
        return await token_cache.of(request.scope)

    @router.post("/jobs", status_code=201, response_model=answers.Sent)
    async def submit(call: CallBody, grant: Producer) -> Response:
        """Send a job or a canvas."""
        return await answer(grant, partial(signatures.submit, context, grant, call), 201)

    @router.get("/jobs", response_model=answers.Jobs)
    async def list_jobs(
        grant: Producer,
        state: JobState | None = None,
        task: str | None = None,
        error: str | None = None,
        since: str | None = None,
        until: str | None = None,
        tag: Annotated[list[str] | None, Query(description="As key=value.")] = None,
        limit: Annotated[int, Query(ge=0, le=MAX_LISTED)] = 50,
        after: Annotated[str | None, Query(description="The last page's `next`.")] = None,
    ) -> Response:
        """List the jobs that this token can see."""
        times = {k: parse_when(v, k) for k, v in {"since": since, "until": until}.items() if v}
        filters = {"state": state, "task": task, "tags": parse_tags(tag or ()), **times}

        def work() -> Decoded:
            filter_of(db, error=error)
            which = sight.narrowed(filter_of(db, **filters), grant)
            found = search.find(db, which, limit, None if after is None else Position.parse(after))
            shown = (sight.shown_job(x) for x in found if sight.sees(grant, x.task, x.tags))
            # `error` is matched here, since a match in SQL would reveal the traceback's text.
            jobs = [job for job in shown if error is None or error in (job["error"] or "")]
            is_full = found and len(found) == limit
            return {"jobs": jobs, "next": str(Position.of(found[-1])) if is_full else None}

        return await answer(grant, work)

    @router.get("/jobs/{job_id}", response_model=answers.JobWithResult)
    async def get_job(
        request: Request,
        job_id: str,
        grant: Producer,
        wait: Annotated[float, Query(ge=0, le=MAX_WAIT)] = 0,
    ) -> Response:
        """Return a job or a step, as soon as it has ended or `wait` has passed."""
        await context.run(grant, sight.check_visible, db, grant, job_id)
        grant = await after_waiting(request, [job_id], wait)
        return await answer(grant, partial(_checked, db, grant, job_id, partial(_view, context)))

    @router.get("/jobs/{job_id}/log", response_model=answers.Log)
    async def get_log(job_id: str, grant: Producer, attempt: int | None = None) -> Response:
        """Return an attempt's log so far, by default the latest attempt's."""

        def read(job_id: str) -> Decoded:
            return {"log": sight.shown_log(app.jobs.log(job_id, attempt))}

        await context.run(grant, sight.check_visible, db, grant, job_id)
        return await answer(grant, partial(_checked, db, grant, job_id, read))

    @router.post("/jobs/{job_id}/cancel", response_model=answers.Cancelled)
    async def cancel_job(job_id: str, grant: Producer, how: Cancel | None = None) -> Response:
        """Cancel a job. `cancelled` is false if it had already ended."""
        work = partial(changes.cancel_job, context, grant, job_id, how or Cancel())
        return await answer(grant, lambda: {"cancelled": work()})

    @router.post("/jobs/{job_id}/retry", response_model=answers.Retried)
    async def retry_job(job_id: str, grant: Producer) -> Response:
        """Run a job again that ended without success, unless an operator has cancelled it."""
        await context.run(grant, changes.retry_job, context, grant, job_id)
        return json_response({"id": job_id})

    @router.post("/events", response_model=answers.Emitted)
    async def emit(event: EventBody, grant: Producer) -> Response:
        """Send an event to one job, or emit it for all the jobs that this token can see."""
        return await answer(grant, lambda: {"emitted": changes.emit(context, grant, event)})

    @router.post("/results", response_model=answers.Results)
    async def get_results(request: Request, wanted: ResultIds, grant: Producer) -> Response:
        """Return Celery's records of some results. One that the token cannot see is PENDING.

        If they are large, some ids are left out of the answer. Ask for those again.
        """
        ids = [check_name(each, "an id") for each in wanted.ids]
        ours = await context.run(grant, sight.visible, db, grant, ids)
        grant = await after_waiting(request, ours, wanted.wait)
        return await answer(grant, partial(_results, context, grant, ids, ours))

    return router


def _checked(sql: Sql, grant: Grant, some_id: str, read: Callable[[str], Decoded]) -> Decoded:
    """Check access after the read, since a step may have got its job in the meantime."""
    found = read(some_id)
    sight.check_visible(sql, grant, some_id)
    return found


def _results(context: Context, grant: Grant, ids: list[str], ours: set[str]) -> Decoded:
    sizes, fitting, total = remote.result_sizes(context.db, ours), list[str](), 0
    for result_id in sorted(ours, key=sizes.__getitem__):
        if (total := total + sizes[result_id]) <= MAX_ANSWER_BYTES or not fitting:
            fitting.append(result_id)
    found = context.servers.read_results(fitting)
    seen = sight.visible(context.db, grant, fitting)
    shown = {each: [found[each].status, sight.shown_record(found[each])] for each in seen}
    left_out = ours.difference(fitting)
    return {each: shown.get(each, ["PENDING", None]) for each in ids if each not in left_out}


def _view(context: Context, job_id: str) -> Decoded:
    job = report.get(context.db, job_id)
    result = context.servers.read_results([job_id])[job_id]
    value: Any = json.loads(sight.shown_record(result) or "{}").get("result")
    is_progress = result.status not in ("PENDING", "RETRY", "SUCCESS", "FAILURE", "REVOKED")
    view: Decoded = sight.shown_job(job) if job else {"id": job_id, "error": None}
    if not job:
        view["state"] = steps.states(context.db, [job_id]).get(job_id, "pruned")
        if view["state"] == "pruned" and _is_a_group(context, job_id):
            view["state"] = "group"
        if result.status in ("FAILURE", "REVOKED"):
            view["error"] = f"{value['exc_type']}: {', '.join(map(str, value['exc_message']))}"
    # We read the result after the state, so the job may have succeeded in between. Do not return a
    # result together with a state that says it is still running.
    has_result = result.status == "SUCCESS" and view["state"] == JobState.SUCCEEDED
    return view | {
        "result": value if has_result else None,
        "progress": value if is_progress else None,
    }


def _is_a_group(context: Context, some_id: str) -> bool:
    workflow = steps.containing(context.db, some_id)
    return bool(workflow and all(x["id"] != some_id for x in tasks_in(json.loads(workflow.shape))))
