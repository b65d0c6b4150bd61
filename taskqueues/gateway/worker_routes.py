"""The routes for remote workers, whose tokens were created with `--work`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from taskqueues.errors import AttemptGone, Forbidden, TaskQueuesError
from taskqueues.gateway import answers, attempts, outcomes, renewals, signatures
from taskqueues.gateway.attempts import GONE, RemoteAttempt
from taskqueues.gateway.bodies import (
    BotName,
    CallBody,
    Claims,
    EndBody,
    EndsBody,
    LogText,
    PartBody,
    Renewal,
    RenewalsBody,
    Trouble,
)
from taskqueues.gateway.claims import ClaimHandler
from taskqueues.gateway.context import Context, json_response, log_change
from taskqueues.gateway.guard import ParsedRoute
from taskqueues.gateway.quotas import OverQuota
from taskqueues.gateway.refusals import status_and_reason
from taskqueues.gateway.remote_bot import id_of
from taskqueues.gateway.waiting import MessageDispatcher
from taskqueues.model.attempts import Lease
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.saved import Kind
from taskqueues.store import presence


async def _worker(request: Request) -> Grant:
    grant: Grant = request.scope["grant"]
    if not grant.pools:
        raise Forbidden("this route needs a token that was made with --work")
    return grant


Worker = Annotated[Grant, Depends(_worker)]


def routes(context: Context, claims: ClaimHandler, dispatcher: MessageDispatcher) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["workers"], route_class=ParsedRoute)

    async def with_attempt(
        grant: Grant, name: str, work: Callable[[RemoteAttempt], object]
    ) -> Response:
        return await context.run(
            grant, lambda: json_response(work(attempts.find(context, grant, name)) or {})
        )

    async def leases_of(grant: Grant, waits: dict[str, float], draining: bool) -> dict[str, Lease]:
        work = partial(renewals.renew, context, grant, waits, draining=draining)
        return await context.run_renewal(grant, work)

    def end_one(grant: Grant, body: EndBody, found: RemoteAttempt) -> None:
        # The worker is giving the job up. End its open claim requests first, or one of them could
        # receive the same job again.
        if body.outcome in ("handed_back", "interrupted"):
            dispatcher.dismiss([found.record.worker])
        try:
            outcomes.end(context, grant, found, body)
        finally:  # the job's resources are free now, so the bot may be able to take more
            for waiter in dispatcher.waiters_of([found.record.worker]):
                if waiter.may_gain_capacity:
                    waiter.wake()

    @router.post("/claims", response_model=answers.Attempts)
    async def claim(request: Request, body: Claims, grant: Worker) -> Response:
        """Report a bot, and take jobs for it. The list is empty if `wait` passes."""
        return json_response({"attempts": await claims.claim(request, grant, body)})

    @router.post("/leave", response_model=answers.Done)
    async def leave(body: BotName, grant: Worker) -> Response:
        """Forget a bot at once, rather than when it has been silent for long."""
        dispatcher.dismiss([bot_id := id_of(grant, body.bot)])
        await context.run(grant, context.app.matcher.cleanup_after_bot, bot_id)
        log_change(grant, f"removed the bot {bot_id}")
        return json_response({})

    @router.post("/trouble", response_model=answers.Done)
    async def report_trouble(body: Trouble, grant: Worker) -> Response:
        """Have `status` and `explain` say for 15 seconds why a bot is stuck."""

        def work() -> None:
            # A bot need not be registered to report, so count the reports.
            bot_id = id_of(grant, body.bot)
            others = presence.count_other_stuck(context.db, grant.bot_id(""), bot_id)
            if body.trouble and others >= grant.max_bots:
                raise OverQuota(f"this token may report on {grant.max_bots:,} bots")
            presence.report_trouble(context.db, bot_id, body.trouble)

        await context.run(grant, work)
        return json_response({})

    @router.post("/renewals", response_model=answers.Renewals)
    async def renew_all(body: RenewalsBody, grant: Worker) -> Response:
        """Renew the leases of all of a worker's attempts."""
        waits = {name: body.waited.get(name, 0) for name in body.attempts}
        leases = await leases_of(grant, waits, body.draining)
        kinds = {"cancelled": Lease.CANCELLED, "terminated": Lease.TERMINATED, "gone": None}
        return json_response(
            {k: [x for x in body.attempts if leases.get(x) is lease] for k, lease in kinds.items()}
        )

    @router.post("/attempts/{attempt}/renew", response_model=answers.Renewed)
    async def renew(attempt: str, grant: Worker, body: Renewal | None = None) -> Response:
        """Renew one lease, and store what is given."""
        body = body or Renewal()
        waits = {attempt: math.inf if body.may_have_waited else 0}
        if (lease := (await leases_of(grant, waits, body.draining)).get(attempt)) is None:
            raise AttemptGone(GONE)
        if body.model_fields_set - {"draining"}:
            await with_attempt(
                grant, attempt, partial(attempts.store_report, context, grant, body=body)
            )
        stopping = None if lease is Lease.HELD else "cancelled"
        return json_response({"stopping": stopping, "terminate": lease is Lease.TERMINATED})

    @router.post("/attempts/{attempt}/end", response_model=answers.Done)
    async def end(attempt: str, grant: Worker, body: EndBody) -> Response:
        """Commit the attempt's outcome. It is safe to repeat."""
        return await with_attempt(grant, attempt, partial(end_one, grant, body))

    @router.post("/ends", response_model=answers.Ends)
    async def end_all(body: EndsBody, grant: Worker) -> Response:
        """Commit several attempts' outcomes, each by itself. It is safe to repeat."""
        ends = list[Decoded]()
        for each in body.ends:
            try:
                await with_attempt(grant, each.attempt, partial(end_one, grant, each))
                ends.append({"status": 200, "error": None})
            except TaskQueuesError as error:
                ends.append(dict(zip(("status", "error"), status_and_reason(error), strict=True)))
        return json_response({"ends": ends})

    @router.post("/attempts/{attempt}/log", response_model=answers.Done)
    async def add_to_log(attempt: str, grant: Worker, body: LogText) -> Response:
        """Add to the log at a given place. It is safe to repeat, and works after the end too."""
        return await with_attempt(
            grant, attempt, partial(attempts.append_log, context, **body.model_dump())
        )

    @router.post("/attempts/{attempt}/jobs", response_model=answers.Sent)
    async def submit_child(attempt: str, grant: Worker, call: CallBody) -> Response:
        """Send a job or a canvas from a running job, whose tags it gets."""
        return await with_attempt(
            grant, attempt, lambda its: signatures.submit(context, grant, call, its.claim(context))
        )

    @router.get("/attempts/{attempt}/parts", response_model=answers.Parts)
    async def get_parts(attempt: str, grant: Worker, failed_steps: bool = False) -> Response:
        """Return what the job's function has saved. Give `failed_steps` if you can read those."""

        def work(found: RemoteAttempt) -> Decoded:
            parts = attempts.saved_parts(context, found)
            # A client that expects none would take such a step for one that has returned None.
            if not failed_steps and any(x.kind == Kind.STEP and x.value is None for x in parts):
                raise TaskQueuesError(
                    "a step of this job has failed, which this worker cannot read; upgrade it"
                )
            return {"parts": [each._asdict() for each in parts]}

        return await with_attempt(grant, attempt, work)

    @router.post("/attempts/{attempt}/parts", response_model=answers.Part)
    async def do_part(attempt: str, grant: Worker, body: PartBody) -> Response:
        """Save a step, or begin another part. If a wait has no `ended_at`, end as suspended."""
        return await with_attempt(
            grant, attempt, lambda found: attempts.do_part(context, grant, found, body)._asdict()
        )

    return router
