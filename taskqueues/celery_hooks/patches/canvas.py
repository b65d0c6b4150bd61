"""Making chains, groups and chords commit atomically, and pass our options down to their steps.

A *canvas* is Celery's word for a chain, a group or a chord. Options such as `dimensions` and `tags`
on a canvas are meant as defaults for all of its steps. But Celery gives a chain's options only to
its first step, lets a group's options override those of its members, and drops the options when it
composes two canvases. It offers no hook for any of that, so `install` wraps a few of their methods.
Canvases of plain Celery apps pass through untouched.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from celery import Celery, Signature, canvas
from celery.utils.functional import maybe_list

from taskqueues.errors import TaskQueuesError
from taskqueues.model.messages.canvases import workflow_of
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import Deadline
from taskqueues.model.signatures import tasks_among
from taskqueues.model.tags import merge_tags
from taskqueues.producer.collect import Collector, refuse_if_transactional, sending
from taskqueues.producer.destination import (
    DESTINATION_OPTIONS,
    FALLBACK,
    add_own_dimensions_to_slices,
    check_plain_task,
    default_destination,
    destination_in,
    find_task,
    own_refinements,
    route_to,
    take_route,
    working_task,
)
from taskqueues.producer.keys import refuse_keys, take_keys
from taskqueues.producer.options import (
    HANDED_DOWN,
    NO_SENDERS_TAGS,
    deadline_of,
    take_own_or_handed_down,
    take_tags,
    take_times,
    take_transactional,
)
from taskqueues.producer.other_packages import lock_package_of
from taskqueues.producer.send import find_producer
from taskqueues.running.children import sending_run
from taskqueues.running.functions.writes import note_send
from taskqueues.store.system import SYSTEM_QUEUES

# The public `chain` and `chord` are subclasses of the private classes. Celery instantiates the
# private ones directly when it composes canvases, so those are the ones to patch.
_CANVASES = (canvas._chain, canvas.group, canvas._chord)
# The options in which a step stores what it has inherited, apart from what it was given itself.
_INHERITED = (FALLBACK, *HANDED_DOWN.values())
_OURS = (*DESTINATION_OPTIONS, *HANDED_DOWN, *_INHERITED)
# Marks the steps of a canvas that was given a deadline, since composing it would silently drop it.
_HAD_DEADLINE = "taskqueues_had_deadline"
_Method = Callable[..., Any]


@cache
def install() -> None:
    for kind in _CANVASES:
        kind.__init__ = _handing_down(kind.__init__)
        kind.set = _handing_down(kind.set)
        kind.apply_async = _through_outbox(kind.apply_async)
    canvas.chunks.apply_async = _keeping_ours(canvas.chunks.apply_async)


def prepare_links(app: Celery, options: Decoded) -> None:
    """Check the callbacks and errbacks in `options`, and replace them with prepared copies."""
    for name in ("link", "link_error"):
        if options.get(name):
            options[name] = [_prepared(app, link) for link in maybe_list(options[name])]


def with_options(given: Signature, options_for: Callable[[Signature], Decoded]) -> Signature:
    """Return a copy in which each step has these options too, unless it has its own."""
    copy = _copy(given)
    if isinstance(copy, _CANVASES):
        return _map_steps(copy, lambda step: with_options(step, options_for))
    copy.options.update((k, v) for k, v in options_for(copy).items() if copy.options.get(k) is None)
    return copy


def _handing_down(method: _Method) -> _Method:
    """Wrap a canvas's `__init__` or `set`, so that its steps inherit our options at once."""

    @wraps(method)
    def wrapper(self: Signature, *args: Any, **options: Any) -> Any:
        old = _defaults_in(self.get("options", {}))
        result = method(self, *args, **options)
        if new := _defaults_in(options):
            self.update(kwargs=_with_defaults(self, new, old).kwargs)
        if options.get("deadline") is not None:
            self.update(kwargs=with_options(self, lambda _: {_HAD_DEADLINE: True}).kwargs)
        return result

    return wrapper


def _through_outbox(apply_async: _Method) -> _Method:
    """Wrap a canvas's `apply_async`, so that all of its jobs are stored in one transaction."""

    @wraps(apply_async)
    def wrapper(
        self: Signature, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any
    ) -> Any:
        producer = find_producer(self.app)
        if producer is None:
            return apply_async(self, args, kwargs, *rest, **options)
        refuse_keys(options)
        whole, old = _copy(self), _defaults_in(self.options)
        destination_in({**self.options, **options})
        own, given = whole.options.pop("deadline", None), options.pop("deadline", None)
        if (deadline := own if given is None else given) is not None:
            whole = without_deadline(whole)
        if isinstance(self, canvas._chord) and kwargs and kwargs.get("body"):  # chord(header)(body)
            kwargs = dict(kwargs)
            whole.body = kwargs.pop("body")
        inherited = {name: options[name] for name in _INHERITED if options.get(name)}
        if defaults := old | inherited | _defaults_in(options):
            whole = _with_defaults(whole, defaults, old)
        if isinstance(whole, canvas._chord) and whole.body is not None:
            whole.body = _with_senders_tags(whole.body)
        elif isinstance(whole, canvas._chain):
            whole = _with_senders_tags(whole, only_tagged=True)
        # A remote producer sends the whole canvas to the gateway.
        if producer.submit:
            prepared = _prepared(producer.app, whole)
            prepared.update(args=(*(args or ()), *prepared.args))
            if kwargs:
                prepared.kwargs["kwargs"] = prepared.kwargs.get("kwargs", {}) | kwargs
            prepared.options.update(_without_ours(options), deadline=deadline)
            note_send(sending_run(), self.task, {})
            return producer.submit(prepared)
        # A workflow is stored in one transaction. So only the canvas's own `transactional` option
        # counts, and not those of its steps. A step with a lock is the exception.
        apart = not take_transactional(None, {**self.options, **options}) or any(
            lock_package_of(find_task(producer.app, step["task"])) for step in tasks_among(whole)
        )
        with (
            sending(producer.outbox, apart=apart) as collector,
            _recorded(collector, deadline_of(deadline)) as sent,
        ):
            prepared = _prepared(producer.app, whole)
            sent.append(apply_async(prepared, args, kwargs, *rest, **_without_ours(options)))
        return sent[0]

    return wrapper


@contextmanager
def _recorded(collector: Collector, deadline: Deadline) -> Iterator[list[Any]]:
    """Record what is sent in this block as one workflow, unless it is part of an outer one.

    The caller must append the canvas's `AsyncResult` to the list that this yields.
    """
    sent: list[Any] = []
    if collector.continues and deadline != Deadline():
        raise _inner_deadline()
    if collector.continues:
        yield sent
        return
    writes, collector.continues = collector.writes, True
    first_job, first_chord = len(writes.jobs), len(writes.chords)
    try:
        yield sent
    finally:
        collector.continues = False
    jobs = [job for job in writes.jobs[first_job:] if job.queue not in SYSTEM_QUEUES]
    if jobs and sent[0] is not None:
        workflow = workflow_of(jobs, writes.chords[first_chord:], sent[0].id)
        writes.workflows.append(workflow._replace(**deadline._asdict()))


def without_deadline(given: Signature) -> Signature:
    """Return a copy of a canvas whose `deadline` the caller has taken, to apply it to the whole."""
    copy = _copy(given)
    copy.options.pop(_HAD_DEADLINE, None)
    return _map_steps(copy, without_deadline) if isinstance(copy, _CANVASES) else copy


def _inner_deadline() -> TaskQueuesError:
    return TaskQueuesError(
        "deadline= is on a canvas that is inside another, or is a callback; "
        "give it to the whole canvas, or to single tasks"
    )


def _keeping_ours(apply_async: _Method) -> _Method:
    """Wrap `chunks.apply_async`, which would otherwise drop our options from its signature."""

    @wraps(apply_async)
    def wrapper(self: Signature, *args: Any, **options: Any) -> Any:
        refuse_keys(self.options)
        own = {k: v for k, v in self.options.items() if k in (*_OURS, "deadline")}
        return apply_async(self, *args, **{**own, **options})

    return wrapper


def _with_defaults(given: Signature, defaults: Decoded, old: Decoded) -> Signature:
    """Return a copy whose steps carry `defaults`, except where an inner canvas gave others.

    `old` holds the defaults that this canvas gave before, which the new ones replace. An inner
    canvas's tags are merged over the new ones.
    """
    copy = _copy(given)
    if isinstance(copy, _CANVASES):
        return _map_steps(copy, lambda step: _with_defaults(step, defaults, old))
    for inherited_name, value in defaults.items():
        present, before = copy.options.get(inherited_name), old.get(inherited_name)
        if present in (None, before):
            copy.options[inherited_name] = value
        elif inherited_name == HANDED_DOWN["tags"] and present and isinstance(present, Mapping):
            stale = before.items() if isinstance(before, Mapping) else ()
            inner = dict(each for each in present.items() if each not in stale)
            copy.options[inherited_name] = merge_tags(value, inner or None)
    return copy


def _with_senders_tags(given: Signature, *, only_tagged: bool = False) -> Signature:
    """Return a copy whose steps carry the tags of the current job, and inherit no others.

    A chord's body is sent by whichever member finishes last, and must not get that one's tags. A
    chain's step gets those of the step before it only if it has none.
    """
    copy = _copy(given)
    if isinstance(copy, _CANVASES):
        return _map_steps(copy, lambda step: _with_senders_tags(step, only_tagged=only_tagged))
    if only_tagged and take_own_or_handed_down(dict(copy.options), "tags") is None:
        return copy
    run = sending_run()
    tags, weight = take_tags(dict(copy.options), run.claims if run else ())
    copy.options.update({HANDED_DOWN["tags"]: tags or {}, NO_SENDERS_TAGS: True})
    if weight is not None:
        copy.options[HANDED_DOWN["weight"]] = weight
    return copy


def _prepared(app: Celery, given: Signature) -> Signature:
    """Check a signature, and return a copy in which each step holds its task's default routing.

    The defaults must travel with the step, since the worker that sends a later step or a callback
    may not know that step's task.
    """
    copy = _copy(given, app)
    if isinstance(given, Signature) and given._app and not find_producer(given._app):
        refuse_if_transactional(f"{copy.task!r} belongs to a plain Celery app, so it")
    prepare_links(app, copy.options)
    deadline = deadline_of(copy.options.get("deadline"))
    if _HAD_DEADLINE in copy.options or (isinstance(copy, _CANVASES) and deadline != Deadline()):
        raise _inner_deadline()
    if deadline.stop_in is not None:  # a later step is stored as JSON, which has no timedelta
        copy.options["deadline"] = deadline.stop_in
    if isinstance(copy, _CANVASES):
        refuse_keys(copy.options)
        copy.options = _without_ours(copy.options)
        return _map_steps(copy, lambda step: _prepared(app, _refuse_keys_of(step)))
    if default := default_destination(app, copy.task, copy.kwargs):
        copy.options[FALLBACK] = default
    add_own_dimensions_to_slices(app, copy.task, copy.options, copy.kwargs)
    destination = destination_in(copy.options) or copy.options.get(FALLBACK) or {}
    task = find_task(app, copy.task)
    if not getattr(task, "outbox", True):
        check_plain_task(task, destination)
    copy.options.update(own_refinements(working_task(app, copy.task, copy.kwargs)))
    route_to(destination)
    # Parse the options on a throwaway copy. A mistake in a later step then raises now, in the
    # caller, and not on the worker that sends that step.
    unsent = {"kwargs": copy.kwargs, **copy.options}
    take_route(app, copy.task, unsent, None)
    take_keys(copy.task, unsent)
    take_tags(unsent, ())
    take_times(None, unsent)
    return copy


def _map_steps(copy: Signature, change: Callable[[Signature], Signature]) -> Signature:
    if isinstance(copy.tasks, canvas.group):
        copy.tasks = change(copy.tasks)
    else:
        copy.tasks = [change(step) for step in copy.tasks]
    if isinstance(copy, canvas._chord) and copy.body is not None:
        copy.body = change(copy.body)
    return copy


def _copy(given: Signature, app: Celery | None = None) -> Signature:
    # `clone` would deep-copy the options, and share a group's members with the original.
    signature = given if isinstance(given, canvas.Signature) else canvas.signature(given, app=app)
    copy: Any = dict.__new__(type(signature))
    dict.update(copy, signature, options=dict(signature.options), kwargs=dict(signature.kwargs))
    vars(copy).update(vars(signature))
    return copy


def _defaults_in(options: Decoded) -> Decoded:
    """Return the options that a canvas passes down, under the names that its steps use."""
    given = {name: value for name, value in options.items() if value is not None}
    defaults = {
        inherited_name: given[name] for name, inherited_name in HANDED_DOWN.items() if name in given
    }
    destination = {name: given[name] for name in DESTINATION_OPTIONS if name in given}
    return defaults | {FALLBACK: destination} if destination else defaults


def _without_ours(options: Decoded) -> Decoded:
    return {k: v for k, v in options.items() if k not in _OURS}


def _refuse_keys_of(step: Signature) -> Signature:
    refuse_keys(step["options"])
    return step
