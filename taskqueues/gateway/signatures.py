"""Building Celery's signatures from a client's call, as far as its token allows."""

import json
from collections.abc import Mapping

from celery import Celery, Signature, chain, chord, group

from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.gateway.bodies import CallBody
from taskqueues.gateway.context import Context
from taskqueues.gateway.copies import check_copies
from taskqueues.gateway.limits import MAX_TASKS_IN_A_CALL
from taskqueues.model.grants import Grant, with_scope
from taskqueues.model.messages.payload import Decoded, from_json, to_json
from taskqueues.model.slices import Slice
from taskqueues.model.text import check_name, show
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.send import celerys_refusals, producer_of, send_signature
from taskqueues.store.system import is_reserved

_KINDS = ("task", "chain", "group", "chord")
_NOT_OPTIONS = {*_KINDS, "body", "args", "kwargs", "immutable", "link", "link_error", "tags"}


def check_may_send(grant: Grant, task: str) -> None:
    if is_reserved(check_name(task, "task")) or not grant.names(task):
        raise Forbidden(f"this token may not send the task {show(task)}")


def as_python(value: object) -> object:
    """Read the marks with which kombu writes a date, a UUID and the like."""
    return from_json(to_json(value, "the value"))


def submit(context: Context, grant: Grant, scope: dict[str, str], call: CallBody) -> Decoded:
    """Enqueue a call. `results` is the tree of its ids, as Celery writes it."""
    with collecting(collector := Collector(context.db.url, transactional=True)):
        result = send_signature(Builder(context.app, grant, scope).build(call, {}), {})
    result.id = context.servers.enqueue(collector.writes).get(result.id, result.id)
    members = [member.id for member in getattr(result, "results", ())]
    return {"id": result.id, "members": members, "results": result.as_tuple()}


class Builder:
    def __init__(self, app: Celery, grant: Grant, scope: dict[str, str]) -> None:
        self._app = app
        self._grant = grant
        self._scope = scope
        self._tasks = 0

    def build(self, call: CallBody, outer_tags: Mapping[str, object]) -> Signature:
        check_copies(call)
        return self._build(call, outer_tags)

    def _build(self, call: CallBody, outer_tags: Mapping[str, object]) -> Signature:
        """Every task gets its tags by itself, so that none can inherit any others."""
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
        """Celery would call a lone errback in place, wherever the job fails. It sends a group."""
        if (task := self._app.tasks.get(errback.task)) and not errback.subtask_type:
            args = errback.args if errback.immutable else ("the id", *errback.args)
            with celerys_refusals(errback.task):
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
        if not members:
            raise TaskQueuesError("a chain or a group is empty; give it a task")
        return chain(*members, app=self._app) if call.chain else group(members, app=self._app)

    def _options(self, call: CallBody) -> Decoded:
        options: Decoded = call.model_dump(exclude=_NOT_OPTIONS, exclude_none=True)
        if "slices" in options:
            options["slices"] = [Slice(**each) for each in options["slices"]]
        # Nobody else's key can be met, and so no job of theirs be found, merged with or replaced.
        for name in ("key", "idempotency_key"):
            if options.get(name, "") != "":
                options[name] = json.dumps([self._scope, str(options[name])], sort_keys=True)
        task = self._app.tasks.get(call.task)
        for name in options.keys() & {"time_limit", "soft_time_limit"}:
            own = getattr(task, name, None) or self._app.conf[f"task_{name}"]
            if not (call.task and options[name]) or (own and options[name] > own):
                raise Forbidden(f"{name} can only shorten the limit of a single task")
        return options
