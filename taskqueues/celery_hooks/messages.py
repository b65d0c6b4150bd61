"""Having Celery route a call and build its message, and capturing that instead of publishing it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from inspect import signature
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from celery import Celery, Signature, Task, signals
from celery.app.amqp import AMQP
from celery.app.routes import MapRoute
from celery.result import AsyncResult

from taskqueues.blocking import off_loop
from taskqueues.broker.url import check_scheme
from taskqueues.celery_hooks.patches.canvas import prepare_links
from taskqueues.celery_hooks.results.backend import ResultBackend
from taskqueues.errors import TaskQueuesError
from taskqueues.model.messages.payload import Decoded
from taskqueues.producer.send import Message
from taskqueues.store.system import SYSTEM_QUEUES

# A private option whose value is a list. Celery passes it through to `send_task_message`, which
# then appends the message to the list instead of publishing it.
_KEEP_IN = "taskqueues_keep_in"

# The parameters of Celery's `send_task` that come after `task_id`.
_LATER = list(signature(Celery.send_task).parameters)[7:-1]


# Saves Celery taking a producer from its pool, for a message that it will not publish.
_NO_PRODUCER = SimpleNamespace(connection=SimpleNamespace(_reraise_as_library_errors=nullcontext))


def with_names(later: tuple[object, ...], options: Decoded) -> Decoded:
    """Merge the positional arguments of `send_task` that follow `task_id` into its options."""
    if len(later) > len(_LATER):
        raise TypeError("send_task() was given too many positional arguments")
    return dict(**dict(zip(_LATER, later, strict=False)), **options) if later else options


class OutboxAMQP(AMQP):  # type: ignore[misc]
    """Adds the system's queues to the app's, and lets `CeleryMessages` capture a message."""

    def Queues(self, *args: Any, **kwargs: Any) -> Any:  # noqa: N802 - Celery's name
        queues = super().Queues(*args, **kwargs)
        for name in SYSTEM_QUEUES:
            queues.select_add(queues.get(name) or queues.new_missing(name))
        return queues

    @cached_property
    def send_task_message(self) -> Callable[..., Any]:
        # Celery's own is a cached property, so there is no `super()` to call.
        publish = self._create_task_sender()

        def send(producer: Any, name: str, message: Any, **options: Any) -> Any:
            if (kept := options.pop(_KEEP_IN, None)) is None:
                return publish(producer, name, message, **options)
            return kept.append(Message(message.headers, message.properties, message.body, options))

        return send


class CeleryMessages:
    def __init__(
        self, app: Celery, find_send_task: Callable[[], Callable[..., AsyncResult]]
    ) -> None:
        self._app = app
        self._good_url: object = None
        self._find_send_task = find_send_task

    def build(self, name: str, options: Decoded) -> tuple[Message, AsyncResult]:
        """Run Celery's `send_task`, but return its message and result instead of publishing."""
        if self._app.conf.task_protocol != 2:
            raise TaskQueuesError("task_protocol is 1; jobs need Celery's default, 2")
        self._check_broker()
        prepare_links(self._app, options)
        kept: list[Message] = []
        # Other result backends may use the producer, to subscribe to the result.
        if isinstance(self._app.backend, ResultBackend):
            options = {**options, "producer": _NO_PRODUCER}
        result = self._find_send_task()(name, **options, **{_KEEP_IN: kept})
        return kept[0], result

    def _check_broker(self) -> None:
        """Raise if the app's broker is one that relays do not support.

        A producer never connects to the broker, so its jobs would be stored and then never run.
        """
        url = self._app.conf.broker_write_url
        # Tests often set memory://, and run their jobs with `drain()`.
        if url and url != self._good_url and not str(url).startswith("memory://"):
            try:
                check_scheme(url)
            except TaskQueuesError as error:
                raise TaskQueuesError(f"{error}. Or declare the task with outbox=False") from None
            self._good_url = url

    def publish(self, name: str, options: Decoded) -> AsyncResult:
        # A group holds one of Celery's few producers. If it let other jobs of the asyncio pool run
        # meanwhile, they could block the loop waiting for one.
        send = self._find_send_task()
        return (send if options.get("producer") else off_loop(send))(name, **options)

    def is_predictable(self, task: Task) -> bool:
        """Say whether only Celery's own code takes part in building the task's messages.

        If so, `producer/copies.py` may build one message and copy it for many calls. Any override,
        custom router or signal receiver might treat each call differently.
        """
        app, amqp = self._app, self._app.amqp
        by_module = {
            "celery.canvas": [Signature.apply_async],
            "celery.app.task": [task.apply_async, task.shadow_name],
            "taskqueues.app": [app.send_task],
            "celery.app.base": [self._find_send_task()],
            "celery.app.routes": [amqp.router.route],
            "celery.app.amqp": [amqp.create_task_message],
        }
        return (
            all(_is_defined_in(module, f) for module, found in by_module.items() for f in found)
            and all(type(route) is MapRoute for route in amqp.router.routes)
            and not signals.before_task_publish.receivers
            and not signals.after_task_publish.receivers
            and isinstance(task.backend, ResultBackend)  # others are told of each call
            # Since Celery 5.7, `apply_async` converts the arguments of a task with pydantic=True.
            and getattr(task, "_dump_pydantic_arguments", None) is None
            and not task.name.startswith("celery.")  # `celery.map` is routed by its arguments
            and app.current_worker_task is None  # Celery records each call as its child
        )

    def check_arguments(self, task: Task, args: tuple[object, ...], kwargs: Decoded) -> None:
        # `__header__` is a function with the task's parameters and an empty body.
        if task.typing and hasattr(task, "__header__"):
            task.__header__(*args, **kwargs)


def _is_defined_in(module: str, function: object) -> bool:
    """Check the function's type and globals. A wrapper can copy `__module__`, but not these."""
    if type(function) is MethodType:
        function = function.__func__
    return type(function) is FunctionType and function.__globals__["__name__"] == module
