"""What a token may send. Every task that it sends passes `check_task`, wherever that stands.

That is so for a job, a step, a callback, a call, a deferred job and a remote job's child. A token
is allowed nothing that it has not been granted. Each refusal names the flag that would grant it.
"""

from collections.abc import Mapping

from celery import Celery, Signature, Task

from taskqueues.errors import Forbidden
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import needs_of, slices_of
from taskqueues.model.attempts import Claim
from taskqueues.model.grants import SENDER_TAG, Grant
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import NO_QUEUE_YET, Route
from taskqueues.model.resources import check_amounts
from taskqueues.model.slices import check_slices
from taskqueues.model.tags import check_tags
from taskqueues.model.text import check_name, show
from taskqueues.producer.destination import take_route
from taskqueues.producer.task_rules import rules_of
from taskqueues.store.system import is_reserved

# The options that a token may give, and why that is safe. `bodies.CallBody` refuses all others, and
# a test fails until each new option of `enqueue` is listed here or among the test's refused ones.
OPTIONS = {
    **dict.fromkeys(("dimensions", "extra_dimensions", "slices"), "--pool, and --max-queues"),
    "resources": "--any-resources",
    "priority": "--priority",
    "tags": "--may-tag",
    **dict.fromkeys(("time_limit", "soft_time_limit"), "--time-limit, or it can only shorten"),
    "deadline": "it can only shorten",
    **dict.fromkeys(("key", "idempotency_key", "on_key", "max_delay"), "keys are its tags'"),
    **dict.fromkeys(("countdown", "eta", "expires", "ignore_result"), "it affects only that job"),
    **dict.fromkeys(("link", "link_error"), "each is checked as a task"),
}


def check_may_send(grant: Grant, task: str) -> None:
    if is_reserved(check_name(task, "task")):
        raise Forbidden(f"this token may not send the task {show(task)}, and no token may")
    if not grant.names(task):
        raise Forbidden(f"this token may not send the task {show(task)}; that needs --submit")


def granted_tags(grant: Grant, scope: dict[str, str], tags: Mapping[str, object]) -> dict[str, str]:
    """Return the tags for a job: those of `scope`, and those that the client has asked for."""
    given = check_tags(tags)
    for key, value in given.items():
        if value != scope.get(key, value if key in grant.may_tag else None):
            remedy = "" if key in (*scope, SENDER_TAG) else f"; that needs --may-tag {key}"
            raise Forbidden(f"this token may not set the tag {key!r} to {show(value)}{remedy}")
    return given | scope


def check_task(app: Celery, grant: Grant, made: Signature, options: Decoded) -> list[Needs]:
    """Raise unless the token may send this task with these options. Return where it would go."""
    check_may_send(grant, name := made.task)
    task = app.tasks.get(name)
    _check_priority(app, grant, made, options.get("priority"))
    _check_times(app, grant, task, options)
    own = _needs_along(take_route(app, name, {"kwargs": {}}, None))
    asked = _needs_along(take_route(app, name, {**options, "kwargs": {}}, None))
    least = check_amounts(getattr(task, "resources", None) or {})
    if not grant.any_resources and any(
        needs.resources.get(resource, 0) < amount
        for resource, amount in least.items()
        for needs in asked or [Needs({})]
    ):
        raise Forbidden(
            f"this token may not ask for less than the resources of {name!r}; "
            "that needs --any-resources"
        )
    for needs in asked:
        _check_place(grant, _is_pinned(task), needs, own)
    return asked


def check_new_arguments(grant: Grant, claim: Claim) -> None:
    """Raise unless the token may retry this job with other arguments, which is like sending it."""
    check_may_send(grant, claim.task)
    grant.scope_within(claim.tags)
    for pool, _ in map(_place_of, _needs_along(claim.route)):
        if claim.slice is not None and pool not in (*grant.pools, *grant.send_pools):
            raise Forbidden("this job has a slice in another pool; new arguments need --pool")


def _needs_along(route: Route | None) -> list[Needs]:
    if route is None:
        return []
    if route.queue == NO_QUEUE_YET:
        return [each.needs for each in slices_of(route.plan)]
    return [needs_of(route.plan, None)]


def _is_pinned(task: Task | None) -> bool:
    """Say whether the task names a pool or a bot itself, and is not merely in the default pool."""
    slices = getattr(task, "slices", None)
    declared = [x.dimensions for x in check_slices(slices)] if slices else []
    declared.append(getattr(task, "dimensions", None) or {})
    return any(key.strip() in ("pool", "id") for each in declared for key in each)


def _check_place(grant: Grant, is_pinned: bool, needs: Needs, own: list[Needs]) -> None:
    pool, bots = _place_of(needs)
    if (pool, bots) in map(_place_of, own) or pool in grant.send_pools:
        return
    allowed = {its_pool for its_pool, its_bots in map(_place_of, own) if not its_bots}
    if not (is_pinned or grant.send_pools):
        allowed |= {"default", *grant.pools}
    # One of the token's own bots can only be in one of the token's pools.
    if pool not in allowed and (pool or not {*allowed, *grant.send_pools} >= {*grant.pools}):
        where = f"the pool {show(pool)}" if pool else "a bot without naming its pool"
        raise Forbidden(f"this token may not send this task to {where}; that needs --pool")
    for bot in (each for each in bots if not grant.owns(each)):
        raise Forbidden(
            f"this token may not name the bot {show(bot)}; name its pool too, which needs --pool"
        )


def _place_of(needs: Needs) -> tuple[str | None, list[str]]:
    [pool] = needs.dimensions.get("pool") or [""]
    return pool or None, [bot for ids in needs.dimensions.get("id", ()) for bot in ids.split("|")]


def _check_priority(app: Celery, grant: Grant, made: Signature, asked: int | None) -> None:
    if asked is None:
        return
    task = app.tasks.get(name := made.task)
    try:
        route = app.amqp.router.lookup_route(name, made.args, made.kwargs, {}, task) or {}
    except Exception:  # noqa: BLE001 - a user's router, which may need the result of a step before
        route = {}
    found = (getattr(task, "priority", None), route.get("priority"))
    own = next((each for each in found if each is not None), app.conf.task_default_priority or 0)
    if asked < min(own, own if grant.priority is None else grant.priority):
        raise Forbidden(
            f"this token may not make {name!r} more urgent than its priority {own}; "
            f"that needs --priority {asked}"
        )


def _check_times(app: Celery, grant: Grant, task: Task | None, options: Decoded) -> None:
    def own_limit(name: str) -> float | None:
        return getattr(task, name, None) or app.conf[f"task_{name}"] or None

    for name in options.keys() & {"time_limit", "soft_time_limit"}:
        # A task with no limit here may have its worker's, which the job's own would override.
        most = own_limit(name) or own_limit("time_limit")
        if not 0 < options[name] <= (most or grant.time_limit or 0):
            remedy = "" if most else "; for a task that has none, that needs --time-limit"
            raise Forbidden(f"{name} can only shorten the limit of a single task{remedy}")
    asked, own = options.get("deadline"), task and rules_of(task).deadline
    if own and asked is not None and (isinstance(asked, str) or asked > own):
        raise Forbidden("deadline can only shorten the task's own, and must be in seconds")
