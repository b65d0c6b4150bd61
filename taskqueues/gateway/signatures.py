"""Builds Celery signatures from a client's JSON, and checks them against the client's token."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from celery import Signature, chain, chord, group
from celery.result import AsyncResult, GroupResult

from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import MAX_COPIED_BYTES, MAX_TASKS_IN_A_CALL, CallBody
from taskqueues.gateway.context import Context, log_change
from taskqueues.gateway.rights import check_may_send, check_task, granted_tags
from taskqueues.gateway.sight import check_may_change
from taskqueues.matching.identity import Needs
from taskqueues.model.attempts import Claim
from taskqueues.model.grants import Grant
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.slices import Slice
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.options import take_times
from taskqueues.producer.send import converting_celery_errors, producer_of, send_signature
from taskqueues.store.queries import behind

_MOST_PARENTS = 50
_NESTED = {"chain", "group", "chord", "body", "link", "link_error"}
_KINDS = ("task", "chain", "group", "chord")
_NOT_OPTIONS = {*_KINDS, "body", "args", "kwargs", "immutable", "link", "link_error", "tags"}


def as_python(value: object) -> object:
    """Decode kombu's JSON markers for dates, UUIDs and similar types into Python objects."""
    return from_json(to_json(value, "the value"))


def submit(context: Context, grant: Grant, call: CallBody, parent: Claim | None = None) -> Decoded:
    """Enqueue a job or a canvas. In the response, `results` is Celery's `as_tuple()` of its ids."""
    with collecting(collector := Collector(context.db.url, transactional=True)):
        result = send_signature(Builder(context, grant, parent).build(call), {})
    # Another token with the same tags may have sent the job that this call would change.
    for job in collector.writes.jobs if call.on_key not in (None, "keep") and not parent else ():
        if waiting := behind.waiting_with_key(context.db, job.key_digest):
            check_may_change(context.db, grant, waiting)
    result.id = context.servers.enqueue(collector.writes).get(result.id, result.id)
    log_change(grant, f"sent {result.id} ({call.task or 'a canvas'})")
    members = [member.id for member in getattr(result, "results", ())]
    return {
        "id": result.id,
        "members": members,
        "results": _as_tuple(result, _MOST_PARENTS),
        "is_visible": not parent or grant.scope.items() <= grant.scope_within(parent.tags).items(),
    }


def _as_tuple(result: AsyncResult | GroupResult, parents: int) -> object:
    """Do as Celery's `as_tuple` does, but leave out a long chain's early steps."""
    parent = _as_tuple(result.parent, parents - 1) if result.parent and parents else None
    members = getattr(result, "results", None)
    return (result.id, parent), members and [_as_tuple(member, 0) for member in members]


class Builder:
    """Builds the signature for one request, and refuses whatever the token may not send."""

    def __init__(self, context: Context, grant: Grant, parent: Claim | None) -> None:
        """`parent` is the running job for which a remote worker is sending, if there is one."""
        self._context, self._app, self._grant, self._parent = context, context.app, grant, parent
        # The tags that all the jobs must have.
        self._scope = grant.scope_within(parent.tags) if parent else grant.scope
        self._tasks = 0

    def build(self, call: CallBody) -> Signature:
        _check_copies(call)
        made, quotas = self._build(call, {}), self._context.quotas
        queues = {needs.name for needs in self._check(made, None)}
        quotas.add_jobs(self._grant, self._grant.tags if self._parent else self._scope, self._tasks)
        quotas.use_queues(self._grant, queues)
        return made

    def _check(self, made: Signature, priority: int | None) -> Iterator[Needs]:
        """Check each task with all that it has inherited from its canvases, and yield its needs."""
        options = made.options
        priority = min(
            (x for x in (priority, options.get("priority")) if x is not None), default=None
        )
        for callback in (*options.get("link", ()), *options.get("link_error", ())):
            yield from self._check(callback, None)
        if not made.subtask_type:
            yield from check_task(self._app, self._grant, made, options | {"priority": priority})
            return
        steps = [made.tasks] if isinstance(made.tasks, Signature) else list(made.tasks)
        for step in [*steps, made.body] if made.subtask_type == "chord" else steps:
            yield from self._check(step, priority)

    def _build(self, call: CallBody, outer_tags: Mapping[str, object]) -> Signature:
        """Build a task or a canvas, with its callbacks.

        We set the tags on every task explicitly, so that no task inherits tags from elsewhere.
        """
        kinds = [kind for kind in _KINDS if getattr(call, kind) is not None]
        if len(kinds) != 1 or (call.body is None) != (call.chord is None):
            raise TaskQueuesError("give one of task, chain, group, and chord with its body")
        tags = granted_tags(self._grant, self._scope, {**outer_tags, **call.tags})
        made = self._task(call, tags) if call.task else self._canvas(call, tags)
        made.set(**self._options(call))
        for callback in call.link:
            made.link(self._build(callback, tags))
        for errback in call.link_error:
            made.link_error(self._as_a_job(self._build(errback, tags)))
        return made

    def _as_a_job(self, errback: Signature) -> Signature:
        """Wrap a single errback in a group, so that it runs as a job of its own.

        Celery would call a single errback directly, in whichever process fails the job. It sends a
        group as messages instead. The errback then gets the failed job's id as its first argument,
        so check now that it accepts that.
        """
        if (task := self._app.tasks.get(errback.task)) and not errback.subtask_type:
            args = errback.args if errback.immutable else ("the id", *errback.args)
            with converting_celery_errors(errback.task):
                producer_of(self._app).messages.check_arguments(task, args, errback.kwargs)
        return errback if errback.subtask_type else group([errback], app=self._app)

    def _task(self, call: CallBody, tags: dict[str, str]) -> Signature:
        check_may_send(self._grant, call.task or "")
        self._tasks += 1
        if self._tasks > MAX_TASKS_IN_A_CALL:
            raise TaskQueuesError(f"a call may have {MAX_TASKS_IN_A_CALL:,} tasks")
        args, kwargs = as_python(call.args), as_python(call.kwargs)
        made: Signature = self._app.signature(call.task, args, kwargs, immutable=call.immutable)
        return made.set(tags=tags)

    def _canvas(self, call: CallBody, tags: dict[str, str]) -> Signature:
        if call.args or call.kwargs or call.immutable:
            raise TaskQueuesError(
                "a canvas takes no args, kwargs or immutable; give them to its tasks"
            )
        members = [self._build(each, tags) for each in call.chain or call.group or call.chord or ()]
        if call.body:
            return chord(members, self._build(call.body, tags), app=self._app)
        may_be_empty = (
            self._parent and call.group is not None and not (call.link or call.link_error)
        )
        if not (members or may_be_empty):
            raise TaskQueuesError("a chain or a group is empty; give it a task")
        return chain(*members, app=self._app) if call.chain else group(members, app=self._app)

    def _options(self, call: CallBody) -> Decoded:
        options: Decoded = call.model_dump(exclude=_NOT_OPTIONS, exclude_none=True)
        if "slices" in options:
            options["slices"] = [Slice(**each) for each in options["slices"]]
        # A key meets only jobs that the token can see, or that it has sent under the same tags.
        # Otherwise a client could guess another's key, and so find, merge with or replace that job.
        owner = [self._scope, self._grant.sender] if self._parent else [self._scope]
        for name in ("key", "idempotency_key"):
            if options.get(name, "") != "":
                options[name] = json.dumps([*owner, str(options[name])], sort_keys=True)
        if not call.task and options.keys() & {"time_limit", "soft_time_limit"}:
            raise Forbidden("a time limit can only shorten the limit of a single task")
        take_times(None, dict(options))
        return options


class _Size(NamedTuple):
    tasks: int = 0
    bytes: int = 0
    copied_bytes: int = 0


def _check_copies(call: CallBody) -> None:
    """Refuse a canvas that is small as a request, but would fill the memory once it is built.

    Celery gives each member of a group or a chord its own copy of everything that comes after it.
    """
    if _size_of(call).copied_bytes > MAX_COPIED_BYTES:
        raise TaskQueuesError(
            "each member of a group or a chord gets a copy of the steps and callbacks after it, "
            f"which would take over {MAX_COPIED_BYTES:,} bytes; make those smaller, or split it"
        )


def _size_of(call: CallBody) -> _Size:
    members = _total(map(_size_of, call.group or call.chord or ()))
    steps = [members, *map(_size_of, filter(None, [call.body, *(call.chain or ())]))]
    callbacks = _total(map(_size_of, [*call.link, *call.link_error]))
    own = _Size(bool(call.task), len(ascii(call.model_dump(exclude=_NESTED))))
    # Any task may get a copy of the callbacks. A step of N tasks needs N - 1 extra copies of the
    # later steps, so a single task needs none.
    copied, later = _total(steps).tasks * callbacks.bytes, 0
    for step in reversed(steps):
        copied += max(step.tasks - 1, 0) * later
        later += step.bytes
    return _total([own, *steps, callbacks._replace(tasks=0), _Size(copied_bytes=copied)])


def _total(sizes: Iterable[_Size]) -> _Size:
    return _Size(*map(sum, zip(*sizes, strict=True)))
