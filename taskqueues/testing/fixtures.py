"""pytest fixtures, on a real, private PostgreSQL and Redis."""

import itertools
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import psycopg2
import pytest
from celery import Celery
from celery.app import app_or_default

from taskqueues.app import App
from taskqueues.errors import TaskQueuesError, refuse_on_windows
from taskqueues.relay.service import Relay
from taskqueues.servers.connections import connections_of
from taskqueues.testing.clock import Clock

if TYPE_CHECKING:
    from taskqueues.local.servers import Postgres, Redis

_database_numbers = itertools.count()


@pytest.fixture
def taskqueues_app() -> Celery:
    """The app under test: Celery's current one. Override this fixture to name another."""
    return app_or_default()


@pytest.fixture
def taskqueues_database(
    taskqueues_app: App,
    _taskqueues_servers: "tuple[Postgres, Redis]",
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
    # These environment variables override every setting, so a test cannot reach a real server by
    # mistake.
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
    parts = connections_of(taskqueues_app)
    taskqueues_app.limits._declare()
    relay = Relay(taskqueues_app, parts.db, parts.settings, parts.hints)
    thread = threading.Thread(target=relay.run, name="taskqueues-relay")
    thread.start()
    yield
    relay.stop()
    thread.join()


@pytest.fixture(scope="session")
def _taskqueues_servers() -> "Iterator[tuple[Postgres, Redis]]":
    refuse_on_windows("the fixture taskqueues_database", "run these tests on Linux")
    # Imported here because they fail on Windows, where the rest of this package still works.
    from taskqueues.local.account import scratch_folder
    from taskqueues.local.servers import Postgres, Redis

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


def _administer(postgres: "Postgres", statement: str) -> None:
    with closing(psycopg2.connect(postgres.url())) as connection:
        connection.autocommit = True
        connection.cursor().execute(statement)
