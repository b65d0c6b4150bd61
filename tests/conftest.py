"""Real servers for every test: a database cloned from a template, and a Redis of its own."""

import itertools
import json
import os
import shutil
from contextlib import ExitStack, closing

import psycopg2
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from taskqueues import App
from taskqueues.cli import main, root
from taskqueues.local.account import scratch_folder
from taskqueues.local.child import stop_all
from taskqueues.local.servers import Postgres, Redis
from tests import project
from tests.support import ALL_JOBS, Cluster, World

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_numbers = itertools.count()

# Only time-outs are shortened. A test that needs one of them to pass sets it lower itself.
QUICK = {
    "TASKQUEUES_BOT_POLL_SECONDS": "0.5",
    "TASKQUEUES_BROKER_AUDIT_SECONDS": "0.5",
    "TASKQUEUES_STOP_GRACE_SECONDS": "1",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if {"cluster", "typed"} & set(item.fixturenames):
            item.add_marker("processes")


def admin(postgres, sql):
    with closing(psycopg2.connect(postgres.url())) as connection:
        connection.autocommit = True
        connection.cursor().execute(sql)


def run_postgres():
    with ExitStack() as undo:
        folder = scratch_folder()
        undo.callback(shutil.rmtree, folder)
        server = Postgres(folder, folder, folder / "log", {"fsync": "off"})
        undo.callback(server.stop)
        server.start()
        server.wait_ready()
        admin(server, "CREATE DATABASE migrated")
        with App(database_url=server.url("migrated"), set_as_current=False) as app:
            app._migrate()
            with app.engine.begin() as connection:
                connection.exec_driver_sql(project.TABLES)
                connection.exec_driver_sql(f"CREATE VIEW all_jobs AS {ALL_JOBS}")
        yield server


@pytest.fixture(scope="session")
def shared_postgres():
    yield from run_postgres()


@pytest.fixture
def postgres(shared_postgres):
    """A test may stop or freeze it, since tests in one process run one at a time."""
    yield shared_postgres
    if not shared_postgres.alive:
        shared_postgres.start()
    shared_postgres.wait_ready()


@pytest.fixture
def make_database(postgres):
    made = []

    def make(template="migrated"):
        made.append(f"test_{next(_numbers)}")
        admin(postgres, f"CREATE DATABASE {made[-1]} TEMPLATE {template}")
        return postgres.url(made[-1])

    yield make
    for name in made if postgres.alive else ():
        admin(postgres, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def scratch():
    folder = scratch_folder()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def redis(scratch):
    server = Redis(scratch, scratch / "redis.log")
    server.start()
    server.wait_ready()
    yield server
    server.kill()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("TASKQUEUES_", "CELERY_")):
            monkeypatch.delenv(name)


@pytest.fixture
def configure(monkeypatch):
    """Set settings for this process and the ones that it starts. Call it before using `app`."""

    def set_all(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"TASKQUEUES_{name.upper()}", str(value))

    return set_all


@pytest.fixture
def database_url(make_database):
    return make_database()


@pytest.fixture
def app(clean_environment, database_url, redis, scratch, configure, monkeypatch):
    """A fresh current app, to which the project's shared tasks bind."""
    configure(database_url=database_url, broker_url=redis.url)
    for name, value in {**QUICK, "PROJECT_FOLDER": str(scratch)}.items():
        monkeypatch.setenv(name, value)
    with App("project") as made:
        yield made


@pytest.fixture
def world(app, redis, scratch):
    return World(app, redis, scratch)


@pytest.fixture
def cli(app, monkeypatch):
    """Run a command in this process, on the test's app."""
    monkeypatch.setattr(root, "find_app", lambda _: app)

    def run(*argv, code=0):
        done = CliRunner().invoke(main, ["-A", "proj", *map(str, argv)], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in argv else done.output

    return run


@pytest.fixture
def cluster(app, scratch, request):
    """Its workers also know the shared tasks of a test module that has `HAS_TASKS`."""
    has_tasks = getattr(request.module, "HAS_TASKS", False)
    env = {"PROJECT_INCLUDES": request.module.__name__} if has_tasks else {}
    made = Cluster("tests.project", scratch, env)
    yield made
    stop_all(made.roles, patience=0)
    for log in sorted(made.logs.iterdir()):  # pytest shows this if the test failed
        print(f"----- {log.name}\n{log.read_text(errors='replace')[-5000:]}")


@pytest.fixture
def own_backend(app, redis, monkeypatch):
    app.conf.result_backend = url = f"redis+socket://{redis.socket}?virtual_host=1"
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"result_backend": url}))
    yield
    # A result that is collected during a later test would try to reach this test's Redis.
    app.backend.result_consumer.stop()
    app.backend.result_consumer._pubsub = None
