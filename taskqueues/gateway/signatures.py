"""Builds Celery signatures from a client's JSON, and checks them against the client's token."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from celery import Celery, Signature, chain, chord, group

from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import MAX_COPIED_BYTES, MAX_TASKS_IN_A_CALL, CallBody
from taskqueues.gateway.context import Context
from taskqueues.model.grants import Grant, with_scope
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.slices import Slice
from taskqueues.model.text import check_name, show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.send import converting_celery_errors, producer_of, send_signature
from taskqueues.producer.task_rules import rules_of
from taskqueues.store.system import is_reserved

_NESTED = {"chain", "group", "chord", "body", "link", "link_error"}


_KINDS = ("task", "chain", "group", "chord")
_NOT_OPTIONS = {*_KINDS, "body", "args", "kwargs", "immutable", "link", "link_error", "tags"}


def check_may_send(grant: Grant, task: str) -> None:
    if is_reserved(check_name(task, "task")) or not grant.names(task):
        raise Forbidden(f"this token may not send the task {show(task)}")


def as_python(value: object) -> object:
    """Decode kombu's JSON markers for dates, UUIDs and similar types into Python objects."""
    return from_json(to_json(value, "the value"))


def submit(context: Context, grant: Grant, scope: dict[str, str], call: CallBody) -> Decoded:
    """Enqueue a job or a canvas. In the response, `results` is Celery's `as_tuple()` of its ids."""
    with collecting(collector := Collector(context.db.url, transactional=True)):
        result = send_signature(Builder(context.app, grant, scope).build(call, {}), {})
    result.id = context.servers.enqueue(collector.writes).get(result.id, result.id)
    members = [member.id for member in getattr(result, "results", ())]
    return {"id": result.id, "members": members, "results": result.as_tuple()}


class Builder:
    """Builds the signature for one request. `scope` is the tags that all its jobs must have."""

    def __init__(
        self, app: Celery, grant: Grant, scope: dict[str, str], *, allows_empty: bool = False
    ) -> None:
        self._allows_empty = allows_empty
        self._app = app
        self._grant = grant
        self._scope = scope
        self._tasks = 0

    def build(self, call: CallBody, outer_tags: Mapping[str, object]) -> Signature:
        _check_copies(call)
        return self._build(call, outer_tags)

    def _build(self, call: CallBody, outer_tags: Mapping[str, object]) -> Signature:
        """Build a task or a canvas, with its callbacks.

        We set the tags on every task explicitly, so that no task inherits tags from elsewhere.
        """
        kinds = [kind for kind in _KINDS if getattr(call, kind) is not None]
        if len(kinds) != 1 or (call.body is None) != (call.chord is None):
            raise TaskQueuesError("give one of task, chain, group, and chord with its body")
        tags = with_scope(self._scope, call.tags or outer_tags)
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
        if not (members or (self._allows_empty and call.group is not None)):
            raise TaskQueuesError("a chain or a group is empty; give it a task")
        return chain(*members, app=self._app) if call.chain else group(members, app=self._app)

    def _options(self, call: CallBody) -> Decoded:
        options: Decoded = call.model_dump(exclude=_NOT_OPTIONS, exclude_none=True)
        if "slices" in options:
            options["slices"] = [Slice(**each) for each in options["slices"]]
        # Prefix keys with the token's scope. Otherwise a client could guess another tenant's key,
        # and so find, merge with or replace that tenant's job.
        for name in ("key", "idempotency_key"):
            if options.get(name, "") != "":
                options[name] = json.dumps([self._scope, str(options[name])], sort_keys=True)
        task = self._app.tasks.get(call.task)
        for name in options.keys() & {"time_limit", "soft_time_limit"}:
            own = getattr(task, name, None) or self._app.conf[f"task_{name}"]
            if not (call.task and options[name]) or (own and options[name] > own):
                raise Forbidden(f"{name} can only shorten the limit of a single task")
        if (own := task and rules_of(task).deadline) and "deadline" in options:
            asked = options["deadline"]
            if isinstance(asked, str) or asked > own:
                raise Forbidden("deadline can only shorten the task's own, and in seconds")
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
