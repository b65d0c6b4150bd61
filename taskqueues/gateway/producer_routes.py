"""The routes for producers, whose tokens were created with `--submit`."""

import asyncio
import json
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from taskqueues.api.jobs import not_found
from taskqueues.errors import DatabaseUnavailable, Forbidden
from taskqueues.gateway import signatures
from taskqueues.gateway.bodies import MAX_LISTED, MAX_WAIT, CallBody, Cancel, EventBody, ResultIds
from taskqueues.gateway.context import Context, json_response
from taskqueues.gateway.guard import TokenCache
from taskqueues.model.batching import SHARED_LOG
from taskqueues.model.grants import Grant, with_scope
from taskqueues.model.messages.canvases import tasks_in
from taskqueues.model.messages.payload import Decoded, to_json
from taskqueues.model.parsing.durations import parse_when
from taskqueues.model.records import JobState, Result
from taskqueues.model.tags import parse_tags
from taskqueues.model.text import check_name
from taskqueues.store.functions import events
from taskqueues.store.queries import remote, report
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.families import relatives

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
                ended = await self._context.run(remote.ended, self._context.db, wanted)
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
    router, app, db = APIRouter(prefix="/v1", tags=["producers"]), context.app, context.db

    def check_visible(grant: Grant, job_id: str, *, with_workflow: bool = False) -> None:
        """Report a job outside the token's scope as not found, to hide that it exists."""
        if not remote.visible(db, [check_name(job_id, "the job id")], grant.scope):
            raise not_found(job_id)
        if with_workflow and remote.any_foreign(db, relatives(db, [job_id]), grant.scope):
            raise Forbidden("this job's workflow has jobs that this token cannot see")

    async def wait_for_one(request: Request, ids: Collection[str], seconds: float) -> None:
        if seconds:
            await end_watcher.until_one_ends(ids, seconds)
            await token_cache.of(request.headers)  # the token may have been revoked meanwhile

    @router.post("/jobs", status_code=201)
    async def submit(call: CallBody, grant: Producer) -> Response:
        """Send a job or a canvas."""
        return json_response(
            await context.run(signatures.submit, context, grant, grant.scope, call), 201
        )

    @router.get("/jobs")
    async def list_jobs(
        grant: Producer,
        state: JobState | None = None,
        task: str | None = None,
        error: str | None = None,
        since: str | None = None,
        until: str | None = None,
        tag: Annotated[list[str] | None, Query(description="As key=value.")] = None,
        limit: Annotated[int, Query(ge=0, le=MAX_LISTED)] = 50,
    ) -> Response:
        """List the jobs that this token can see."""
        times = {k: parse_when(v, k) for k, v in {"since": since, "until": until}.items() if v}
        tags = with_scope(grant.scope, parse_tags(tag or ()))
        find = partial(
            app.jobs.list,
            limit,
            after=None,
            state=state,
            task=task,
            error=error,
            tags=tags,
            **times,
        )
        return json_response({"jobs": [asdict(job) for job in await context.run(find)]})

    @router.get("/jobs/{job_id}")
    async def get_job(
        request: Request,
        job_id: str,
        grant: Producer,
        wait: Annotated[float, Query(ge=0, le=MAX_WAIT)] = 0,
    ) -> Response:
        """Return a job or a step, as soon as it has ended or `wait` has passed."""
        await context.run(check_visible, grant, job_id)
        await wait_for_one(request, [job_id], wait)
        return json_response(await context.run(_view, context, job_id))

    @router.get("/jobs/{job_id}/log")
    async def get_log(job_id: str, grant: Producer, attempt: int | None = None) -> Response:
        """Return an attempt's log so far, by default the latest attempt's."""
        await context.run(check_visible, grant, job_id)
        log = await context.run(app.jobs.log, job_id, attempt)
        return json_response({"log": SHARED_LOG if log.startswith(SHARED_LOG) else log})

    @router.post("/jobs/{job_id}/cancel")
    async def cancel(job_id: str, grant: Producer, how: Cancel | None = None) -> Response:
        """Cancel a job. `cancelled` is false if it had already ended."""
        flags = (how or Cancel()).model_dump()
        await context.run(partial(check_visible, grant, job_id, with_workflow=flags["workflow"]))
        return json_response(
            {"cancelled": await context.run(partial(app.jobs.cancel, job_id, **flags))}
        )

    @router.post("/jobs/{job_id}/retry")
    async def retry(job_id: str, grant: Producer) -> Response:
        """Run a job again that ended without success."""
        await context.run(partial(check_visible, grant, job_id, with_workflow=True))
        await context.run(app.jobs.retry, job_id)
        return json_response({"id": job_id})

    @router.post("/events")
    async def emit(event: EventBody, grant: Producer) -> Response:
        """Send an event to one job, or emit it for all the jobs that this token can see."""
        name, settings = check_name(event.name, "the name of the event"), context.settings
        value = to_json(event.value, "the value", settings.max_payload_bytes)
        if event.to:
            await context.run(check_visible, grant, event.to)
        work = partial(
            events.emit, settings=settings, name=name, value=value, to=event.to, tags=grant.scope
        )
        return json_response({"emitted": await context.run(db.transact, work)})

    @router.post("/results")
    async def results(request: Request, wanted: ResultIds, grant: Producer) -> Response:
        """Return Celery's records of some results. One that the token cannot see is PENDING."""
        ids = [check_name(each, "an id") for each in wanted.ids]
        ours = await context.run(remote.visible, db, ids, grant.scope)
        await wait_for_one(request, ours, wanted.wait)
        found = await context.run(context.servers.read_results, ours)
        return json_response({each: found.get(each, Result("PENDING"))[:2] for each in ids})

    return router


def _view(context: Context, job_id: str) -> Decoded:
    job = report.get(context.db, job_id)
    result = context.servers.read_results([job_id])[job_id]
    value: Any = json.loads(result.record or "{}").get("result")
    is_progress = result.status not in ("PENDING", "RETRY", "SUCCESS", "FAILURE", "REVOKED")
    view: Decoded = asdict(job) if job else {"id": job_id, "error": None}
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
