"""Making chains, groups and chords commit whole, and take `dimensions=` as their steps' default.

Celery gives a canvas's options to a chain's first step alone, lets them override those of a group's
members, and drops them when it composes two canvases. It offers no hook for any of that, so
`install` wraps a few of their methods. Canvases of plain Celery apps pass through untouched.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, wraps
from typing import Any

from celery import canvas
from celery.utils.functional import maybe_list

from taskqueues.errors import TaskQueuesError
from taskqueues.parts import Outbox, find_outbox
from taskqueues.producer.collect import sending
from taskqueues.producer.destination import (
    FALLBACK,
    PLACING_OPTIONS,
    check_plain_task,
    default_placing,
    find_task,
    placing_in,
    route_for,
)

_CANVASES = (canvas._chain, canvas.group, canvas._chord)
_Method = Callable[..., Any]


@cache
def install() -> None:
    for kind in _CANVASES:
        kind.__init__ = _handing_down(kind.__init__)
        kind.set = _handing_down(kind.set)
        kind.apply_async = _through_outbox(kind.apply_async)
    canvas.chunks.apply_async = _keeping_placing(canvas.chunks.apply_async)


def prepare_links(outbox: Outbox, options: dict[str, Any]) -> None:
    for name in ("link", "link_error"):
        if options.get(name):
            options[name] = [_prepared(outbox, link) for link in maybe_list(options[name])]


def step_ids(steps: Any) -> Iterator[str]:
    """Yield the id of every task in some signatures as a message carries them, however nested."""
    for step in maybe_list(steps) or ():
        kwargs = step.get("kwargs") or {}
        if step.get("subtask_type") in ("chain", "group", "chord"):
            for part in ("tasks", "header", "body"):
                yield from step_ids(kwargs.get(part))
        elif step_id := step["options"].get("task_id"):
            yield step_id


def _handing_down(method: _Method) -> _Method:
    @wraps(method)
    def wrapper(self: Any, *args: Any, **options: Any) -> Any:
        old = _placing(self.get("options", {}))
        result = method(self, *args, **options)
        if new := _placing(options):
            self.update(kwargs=_with_fallback(self, new, old).kwargs)
        return result

    return wrapper


def _through_outbox(apply_async: _Method) -> _Method:
    @wraps(apply_async)
    def wrapper(self: Any, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        outbox = find_outbox(self.app)
        if outbox is None:
            return apply_async(self, args, kwargs, *rest, **options)
        _refuse_key(options)
        whole, old = _copy(self), placing_in(self.options)
        if isinstance(self, canvas._chord) and kwargs and kwargs.get("body"):  # chord(header)(body)
            kwargs = dict(kwargs)
            whole.body = kwargs.pop("body")
        if placing := placing_in(options) or options.get(FALLBACK) or old:
            whole = _with_fallback(whole, placing, old)
        with sending(outbox):
            return apply_async(_prepared(outbox, whole), args, kwargs, *rest, **_unplaced(options))

    return wrapper


def _keeping_placing(apply_async: _Method) -> _Method:
    @wraps(apply_async)
    def wrapper(self: Any, *args: Any, **options: Any) -> Any:
        own = {k: v for k, v in self.options.items() if k in (*PLACING_OPTIONS, FALLBACK)}
        return apply_async(self, *args, **{**own, **options})

    return wrapper


def _with_fallback(given: Any, placing: Mapping[str, Any], old: Mapping[str, Any]) -> Any:
    """Return a copy whose steps fall back on `placing`, unless an inner canvas gave another."""
    copy = _copy(given)
    if isinstance(copy, _CANVASES):
        return _map_steps(copy, lambda step: _with_fallback(step, placing, old))
    if copy.options.get(FALLBACK) in (None, old):
        copy.options[FALLBACK] = placing
    return copy


def _prepared(outbox: Outbox, given: Any) -> Any:
    """Return a copy that has been checked, and in which each step carries its task's default.

    The worker that sends a later step or a callback may not know its task.
    """
    copy = _copy(given, outbox.app)
    prepare_links(outbox, copy.options)
    if isinstance(copy, _CANVASES):
        _refuse_key(copy.options)
        copy.options = _unplaced(copy.options)
        return _map_steps(copy, lambda step: _prepared(outbox, _refuse_key_of(step)))
    if default := default_placing(outbox.app, copy.task, copy.kwargs):
        copy.options[FALLBACK] = default
    placing = placing_in(copy.options) or copy.options.get(FALLBACK) or {}
    task = find_task(outbox.app, copy.task)
    if not getattr(task, "outbox", True):
        check_plain_task(outbox, task, placing)
    route_for(outbox, placing)
    return copy


def _map_steps(copy: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(copy.tasks, canvas.group):
        copy.tasks = change(copy.tasks)
    else:
        copy.tasks = [change(step) for step in copy.tasks]
    if isinstance(copy, canvas._chord) and copy.body is not None:
        copy.body = change(copy.body)
    return copy


def _copy(given: Any, app: Any = None) -> Any:
    # `clone` would deep-copy the options, and share a group's members with the original.
    signature = given if isinstance(given, canvas.Signature) else canvas.signature(given, app=app)
    copy: Any = dict.__new__(type(signature))
    dict.update(copy, signature, options=dict(signature.options), kwargs=dict(signature.kwargs))
    vars(copy).update(vars(signature))
    return copy


def _placing(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in PLACING_OPTIONS if options.get(name) is not None}


def _unplaced(options: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in (*PLACING_OPTIONS, FALLBACK)}


def _refuse_key_of(step: Any) -> Any:
    _refuse_key(step["options"])
    return step


def _refuse_key(options: Mapping[str, Any]) -> None:
    if options.get("key") is not None:
        raise TaskQueuesError(
            "key= merges single jobs, not chains, groups or their steps; "
            "give it to a task that enqueues the canvas"
        )
