"""`App`: the Celery app that creates the library's parts and wires them together."""

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakSet

from billiard.context import get_spawning_popen
from celery import Celery, Task, signals
from celery.app.utils import Settings as Configuration
from celery.beat import Service
from celery.fixups.django import DjangoFixup
from celery.result import AsyncResult
from kombu import Connection
from sqlalchemy import URL, Engine

from taskqueues.api.jobs import Jobs
from taskqueues.api.limits import Limits
from taskqueues.background import Loop
from taskqueues.broker.url import check_broker_url, with_time_outs
from taskqueues.celery_hooks import app_classes
from taskqueues.celery_hooks.app_classes import OutboxControl, mixed, replace_defaults
from taskqueues.celery_hooks.messages import CeleryMessages, OutboxAMQP, with_names
from taskqueues.celery_hooks.patches import canvas
from taskqueues.celery_hooks.results.async_results import JobGroupResult, JobResult
from taskqueues.celery_hooks.results.other_backends import store_successes_after_commit
from taskqueues.cron.api import Crons
from taskqueues.cursor.api import Cursors
from taskqueues.cursor.rolling import RollingCursor, Scopes
from taskqueues.cursor.runner import CursorRun
from taskqueues.cursor.terms import Terms
from taskqueues.db import framework
from taskqueues.db.migrations.runner import migrate
from taskqueues.db.schema import check_schema
from taskqueues.db.sql import Sql
from taskqueues.errors import TaskQueuesError
from taskqueues.matching import criteria
from taskqueues.matching.matcher import Matcher
from taskqueues.model.batching import Batching
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.parsing.durations import Duration
from taskqueues.producer.send import Producer
from taskqueues.running.children import sending_claim, sending_run
from taskqueues.running.functions.writes import note_send
from taskqueues.running.run import current_wait_out
from taskqueues.running.slot import Board
from taskqueues.servers.connections import Connections
from taskqueues.servers.direct import Direct
from taskqueues.servers.interface import Servers
from taskqueues.servers.remote import Remote
from taskqueues.servers.remote_calls import submit
from taskqueues.settings import Settings, gateway_url_in
from taskqueues.store import presence
from taskqueues.store.system import routines
from taskqueues.system import tasks as system_tasks
from taskqueues.system.ends import OtherBackend
from taskqueues.worker.bot.boot import BotStep, PollStep
from taskqueues.worker.bot.options import WORKER_OPTIONS
from taskqueues.worker.logs.pipes import Mailbox
from taskqueues.worker.main.boot import ConnectedStep, HealthStep, JobsStep, refusing_to_start
from taskqueues.worker.pool import own_process
from taskqueues.worker.pool.batch_task import declare
from taskqueues.worker.pool.task import OutboxRegistry, awaited
from taskqueues.worker.remote.intake import ClaimStep, NoBroker, RemoteStep

if TYPE_CHECKING:
    from taskqueues.api.generics import DeclareBatch, DeclareTask

__all__ = ["App"]

_Provider = TypeVar("_Provider", bound=Callable[[], Dimensions | None])

live_apps: "WeakSet[App]" = WeakSet()


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class App(Celery):  # type: ignore[misc]
    """A Celery app whose messages are jobs in PostgreSQL, and whose workers can be bots.

    It takes `database_url` and Celery's own arguments. Making one opens no connection.
    """

    if TYPE_CHECKING:
        task: DeclareTask

    registry_cls: str | type
    task_cls: str | type
    _test_database_url: str | None = None

    def __init__(
        self,
        main: str | None = None,
        *args: Any,
        database_url: str | URL | None = None,
        **kwargs: Any,
    ) -> None:
        self._rolling_cursors: list[RollingCursor] = []
        self.registry_cls = mixed(OutboxRegistry, self.registry_cls)
        super().__init__(main, *args, **kwargs)
        # Under Django, Celery switches to a task class that has `delay_on_commit`. Before 5.7 it
        # does not do that for subclasses of `Celery`, so do it here.
        if self.task_cls == Celery.task_cls and DjangoFixup in map(type, self._fixups):
            self.task_cls = "celery.contrib.django.task:DjangoTask"
        if isinstance(database_url, URL):
            database_url = database_url.render_as_string(hide_password=False)
        if database_url is not None:
            self.conf.taskqueues_database_url = database_url
        self._dimension_providers: list[Callable[[], Dimensions | None]] = []
        self.user_options["worker"].update(WORKER_OPTIONS)
        self.steps["worker"].update((JobsStep, BotStep, RemoteStep, HealthStep))
        self.steps["consumer"].update((ConnectedStep, PollStep, ClaimStep))
        self.on_after_configure.connect(_set_defaults)
        self.on_after_finalize.connect(_register_system_tasks)
        signals.beat_init.connect(_prepare_beat)
        canvas.install()
        app_classes.install()
        signals.worker_process_init.connect(own_process.prepare)
        live_apps.add(self)

    @property
    def engine(self) -> Engine:
        """The library's SQLAlchemy engine. It is made on first use, and is safe across forks."""
        return self._parts.db.engine

    @cached_property
    def jobs(self) -> Jobs:
        """Inspect, pause, cancel and retry jobs."""
        parts = self._parts
        return Jobs(parts.db, parts.settings, parts.hints, OtherBackend(self, parts.db))

    @cached_property
    def limits(self) -> Limits:
        """Override the limits that tasks declare."""
        return Limits(self, self._parts.db, self._parts.settings)

    @property
    def matcher(self) -> Matcher:
        return self._parts.matcher

    @cached_property
    def crons(self) -> Crons:
        return Crons(self._producer, self._parts.settings)

    @cached_property
    def cursors(self) -> Cursors:
        return Cursors(self._parts.db)

    def batch_task(self, *, size: int, wait: Duration = 0, **options: Any) -> "DeclareBatch":
        """Declare a task whose function is called once for up to `size` jobs.

        Each job has one argument. The function takes a list of those, and returns a list with each
        job's result or exception. A job waits up to `wait` for others. It takes the other options
        of `task` too.
        """
        batching = Batching.checked(size, wait)
        return cast("DeclareBatch", lambda function: declare(self, function, batching, {**options}))

    def rolling_cursor(
        self,
        *,
        interval: Duration,
        timeout: Duration,
        scopes: Scopes = ("",),
        name: str | None = None,
        start: datetime | None = None,
        lease: Duration | None = None,
        on_crash: str = "retry",
        **task_options: object,
    ) -> Callable[[Callable[[CursorRun], object]], Task]:
        """Have a function called for every period of each scope, in order, one at a time.

        For example, with an `interval` of one day and one scope for each customer, the function is
        called once for each customer and day. `scopes` can also be a function, which is called at
        every check for due periods.

        The cursor's `name` defaults to the function's name. The decorator returns a task that takes
        a scope as its argument.
        """
        terms = Terms.checked(interval, timeout, lease, start, on_crash)

        def decorate(function: Callable[[CursorRun], object]) -> Task:
            task_name = self.gen_task_name(function.__name__, function.__module__)
            cursor_name = function.__name__ if name is None else name
            cursor = RollingCursor(cursor_name, task_name, scopes, terms, function, task_options)
            for other in self._rolling_cursors:
                cursor.check_distinct_from(other)
            self._rolling_cursors.append(cursor)
            if self.configured:
                self._add_beat_entries()
            return cursor.register(self)

        return decorate

    def bot_dimensions(self, function: _Provider) -> _Provider:
        """Register a function that returns extra dimensions. A bot calls it at each poll."""
        self._dimension_providers.append(function)
        return function

    def send_task(
        self,
        name: str,
        args: Any = None,
        kwargs: Any = None,
        countdown: Any = None,
        eta: Any = None,
        task_id: str | None = None,
        *more: Any,
        **options: Any,
    ) -> AsyncResult:
        options.update(args=args, kwargs=kwargs, countdown=countdown, eta=eta, task_id=task_id)
        run, options = sending_run(), with_names(more, options)
        note_send(run, name, options)
        return self._producer.send(name, options, run)

    def close(self) -> None:
        """Close the app's connections. It opens new ones if it is used again."""
        if "_parts" in vars(self):
            self._parts.close()
        super().close()

    def __reduce_keys__(self) -> dict[str, object]:
        keys: dict[str, object] = super().__reduce_keys__()
        # When Celery spawns a pool process instead of forking it, the app is the only object that
        # it pickles for the child. So the board (the worker's shared memory) and the mailbox for
        # logs have to travel inside the app.
        shared = {"taskqueues_board": Board.current, "taskqueues_mailbox": Mailbox.current}
        return keys | shared if get_spawning_popen() else keys

    @cached_property
    def amqp(self) -> OutboxAMQP:
        return mixed(OutboxAMQP, self.amqp_cls)(app=self)

    @cached_property
    def control(self) -> OutboxControl:
        return mixed(OutboxControl, self.control_cls)(app=self)

    @cached_property
    def AsyncResult(self) -> type[JobResult]:  # noqa: N802 - Celery's name
        made: type[JobResult] = self.subclass_with_self(
            JobResult, name="AsyncResult", reverse="AsyncResult"
        )
        return made

    @cached_property
    def GroupResult(self) -> type[JobGroupResult]:  # noqa: N802 - Celery's name
        made: type[JobGroupResult] = self.subclass_with_self(
            JobGroupResult, name="GroupResult", reverse="GroupResult"
        )
        return made

    def connection_for_read(self, url: str | None = None, **kwargs: Any) -> Connection:
        return self._no_broker() or super().connection_for_read(url, **self._with_timeouts(kwargs))

    def connection_for_write(self, url: str | None = None, **kwargs: Any) -> Connection:
        return self._no_broker() or super().connection_for_write(url, **self._with_timeouts(kwargs))

    @cached_property
    def _parts(self) -> Connections:
        settings = Settings.load(self.conf)
        if settings.gateway_url and not self._test_database_url:
            return Connections(self, settings)
        url = framework.current().database_url(settings.database_url)
        settings = replace(settings, database_url=url)
        if self._test_database_url:
            settings = replace(
                settings,
                database_url=self._test_database_url,
                listen_database_url=None,
                gateway_url=None,
            )
        return Connections(self, settings)

    @cached_property
    def _servers(self) -> Servers:
        parts = self._parts
        if parts.settings.gateway_url:
            return Remote(parts.db, parts.settings)
        revoke = self.jobs._record_revoke
        return Direct(parts.db, parts.settings, parts.hints, parts.events, revoke, current_wait_out)

    @cached_property
    def _producer(self) -> Producer:
        messages = CeleryMessages(self, self._celerys_send_task)
        made = Producer(self, messages, self._servers, self._parts.db, self._parts.settings)
        if isinstance(self._servers, Remote):
            made.submit = partial(submit, self._servers.client, self, sending_claim)
        return made

    def _get_backend(self) -> Any:
        backend = super()._get_backend()
        if not getattr(backend, "is_the_store", False):
            store_successes_after_commit(backend)
        return backend

    def _task_from_fun(self, fun: Callable[..., object], *args: Any, **options: Any) -> Task:
        # Celery's pydantic wrapper serialises the function's return value. For an async task, await
        # the coroutine first, so that the wrapper gets the value.
        if options.get("pydantic") and iscoroutinefunction(fun):
            fun = awaited(self, fun)
        return super()._task_from_fun(fun, *args, **options)

    def _celerys_send_task(self) -> Callable[..., Any]:
        """Look up Celery's `send_task` on each call: a tracing library can patch it at any time."""
        send_task: Callable[..., Any] = super().send_task
        return send_task

    def _migrate(self, say: Callable[[str], None] = _say) -> bool:
        return migrate(self._parts.db, f"{routines()};\n{criteria.routines()}", say)

    def _use_database(self, url: str | None) -> None:
        """Drop the cached parts and switch to a test's database. None means the configured one."""
        if "_parts" in vars(self):
            self._parts.close()
        for cached in ("_parts", "_servers", "_producer", "jobs", "limits", "crons", "cursors"):
            self.__dict__.pop(cached, None)
        self._test_database_url = url

    def _no_broker(self) -> Connection | None:
        """Return a placeholder connection if this process uses the gateway instead of Redis."""
        return Connection("gateway", transport=NoBroker) if gateway_url_in(self.conf) else None

    def _with_timeouts(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = {**self.conf.broker_transport_options, **(kwargs.get("transport_options") or {})}
        return {**kwargs, "transport_options": with_time_outs(given)}

    def _beat_entries(self) -> dict[str, dict[str, object]]:
        settings = Settings.load(self.conf)
        entries = system_tasks.beat_entries(settings)
        for cursor in self._rolling_cursors:
            entries.update(cursor.beat_entries(settings))
        return entries

    def _add_beat_entries(self) -> None:
        with suppress(TaskQueuesError):  # a bad setting is reported when the app is first used
            for name, entry in self._beat_entries().items():
                self.conf.beat_schedule.setdefault(name, entry)


def _set_defaults(sender: App, source: Configuration, **_: object) -> None:
    replace_defaults(source)
    sender.conf = source
    sender._add_beat_entries()


def _register_system_tasks(sender: App, **_: object) -> None:
    system_tasks.register(sender)


def _prepare_beat(sender: Service, **_: object) -> None:
    """Check the setup when beat starts, and add the library's own schedule entries again.

    They were added when the app was configured, but a user who later assigns to `beat_schedule`
    replaces them.
    """
    if isinstance(sender.app, App):
        with refusing_to_start():
            check_schema(sender.app._parts.db)
            check_broker_url(sender.app)
        _report_beat_alive(sender.app._parts.db, sender.app._parts.settings.presence_seconds)
        entries, scheduler = sender.app._beat_entries(), sender.scheduler
        scheduler.update_from_dict(
            {k: v for k, v in entries.items() if k not in scheduler.schedule}
        )


def _report_beat_alive(db: Sql, every: float) -> None:
    """Report beat's presence from a thread, since beat's own loop can sleep for a long time."""

    def report() -> float:
        presence.report(db, presence.BEAT, every)
        return every

    Loop("reporting", report).start()
    atexit.register(presence.leave, db, presence.BEAT)
