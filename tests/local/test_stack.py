"""`up` and `demo`, as a user types them."""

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

from taskqueues.local.addresses import KeptPort, kept_socket_folder
from taskqueues.local.child import Child
from taskqueues.local.demo.fleet import derive_workers, read_sets
from taskqueues.model.dimensions import normalise_task
from tests.support import (
    PATIENCE,
    ROOT,
    SHARED_DATA,
    assert_one_line,
    command,
    fetch,
    in_parallel,
    until,
)

BIN = Path(sys.executable).parent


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


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def gone(processes):
    return all(map(is_gone, processes))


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
    assert fetch(re.search("gateway is at (.*);", up.output())[1] + "/v1/jobs").status == 401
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

    urls = re.findall(r"http://\S+", up.output())
    up = typed(up_line, "Ctrl-C stops")
    assert exports(up) == env
    assert re.findall(r"http://\S+", up.output()) == urls
    script = "import proj; print(proj.app.engine.connect().exec_driver_sql({!r}).scalar(), 'kept')"
    script = script.format("SELECT count(*) FROM taskqueues.jobs WHERE task = 'proj.render'")
    assert typed(f"python -c {shlex.quote(script)}", "kept", env).output() == "1 kept\n"
    family = psutil.Process(up.pid).children(recursive=True)
    os.kill(up.pid, signal.SIGKILL if sys.platform == "linux" else signal.SIGTERM)
    until(lambda: gone(family))


def test_the_tutorial_from_an_empty_folder(typed, scratch):
    """In the page's outputs, three dots stand for any text."""
    page = (ROOT / "docs" / "getting-started.md").read_text()
    env = {"PATH": f"{BIN}:{os.environ['PATH']}"}

    def output_of(line):
        given = {"shell": True, "cwd": scratch, "env": os.environ | env, "text": True}
        return subprocess.run(line, stdout=subprocess.PIPE, **given).stdout.strip()

    def check(line, expected):
        if assigned := re.fullmatch(r"(\w+)=\$\((.*)\)", line):
            env[assigned[1]] = output_of(assigned[2])
            return
        pattern = re.compile(".*".join(map(re.escape, expected.strip().split("..."))), re.DOTALL)
        # A command that only looks may have to be repeated, until the workers have caught up.
        only_looks = re.search("explain|tree|show", line)
        until(lambda: pattern.fullmatch(output_of(line)), PATIENCE if only_looks else 0)

    for language, block in re.findall(r"```(python|sh|console)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            (scratch / re.match(r"# (\S+)", block)[1]).write_text(block)
        elif block.startswith("taskqueues"):
            env |= exports(up := typed(f"{block} --data-dir '{scratch}/data'", "Ctrl-C stops"))
        elif language == "sh":
            typed(block, "[queues]", env)
        for line, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            check(line, expected)

    login = Path(re.search("password are in (.*)", up.output())[1]).read_text().strip()
    base = re.search("Flower is at (.*)/queues", up.output())[1]
    for path, text in (("queues", "os=Mac"), ("bots", "linux@farm"), ("jobs", "farm.release")):
        until(lambda path=path, text=text: text in fetch(f"{base}/{path}", login).text)


def test_a_port_that_is_taken_is_replaced_with_a_warning(scratch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert KeptPort(scratch, "flower").keep(f"http://127.0.0.1:{port}/queues") is None
        kept = KeptPort(scratch, "flower")
        assert kept.choose() == 0
    assert kept.choose() == port
    assert f"Port {port} is not free" in kept.keep("http://127.0.0.1:5555")
    for garbled in ("", "junk", "99999"):
        (scratch / "flower.port").write_text(garbled)
        assert KeptPort(scratch, "flower").choose() == 0


def test_a_data_folder_too_long_for_sockets_keeps_their_folder(scratch):
    first = kept_socket_folder(scratch)
    first.rmdir()
    assert kept_socket_folder(scratch) == first
    first.rmdir()


def test_sigterm_ends_up_and_all_that_it_started(typed, scratch):
    up = typed(f"taskqueues up --data-dir '{scratch}/data'", "Ctrl-C stops")
    family = psutil.Process(up.pid).children(recursive=True)
    assert len(family) > 5
    os.kill(up.pid, signal.SIGTERM)
    up.wait(PATIENCE)
    assert gone(family)


@pytest.mark.processes
def test_a_failed_start_leaves_no_process(scratch):
    (scratch / "proj.py").write_text(
        "import sys, taskqueues\napp = taskqueues.App()\n"
        "if 'beat' in sys.argv: sys.exit('no beat')\n"
    )
    done = command("-A", "proj", "up", "--data-dir", scratch / "data", cwd=scratch)
    assert_one_line(done, "beat did not start: no beat")
    left = [p for p in psutil.process_iter(["cmdline", "cwd"]) if str(scratch) in str(p.info)]
    assert left == []


@pytest.mark.processes
def test_the_demo(scratch):
    done = command("demo", env=os.environ | {"TMPDIR": str(scratch)})
    assert done.returncode == 0, done.stderr
    assert re.search(r"train a model .* succeeded +gpu-box", done.stdout)
    assert re.search(r"os=Android +nobody", done.stdout)
    assert re.search(r"test on a phone .* succeeded +phone", done.stdout)
    assert re.search(r"interval' ran \d+ times", done.stdout)
    assert re.search(r"missed three days did: (\S+, ){3}", done.stdout)
    moved = re.search(r"(\S+) did epochs 1 2 3\n +(\S+) did epochs 4 5 6\n", done.stdout)
    assert moved
    assert set(moved.groups()) == {"gpu-box", "builder"}
    assert re.search(r"/office-mac@local printed '.*Notarising build 7.*, notarised'", done.stdout)
    assert "has no row, and ran 0 times" in done.stdout
    assert list(scratch.iterdir()) == []


@pytest.mark.processes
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
