"""Building Celery's *tracer*: the wrapper that calls a task's function and handles its outcome."""

from collections.abc import Callable

from celery import Task, signals
from celery.app import trace

from taskqueues.model.messages.payload import Decoded

# Takes a task id, args, kwargs and the fields of the request.
Tracer = Callable[[str, list[object], Decoded, Decoded], trace.trace_ok_t]


def tracer_without_signals(task: Task) -> Tracer:
    """Return a tracer that sends no signal for a success, and logs no result."""
    # A tracer captures the signals' receivers and the log level when it is built. So it is enough
    # to mute them while building it.
    muted = (signals.task_prerun, signals.task_success, signals.task_postrun)
    receivers, was_disabled = [signal.receivers for signal in muted], trace.logger.disabled
    try:
        trace.logger.disabled = True
        for signal in muted:
            signal.receivers = []
        tracer: Tracer = trace.build_tracer(task.name, task, app=task.app)
    finally:
        trace.logger.disabled = was_disabled
        for signal, saved in zip(muted, receivers, strict=True):
            signal.receivers = saved
    return tracer
