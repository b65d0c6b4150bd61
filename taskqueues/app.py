"""The Celery app that joins the parts."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from celery import Celery, signals
from celery.utils.imports import symbol_by_name
from sqlalchemy import URL, Engine

from taskqueues._durations import Duration
from taskqueues.celery_hooks import canvas
from taskqueues.celery_hooks.app_parts import OutboxAMQP, OutboxControl, OutboxRegistry
from taskqueues.celery_hooks.bot_steps import BotStep, FollowStep
from taskqueues.celery_hooks.chords import JOIN_CHORD
from taskqueues.celery_hooks.steps import JobsStep, MessagesStep, PresenceStep, check_ready
from taskqueues.cron.api import Crons
from taskqueues.cron.host import RUN_ENDED, TICK
from taskqueues.cron.sweep import SWEEP
from taskqueues.cursor.api import Cursors
from taskqueues.cursor.rolling import RollingCursor
from taskqueues.cursor.runner import CursorRun
from taskqueues.cursor.terms import Terms
from taskqueues.dimensions import Dimensions
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs import Jobs
from taskqueues.matching.matcher import Matcher
from taskqueues.matching.scans import RESCAN, UPDATE_BOT_MATCHES
from taskqueues.matching.tidy import TIDY
from taskqueues.parts import Outbox
from taskqueues.producer import send as capture
from taskqueues.relay.admission import DimensionRouter
from taskqueues.settings import Settings
from taskqueues.store import presence
from taskqueues.store.end import CALL_ERRBACKS
from taskqueues.store.prune import PRUNE
from taskqueues.worker.options import WORKER_OPTIONS

__all__ = ["App"]

_Provider = TypeVar("_Provider", bound=Callable[[], Dimensions | None])

_SYSTEM_TASKS = (
    *(PRUNE, JOIN_CHORD, CALL_ERRBACKS),
    *(UPDATE_BOT_MATCHES, RESCAN, TIDY),
    *(TICK, RUN_ENDED, SWEEP),
)

# These replace Celery's defaults. An app's own configuration wins.
_CELERY_DEFAULTS = {
    "broker_channel_error_retry": True,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "result_backend": "taskqueues.celery_hooks.backend:ResultBackend",
    "worker_prefetch_multiplier": 1,
}
# kombu would wait for a frozen Redis without end.
_TRANSPORT_DEFAULTS = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}


class App(Celery):  # type: ignore[misc]
    """A Celery app whose messages are jobs in PostgreSQL, and whose workers can be bots.

    It takes `database_url` and Celery's own arguments. Making one opens no connection.
    """

    registry_cls = OutboxRegistry
    _test_database_url: str | None = None
    _system_queues = sorted({task.queue for task in _SYSTEM_TASKS})

    def __init__(
        self,
        main: str | None = None,
        *args: Any,
        database_url: str | URL | None = None,
        **kwargs: Any,
    ) -> None:
        self._rolling_cursors: list[RollingCursor] = []
        super().__init__(main, *args, **kwargs)
        if isinstance(database_url, URL):
            database_url = database_url.render_as_string(hide_password=False)
        if database_url is not None:
            self.conf.taskqueues_database_url = database_url
        self._dimension_providers: list[Callable[[], Dimensions | None]] = []
        self.user_options["worker"].update(WORKER_OPTIONS)
        self.steps["worker"].update((JobsStep, BotStep))
        self.steps["consumer"].update((MessagesStep, PresenceStep, FollowStep))
        self.on_after_configure.connect(_set_defaults)
        self.on_after_finalize.connect(_register_system_tasks)
        signals.beat_init.connect(_prepare_beat)
        canvas.install()

    @property
    def engine(self) -> Engine:
        """The library's SQLAlchemy engine. It is made on first use, and is safe across forks."""
        return self._outbox.db.engine

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs(self._outbox)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._outbox)

    @cached_property
    def crons(self) -> Crons:
        return Crons(self._outbox)

    @cached_property
    def cursors(self) -> Cursors:
        return Cursors(self._outbox.db)

    def rolling_cursor(
        self,
        *,
        interval: Duration,
        timeout: Duration,
        scopes: Sequence[str] = ("",),
        name: str | None = None,
        start: datetime | None = None,
        lease: Duration | None = None,
        on_crash: str = "retry",
        **task_options: Any,
    ) -> Callable[[Callable[[CursorRun], object]], Any]:
        """Have a function called for every period of each scope, in order, one at a time.

        The cursor's `name` defaults to the function's. The result is a task that takes a scope.
        """
        terms = Terms.checked(interval, timeout, lease, start, on_crash)

        def decorate(function: Callable[[CursorRun], object]) -> Any:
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
        """Register a function that a bot asks at each poll for dimensions to add to its own."""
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
        **options: Any,
    ) -> Any:
        options.update(args=args, kwargs=kwargs, countdown=countdown, eta=eta, task_id=task_id)
        return capture.send_task(self._outbox, super().send_task, name, options)

    def close(self) -> None:
        """Close the app's connections. It opens new ones if it is used again."""
        if "_outbox" in vars(self):
            self._outbox.close()
        super().close()

    @cached_property
    def amqp(self) -> Any:
        return _mixed(OutboxAMQP, self.amqp_cls)(app=self)

    @cached_property
    def control(self) -> Any:
        return _mixed(OutboxControl, self.control_cls)(app=self)

    def connection_for_read(self, url: str | None = None, **kwargs: Any) -> Any:
        return super().connection_for_read(url, **self._with_timeouts(kwargs))

    def connection_for_write(self, url: str | None = None, **kwargs: Any) -> Any:
        return super().connection_for_write(url, **self._with_timeouts(kwargs))

    @cached_property
    def _outbox(self) -> Outbox:
        settings = Settings.load(self.conf)
        if self._test_database_url:
            settings = replace(
                settings, database_url=self._test_database_url, listen_database_url=None
            )
        return Outbox(self, settings, DimensionRouter, self._system_queues)

    def _use_database(self, url: str | None) -> None:
        """Start afresh on a test's database, or with None on the configured one."""
        if "_outbox" in vars(self):
            self._outbox.close()
        for cached in ("_outbox", "jobs", "matcher", "crons", "cursors"):
            self.__dict__.pop(cached, None)
        self._test_database_url = url

    def _with_timeouts(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = {**self.conf.broker_transport_options, **(kwargs.get("transport_options") or {})}
        return {**kwargs, "transport_options": {**_TRANSPORT_DEFAULTS, **given}}

    def _beat_entries(self) -> dict[str, dict[str, Any]]:
        settings = Settings.load(self.conf)
        entries = {task.name: task.beat_entry(settings) for task in _SYSTEM_TASKS if task.every}
        for cursor in self._rolling_cursors:
            entries.update(cursor.beat_entries(settings))
        return entries

    def _add_beat_entries(self) -> None:
        with suppress(TaskQueuesError):  # a bad setting is reported when the app is first used
            for name, entry in self._beat_entries().items():
                self.conf.beat_schedule.setdefault(name, entry)


def _mixed(ours: type, theirs: str | type) -> Any:
    base = symbol_by_name(theirs)
    return ours if issubclass(ours, base) else type(ours.__name__, (ours, base), {})


def _set_defaults(sender: App, source: Any, **_: object) -> None:
    # The last map is Celery's defaults. `add_defaults` would outrank `config_from_object`.
    defaults = source.maps[-1]
    defaults.update(_CELERY_DEFAULTS)
    if url := os.environ.get("TASKQUEUES_BROKER_URL", "").strip():
        defaults["broker_url"] = url
    sender.conf = source
    sender._add_beat_entries()


def _register_system_tasks(sender: App, **_: object) -> None:
    for task in _SYSTEM_TASKS:
        task.register(sender)


def _prepare_beat(sender: Any, **_: object) -> None:
    """Add the system's entries once more, since assigning `beat_schedule` drops them."""
    if isinstance(sender.app, App):
        check_ready(sender.app)
        presence.keep_reporting(sender.app._outbox, presence.BEAT)
        entries, scheduler = sender.app._beat_entries(), sender.scheduler
        scheduler.update_from_dict(
            {k: v for k, v in entries.items() if k not in scheduler.schedule}
        )
