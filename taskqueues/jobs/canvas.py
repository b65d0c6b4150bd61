"""Making chains, groups and chords commit whole, and take `dimensions=` as their steps' default.

Celery gives a canvas's options to a chain's first step alone, and lets them override those of a
group's members. It offers no hook for that, so `install` wraps the three `apply_async` methods.
Canvases of plain Celery apps pass through untouched.
"""

from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any

from celery import canvas

from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.batch import sending
from taskqueues.jobs.outbox import Outbox, find_outbox
from taskqueues.jobs.placing import (
    PLACING_OPTIONS,
    check_plain_task,
    default_placing,
    find_task,
    names_queue,
    placing_in,
    route_for,
)

_CANVASES = (canvas._chain, canvas.group, canvas._chord)


@cache
def install() -> None:
    for kind in _CANVASES:
        kind.apply_async = _through_outbox(kind.apply_async)


def _through_outbox(apply_async: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(apply_async)
    def wrapper(self: Any, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any) -> Any:
        outbox = find_outbox(self.app)
        if outbox is None:
            return apply_async(self, args, kwargs, *rest, **options)
        _refuse_key(options)
        default = placing_in(options) or placing_in(self.options)
        if isinstance(self, canvas._chord) and kwargs and kwargs.get("body"):  # chord(header)(body)
            kwargs = {**kwargs, "body": _placed(outbox, kwargs["body"], default)}
        whole = _placed(outbox, _copy(self, _unplaced(self.options)), default)
        with sending(outbox):
            return apply_async(whole, args, kwargs, *rest, **_unplaced(options))

    return wrapper


def _placed(outbox: Outbox, given: Any, default: Mapping[str, Any]) -> Any:
    """Return a copy in which every step says where it runs, and has been checked.

    Tasks' own defaults are filled in too: the worker that sends a later step may not know its task.
    """
    signature = canvas.maybe_signature(given, app=outbox.app)
    _refuse_key(signature.options)
    own = placing_in(signature.options)
    if not isinstance(signature, _CANVASES):
        return _placed_step(outbox, signature, own, default)

    default = own or default
    copy = _copy(signature, _unplaced(signature.options))
    if isinstance(signature.tasks, canvas.group):
        copy.tasks = _placed(outbox, signature.tasks, default)
    else:
        copy.tasks = [_placed(outbox, step, default) for step in signature.tasks]
    if isinstance(signature, canvas._chord) and signature.body is not None:
        copy.body = _placed(outbox, signature.body, default)
    return copy


def _placed_step(
    outbox: Outbox, step: Any, own: Mapping[str, Any], default: Mapping[str, Any]
) -> Any:
    task = find_task(outbox.app, step.task)
    placing = own
    if not own and not names_queue(task, step.options):
        placing = default_placing(outbox.app, step.task, step.kwargs) or default
    if not getattr(task, "outbox", True):
        check_plain_task(outbox, task, placing)
    route_for(outbox, placing)
    return _copy(step, {**step.options, **placing})


def _copy(signature: Any, options: dict[str, Any]) -> Any:
    # `clone` would deep-copy the options, and share a group's members with the original.
    copy: Any = dict.__new__(type(signature))
    dict.update(copy, signature, options=options, kwargs=dict(signature.kwargs))
    vars(copy).update(vars(signature))
    return copy


def _unplaced(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PLACING_OPTIONS}


def _refuse_key(options: Mapping[str, Any]) -> None:
    if options.get("key") is not None:
        raise TaskQueuesError(
            "key= merges single jobs, not chains, groups or their steps; "
            "give it to a task that enqueues the canvas"
        )
