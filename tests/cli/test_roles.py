"""The roles' commands, as a user types them."""

import os
import socket
import subprocess
import sys
import tomllib

import pytest

from taskqueues.store import presence
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.version import VERSION
from tests.support import (
    ROOT,
    assert_one_line,
    command,
    until,
)
from workers.pools import POOLS


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


ROLES = [
    ("taskqueues", ["relay"]),
    ("celery", ["-A", "workers", "-q", "worker"]),
    ("celery", ["-A", "beat_schedule", "-q", "beat", "--scheduler=celery.beat:Scheduler"]),
]


@pytest.mark.parametrize(("module", "argv"), ROLES, ids=["relay", "worker", "beat"])
@pytest.mark.processes
def test_a_role_that_cannot_start_says_why_in_one_line(
    app, make_database, closed_port, module, argv
):
    cases = {
        "set TASKQUEUES_DATABASE_URL": {"DATABASE_URL": ""},
        "PostgreSQL is unavailable": {
            "DATABASE_URL": f"postgres://u:s3cret@127.0.0.1:{closed_port}"
        },
        "run `taskqueues migrate`": {"DATABASE_URL": make_database("template0")},
        "set TASKQUEUES_BROKER_URL": {"BROKER_URL": ""},
        "TASKQUEUES_LEASE_SECONDS is 'soon'": {"LEASE_SECONDS": "soon"},
    }
    for pattern, settings in cases.items():
        env = os.environ | {f"TASKQUEUES_{name}": value for name, value in settings.items()}
        assert_one_line(command(*argv, module=module, env=env), pattern)


@pytest.mark.processes
def test_bad_urls_and_apps(app, closed_port):
    cases = [
        ("Redis is unavailable", "BROKER_URL", f"redis://:s3cret@127.0.0.1:{closed_port}"),
        ("only Redis is supported", "BROKER_URL", f"amqp://u:s3cret@127.0.0.1:{closed_port}"),
        ("cannot be read", "BROKER_URL", f"redis://:s3cret/x@127.0.0.1:{closed_port}"),
        ("cannot be read", "DATABASE_URL", f"postgresql://u:x@s3cret@127.0.0.1:{closed_port}/d"),
        ("cannot be read", "DATABASE_URL", "s3cret"),
        ("is for 'mysql'", "DATABASE_URL", f"mysql://u:s3cret@127.0.0.1:{closed_port}/d"),
    ]
    for pattern, name, url in cases:
        assert_one_line(command("relay", env=os.environ | {f"TASKQUEUES_{name}": url}), pattern)
    assert_one_line(command("-A", "nowhere", "migrate"), "'nowhere' cannot be loaded")


@pytest.mark.parametrize(
    ("option", "pattern"),
    [("--dimension=os", "'os' has no '='"), ("--dimension=os=a|b", "'os' has 'a|b'")],
)
@pytest.mark.processes
def test_a_worker_with_bad_dimensions(app, option, pattern):
    assert_one_line(command("-A", "workers", "worker", option, module="celery"), pattern)


def test_importing_an_app_opens_no_connection(configure, closed_port):
    configure(database_url=f"postgresql://127.0.0.1:{closed_port}/d")
    script = """if True:
        import psutil, beat_schedule
        beat_schedule.app.finalize(), beat_schedule.app.engine, beat_schedule.app.matcher
        assert not psutil.Process().net_connections("all")
        print(beat_schedule.BEAT_SCHEDULE["tidy-task-dimension-sets"]["schedule"])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "60\n"


def test_the_services_pools_cover_the_systems_queues(app, world, cluster):
    assert {pool.queue for pool in POOLS.values()} == {"celery", *SYSTEM_QUEUES}
    cluster.relay()
    cluster.role("scans", ["workers", "update-bot-matches", "-c", "1"], "ready.")
    app.matcher.assert_bot({"id": "b"})
    app.matcher.assert_task({})
    until(lambda: world.count("queues", "scanned"))
    assert world.count("jobs", "task LIKE 'rescan%' AND ended_at IS NULL") == 1


def test_beat_keeps_the_systems_entries_when_an_app_assigns_its_own(world, cluster, configure):
    configure(tidy_seconds=0.2)
    (world.folder / "own.py").write_text(
        "from taskqueues import App\napp = App()\napp.conf.timezone\n"
        "app.conf.beat_schedule = {'mine': {'task': 'mine', 'schedule': 0.2}}\n"
    )
    cluster.app_path, cluster.env["PYTHONPATH"] = "own", str(world.folder)
    cluster.beat()
    until(lambda: world.count("jobs", "task = 'mine'") and world.count("jobs", "task LIKE 'tidy%'"))


def test_the_version_is_that_of_the_package_and_has_a_changelog_entry():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == f"taskqueues, version {declared}\n"
    assert f"\n## {declared}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_status_shows_a_half_finished_deploy(world, cli):
    presence.report(world.db, presence.BEAT, 10)
    world.sql("UPDATE taskqueues.presence SET version = NULL, pid = 1")
    presence.report(world.db, presence.BEAT, 10)
    assert f"1 on {VERSION}, 1 on unknown" in cli("status", code=3)
