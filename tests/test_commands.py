"""The commands, as a user types them."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from taskqueues.dimensions import normalise_task
from taskqueues.local.child import Child
from taskqueues.local.demo.fleet import derive_workers, read_sets
from tests.support import PATIENCE, ROOT, SHARED_DATA, command, fetch, in_parallel, until
from workers.pools import POOLS

BIN = Path(sys.executable).parent


def assert_one_line(done, pattern):
    lines = [line for line in done.stderr.splitlines() if line.strip()]
    # Celery warns on its own account when it runs as root.
    lines = [
        line for line in lines if not re.search("uid|superuser|absolutely|warnings.warn", line)
    ]
    assert done.returncode == 1, done.stderr
    assert len(lines) == 1, done.stderr
    assert re.search(pattern, lines[0]), done.stderr
    assert "s3cret" not in done.stdout + done.stderr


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
    assert {pool.queue for pool in POOLS.values()} == {"celery", *app._system_queues}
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


@pytest.fixture
def typed(scratch):
    """Start a line of shell in the scratch folder."""
    started = []

    def start(line, ready, env=None):
        program, *argv = shlex.split(line, comments=True)
        log = scratch / f"typed-{len(started)}.log"
        env = {**os.environ, **(env or {})}
        child = Child(program, [BIN / program, *argv], log, ready=ready, cwd=scratch, env=env)
        started.append(child)
        child.start()
        child.wait_ready()
        return child

    yield start
    for child in reversed(started):
        child.stop()


def exports(up):
    return dict(
        shlex.split(pair)[0].split("=", 1) for pair in re.findall("export (.*)", up.output())
    )


def gone(processes):
    return all(map(is_gone, processes))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_readmes_example_and_a_restart_of_up(typed, scratch):
    _, (_, program), (_, shell), *_ = re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    )
    (scratch / "proj.py").write_text(program)
    up_line, worker_line, producer_line = shell.splitlines()
    up_line = up_line.replace(" up", f" up --data-dir '{scratch}/my data'", 1)
    up = typed(up_line, "Ctrl-C stops")
    env = exports(up)
    worker = typed(worker_line, "[queues]", env)
    producer = typed(producer_line, "rendered", env)
    login = Path(re.search("password are in (.*)", up.output())[1]).read_text().strip()
    address = re.search("Flower is at (.*)", up.output())[1]
    assert (fetch(address).status, fetch(address, login).status) == (401, 200)
    assert login.partition(":")[2] not in up.output()
    assert producer.output().strip() == producer_line.partition("# ")[2]
    assert_one_line(
        command(*shlex.split(up_line, comments=True)[1:], cwd=scratch), "already running"
    )

    worker.stop()
    family = psutil.Process(up.pid).children(recursive=True)
    assert not [c for p in family for c in p.net_connections("inet") if c.laddr.ip != "127.0.0.1"]
    os.kill(up.pid, signal.SIGINT)
    up.wait(PATIENCE)
    assert gone(family)

    up = typed(up_line, "Ctrl-C stops")
    assert exports(up) == env
    script = "import proj; print(proj.app.engine.connect().exec_driver_sql({!r}).scalar(), 'kept')"
    script = script.format("SELECT count(*) FROM taskqueues.jobs WHERE task = 'proj.render'")
    assert typed(f"python -c {shlex.quote(script)}", "kept", env).output() == "1 kept\n"
    family = psutil.Process(up.pid).children(recursive=True)
    os.kill(up.pid, signal.SIGKILL if sys.platform == "linux" else signal.SIGTERM)
    until(lambda: gone(family))


def test_sigterm_ends_up_and_all_that_it_started(typed, scratch):
    up = typed(f"taskqueues up --data-dir '{scratch}/data'", "Ctrl-C stops")
    family = psutil.Process(up.pid).children(recursive=True)
    assert len(family) > 5
    os.kill(up.pid, signal.SIGTERM)
    up.wait(PATIENCE)
    assert gone(family)


def test_a_failed_start_leaves_no_process(scratch):
    (scratch / "proj.py").write_text(
        "import sys, taskqueues\napp = taskqueues.App()\n"
        "if 'beat' in sys.argv: sys.exit('no beat')\n"
    )
    done = command("-A", "proj", "up", "--data-dir", scratch / "data", cwd=scratch)
    assert_one_line(done, "beat did not start: no beat")
    left = [p for p in psutil.process_iter(["cmdline", "cwd"]) if str(scratch) in str(p.info)]
    assert left == []


def test_the_demo(scratch):
    done = command("demo", env=os.environ | {"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stderr
    assert re.search(r"train a model .* succeeded +gpu-box", done.stdout)
    assert re.search(r"os=Android +nobody", done.stdout)
    assert re.search(r"test on a phone .* succeeded +phone", done.stdout)
    assert re.search(r"interval' ran \d+ times", done.stdout)
    assert re.search(r"missed three days did: (\S+, ){3}", done.stdout)
    assert "has no row, and ran 0 times" in done.stdout
    assert list(scratch.iterdir()) == []


def test_the_demo_on_dimension_sets_from_files(scratch):
    sets, bad = scratch / "sets.jsonl", scratch / "bad.jsonl"
    sets.write_text(
        '{"dimensions": {"os": ["a|b"], "pool": ["p"], "gpu": [null]}, "count": 2}\n\n'
        '{"os": "c", "pool": "q"}\n{"id": "x|y"}\n'
    )
    bad.write_text('{"os": "a"}\n{"os": 1.5}\n')
    good, refused = in_parallel(
        lambda: command("demo", "--tasks", sets), lambda: command("demo", "--tasks", sets, bad)
    )
    assert "3 of 3 jobs ran once each" in good.stdout
    assert_one_line(refused, r"bad\.jsonl, line 2: dimension 'os'")


def test_real_fleets_dimension_sets_each_get_a_worker_that_matches(app, world):
    if not (paths := sorted(SHARED_DATA.glob("fleet/tasks_*.jsonl"))):
        pytest.skip("the fleets' data is not beside the checkout")
    sets = [normalise_task(found) for found in read_sets(paths).values()]
    for needs in sets:
        app.matcher.assert_task(needs)
    for number, has in enumerate(derive_workers(sets)):
        app.matcher.assert_bot({"id": number, **has})
    world.drain_scans()
    matches = world.stored_matches()
    assert matches == world.brute_force_matches()
    assert len({queue for _, queue in matches}) == world.count("queues") > 250
