"""Helpers for your own tests, on a real, private PostgreSQL and Redis.

    # conftest.py
    pytest_plugins = ["taskqueues.testing"]

`docs/testing.md` has an example.
"""

import itertools
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import psycopg2
import pytest
from celery import Celery, Task, current_app
from celery.app import app_or_default
from kombu.utils.json import loads

from taskqueues._durations import Duration, check_moment, to_seconds
from taskqueues.app import App
from taskqueues.celery_hooks.parts import parts_of
from taskqueues.db import clock
from taskqueues.dimensions import Dimensions, normalise_task
from taskqueues.errors import TaskQueuesError
from taskqueues.local.account import scratch_folder
from taskqueues.local.drain import run_due_jobs
from taskqueues.local.servers import Postgres, Redis
from taskqueues.relay.service import Relay
from taskqueues.store.records import Job, JobState
from taskqueues.store.report import waiting_calls

__all__ = [
    "Clock",
    "assert_enqueued",
    "drain",
    "taskqueues_app",
    "taskqueues_clock",
    "taskqueues_database",
    "taskqueues_relay",
]

_database_numbers = itertools.count()


def assert_enqueued(
    task: Task | str,
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    *,
    dimensions: Dimensions | None = None,
    count: int = 1,
    app: App | None = None,
) -> list[Job]:
    """Assert that exactly `count` committed jobs of a task, or of a task's name, wait. Return them.

    Only the arguments and dimensions that are given are compared.
    """
    __tracebackhide__ = True
    app = app or getattr(task, "app", current_app)
    wanted = {
        "task": getattr(task, "name", task),
        "args": args if args is None else list(args),
        "kwargs": kwargs,
        "dimensions": dimensions if dimensions is None else normalise_task(dimensions),
    }
    wanted = {name: value for name, value in wanted.items() if value is not None}
    waiting = {}
    for row in waiting_calls(parts_of(app).db):
        has_args, has_kwargs, _ = loads(row.body)
        found = {"task": row.task, "args": has_args, "kwargs": has_kwargs}
        waiting[row.id] = found | {"dimensions": loads(row.plan or "{}").get("dimensions")}
    ids = [job_id for job_id, job in waiting.items() if all(job[k] == wanted[k] for k in wanted)]
    if len(ids) != count:
        listing = "".join(f"\n  {job}" for job in list(waiting.values())[:20]) or " nothing"
        raise AssertionError(f"expected {count} of {wanted}, found {len(ids)}; waiting:{listing}")
    return [app.jobs.get(job_id) for job_id in ids]


def drain(
    dimensions: Dimensions | None = None,
    *,
    propagate: bool = True,
    limit: int = 10_000,
    app: App | None = None,
) -> list[Job]:
    """Run due jobs here until none is left, and return each as its attempt left it.

    It runs every job without dimensions, and those that a bot with `dimensions` would get. With
    `propagate`, a job's failure is raised. Limits, fair shares and pauses apply; time limits and
    Celery's own `rate_limit` do not.
    """
    app = app or current_app
    parts_of(app)
    ran: list[Job] = []
    with closing(run_due_jobs(app, dimensions)) as attempts:
        for job_id, error in attempts:
            ran.append(app.jobs.get(job_id))
            if propagate and ran[-1].state == JobState.FAILED:
                raise error or TaskQueuesError(ran[-1].error)
            if len(ran) > limit:
                raise TaskQueuesError(
                    f"over {limit} jobs ran; do they enqueue each other for ever?"
                )
    return ran


class Clock:
    """The library's one clock, which is the database's. It keeps running between moves."""

    def __init__(self, app: App) -> None:
        self._db = parts_of(app).db
        self._offset = timedelta()

    def now(self) -> datetime:
        return clock.now(self._db).astimezone(UTC)

    def advance(self, duration: Duration) -> None:
        self._shift(timedelta(seconds=to_seconds(duration, "the duration")))

    def move_to(self, moment: datetime) -> None:
        self._shift(check_moment(moment, "the moment") - self.now())

    def _shift(self, by: timedelta) -> None:
        self._offset += by
        clock.set_offset(self._db, self._offset)


@pytest.fixture
def taskqueues_app() -> Celery:
    """The app under test: Celery's current one. Override this fixture to name another."""
    return app_or_default()


@pytest.fixture
def taskqueues_database(
    taskqueues_app: App,
    _taskqueues_servers: tuple[Postgres, Redis],
    monkeypatch: pytest.MonkeyPatch,
) -> Iterator[str]:
    """Point the app at a new, migrated database and an empty broker. Gives the database's URL."""
    postgres, redis = _taskqueues_servers
    app, name = taskqueues_app, f"test_{next(_database_numbers)}"
    if not isinstance(app, App):
        raise TaskQueuesError("no taskqueues App is current; import yours in conftest.py")
    _administer(postgres, f"CREATE DATABASE {name} TEMPLATE migrated")
    with redis.client() as client:
        client.flushall()
    # In the environment these outrank every setting, so no real server can be reached by mistake.
    for variable in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        monkeypatch.setenv(variable, redis.url)
    monkeypatch.setenv("TASKQUEUES_DATABASE_URL", postgres.url(name))
    app._use_database(postgres.url(name))
    yield postgres.url(name)
    app._use_database(None)
    _administer(postgres, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def taskqueues_clock(taskqueues_app: App, taskqueues_database: str) -> Clock:
    """A clock to move. Jobs, slices, cron jobs and cursors all follow it."""
    return Clock(taskqueues_app)


@pytest.fixture
def taskqueues_relay(taskqueues_app: App, taskqueues_database: str) -> Iterator[None]:
    """A relay in this process, for tests that run a real worker, such as `celery_worker`."""
    parts = parts_of(taskqueues_app)
    taskqueues_app.limits._declare()
    relay = Relay(taskqueues_app, parts.db, parts.settings, parts.hints)
    thread = threading.Thread(target=relay.run, name="taskqueues-relay")
    thread.start()
    yield
    relay.stop()
    thread.join()


@pytest.fixture(scope="session")
def _taskqueues_servers() -> Iterator[tuple[Postgres, Redis]]:
    with ExitStack() as undo:
        folder = scratch_folder()
        undo.callback(shutil.rmtree, folder)
        postgres = Postgres(folder, folder, folder / "postgres.log", {"fsync": "off"})
        redis = Redis(folder, folder / "redis.log")
        for server in (postgres, redis):
            undo.callback(server.stop)
            server.start()
            server.wait_ready()
        _administer(postgres, "CREATE DATABASE migrated")
        with App(database_url=postgres.url("migrated"), set_as_current=False) as app:
            app._migrate()
        yield postgres, redis


def _administer(postgres: Postgres, statement: str) -> None:
    with closing(psycopg2.connect(postgres.url())) as connection:
        connection.autocommit = True
        connection.cursor().execute(statement)
