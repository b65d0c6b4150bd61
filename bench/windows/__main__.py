"""Check producers, workers and refusals on Windows: `make windows`.

Windows' Python runs under Wine. PostgreSQL, Redis, the relay and the gateway run on Linux, and
listen on loopback. The exit code is 1 if a check has failed.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from celery.result import AsyncResult

from bench.windows import missing, tasks
from bench.windows.wine import ROOT, Wine
from taskqueues.local.account import scratch_folder
from taskqueues.local.binaries import redis_program
from taskqueues.local.child import Child, stop_all
from taskqueues.local.servers import Postgres
from taskqueues.local.stack import Stack, url_of

APP = "bench.windows.tasks"
PATIENCE = 60
NOT_ON_WINDOWS = ROOT / "tests" / "vectors" / "not_on_windows.json"
WORKER = ("-m", "celery", "-A", APP, "worker")
OURS = ("-m", "taskqueues", "-A", APP)
# libpq prints this under Wine 8. It is Windows' code for a function that a DLL lacks.
WINE_NOISE = "unrecognized win32 error code: 127"
app = tasks.app


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"still false after {PATIENCE} s"
        time.sleep(0.05)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Windows:
    """Runs Python on Windows, with either the servers' URLs or a gateway's URL and a token."""

    def __init__(self, wine: Wine, stack: Stack, env: dict[str, str]) -> None:
        self._python, self._stack = wine.python, stack
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("TASKQUEUES_")}
        self._env |= wine.env | env
        self.is_remote = "TASKQUEUES_GATEWAY_URL" in env

    def run(self, *argv: str, code: int = 0) -> str:
        done = subprocess.run(
            [*self._python, *argv],
            env=self._env,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=3 * PATIENCE,
        )
        assert done.returncode == code, f"exit code {done.returncode}:\n{done.stdout}"
        return done.stdout.replace(WINE_NOISE, "")

    @contextmanager
    def role(self, *argv: str, ready: str, may_log_errors: bool = False) -> Iterator[Child]:
        log = self._stack.logs / f"windows-{time.monotonic_ns()}.log"
        # Wine turns SIGINT into Ctrl-C.
        child = Child(
            "It", [*self._python, *argv], log, ready=ready, stop_signal=signal.SIGINT, env=self._env
        )
        child.start()
        try:
            child.wait_ready()
            yield child
            assert may_log_errors or "Traceback" not in child.output()
        except BaseException:
            print(child.output()[-4000:])
            raise
        finally:
            child.stop()


def check_producer(windows: Windows) -> None:
    printed = windows.run("-m", "bench.windows.producer", "" if windows.is_remote else "direct")
    assert printed.split() == ["3", "4", "5"][: 2 if windows.is_remote else 3], printed


def check_worker(windows: Windows, pool: str) -> None:
    name = f"{pool}-{'remote' if windows.is_remote else 'direct'}"
    needs = {"pool": "office", "machine": name}
    flags = [f"--pool={pool}", "--concurrency=2", f"--hostname={name}@wine", "--loglevel=INFO"]
    flags += [f"--dimension=machine={name}", "--dimension=pool=office", "--resource=seat=1"]

    def send(task: str, *args: object, **options: object) -> AsyncResult:
        return app.tasks[f"windows.{task}"].apply_async(args, dimensions=needs, **options)

    def running(result: AsyncResult) -> AsyncResult:
        until(lambda: app.jobs.get(result.id).state == "running")
        return result

    with windows.role(*WORKER, *flags, ready="@wine ready.") as worker:
        assert send("platform").get(PATIENCE) == "win32"
        assert send("flaky").get(PATIENCE) == 1
        many = [send("add", n, 1) for n in range(100)]
        assert [each.get(PATIENCE) for each in many] == list(range(1, 101))

        began = time.monotonic()
        for each in [send("platform", 0.1, resources={"seat": 1}) for _ in range(10)]:
            each.get(PATIENCE)
        print(f"     ten jobs of 0.1 s that share one resource: {time.monotonic() - began:.1f} s")

        (talk := send("talk")).get(PATIENCE)
        lines = ("printed: żółw 🐢", "logged", "from a program")
        until(lambda: all(line in app.jobs.log(talk.id) for line in lines))

        if not windows.is_remote:
            send("write", name).get(PATIENCE)
            with app.engine.connect() as connection:
                labels = connection.exec_driver_sql("SELECT label FROM written").scalars().all()
            assert labels.count(name) == 1

        assert send("nap", 0.01).get(PATIENCE) == "win32"
        late = send("nap", 600, time_limit=1)
        assert "TimeLimitExceeded" in repr(late.get(PATIENCE, propagate=False))
        app.jobs.cancel(running(send("nap", 600)).id, terminate=True)
        until(lambda: "stopping it" in worker.output())

        last = running(send("platform", 2))
        worker.ask_to_stop()
        assert last.get(PATIENCE) == "win32"
        until(lambda: not worker.alive)
        assert "Warm shutdown" in worker.output()


def check_plain_worker(windows: Windows, pool: str) -> None:
    flags = (f"--pool={pool}", "--queues=windows", "--loglevel=INFO", "--task-events")
    with windows.role(*WORKER, *flags, "--hostname=plain@wine", ready="@wine ready."):
        assert tasks.platform.apply_async(queue="windows").get(PATIENCE) == "win32"
        assert app.control.ping(["plain@wine"], timeout=PATIENCE, limit=1)


def check_reconnecting(windows: Windows, redis: Child) -> None:
    flags = ("--pool=threads", "--queues=windows", "--loglevel=INFO")
    with windows.role(*WORKER, *flags, ready=" ready.", may_log_errors=True) as worker:
        redis.kill()
        until(lambda: "Cannot connect" in worker.output())
        redis.start()
        redis.wait_ready()
        assert tasks.platform.apply_async(queue="windows").get(PATIENCE) == "win32"


def check_roles(windows: Windows, stack: Stack) -> None:
    """Replace the relay on Linux with one on Windows, and start beat and Flower there."""
    stack.retire([role for role in stack.roles if role.name == "relay"])
    beat = ("-m", "celery", "-A", APP, "beat", "-l", "INFO", "--scheduler=celery.beat:Scheduler")
    port = free_port()
    try:
        with (
            windows.role(*OURS, "relay", ready="Relay ready"),
            windows.role(*beat, ready="Sending due task"),
            windows.role(*OURS, "flower", f"--port={port}", ready="Flower is at"),
            closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as flower,
        ):
            assert tasks.add.delay(1, 2).get(PATIENCE) == 3
            flower.request("GET", "/queues")
            assert flower.getresponse().status == 200
    finally:
        stack.relay().wait_ready()


def check_commands(windows: Windows) -> None:
    job = tasks.talk.delay()
    job.get(PATIENCE)
    until(lambda: "from a program" in app.jobs.log(job.id))
    assert "up to date" in windows.run(*OURS, "migrate")
    assert "answers" in windows.run(*OURS, "status")
    assert "succeeded" in windows.run(*OURS, "jobs", "show", job.id)
    assert "from a program" in windows.run(*OURS, "jobs", "log", job.id)


def check_hung_connection(windows: Windows) -> None:
    printed = windows.run("-m", "bench.windows.hung")
    assert "interrupted" in printed, printed


def check_refusal(windows: Windows, *argv: str) -> None:
    [line] = windows.run(*argv, code=1).strip().splitlines()
    assert "does not work on Windows; " in line, line
    print(f"     {line}")


def record_missing_names(windows: Windows) -> None:
    there, lacking = json.loads(windows.run("-m", missing.__name__)), dict[str, str | None]()
    for module, names in missing.names().items():
        lacking[module] = there[module] and " ".join(sorted({*(names or ())} - {*there[module]}))
    NOT_ON_WINDOWS.write_text(json.dumps(lacking, indent=2) + "\n")


def start_linux_side(undo: ExitStack) -> tuple[Stack, Child]:
    """Return the roles, and the Redis server."""
    folder = scratch_folder()
    undo.callback(shutil.rmtree, folder)
    pg_port, redis_port = free_port(), free_port()
    postgres = _OnLoopback(folder, pg_port)
    argv = ["--bind", "127.0.0.1", "--port", str(redis_port), "--save", "", "--dir", str(folder)]
    redis = Child("Redis", [redis_program(), *argv], folder / "redis.log", ready="Ready to accept")
    for server in (postgres, redis):
        undo.callback(server.stop)
        server.start()
        server.wait_ready()
    env = {
        "TASKQUEUES_DATABASE_URL": postgres.url(),
        "TASKQUEUES_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
    }
    os.environ.update(env)
    undo.callback(app.close)
    app._migrate()
    with app.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE written (label text)")
    stack = Stack(APP, folder, env)
    undo.callback(lambda: stop_all(stack.roles))
    stack.relay()
    stack.beat()
    stack.worker("linux", "--concurrency=2")
    stack.wait_ready()
    return stack, redis


class _OnLoopback(Postgres):
    def __init__(self, folder: Path, port: int) -> None:
        self._port = port
        options = {"listen_addresses": "127.0.0.1", "port": str(port), "fsync": "off"}
        super().__init__(folder, folder, folder / "postgres.log", options)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self._port}/{database}"


def list_checks(
    direct: Windows, remote: Windows, stack: Stack, redis: Child
) -> dict[str, Callable[[], None]]:
    checks: dict[str, Callable[[], None]] = {}
    for how, windows in {"direct": direct, "remote": remote}.items():
        checks[f"{how} producer"] = partial(check_producer, windows)
        for pool in ("threads", "asyncio"):
            checks[f"{how} {pool} worker"] = partial(check_worker, windows, pool)
    for pool in ("threads", "solo", "gevent"):
        checks[f"plain {pool} worker"] = partial(check_plain_worker, direct, pool)
    checks["reconnecting to Redis"] = partial(check_reconnecting, direct, redis)
    checks["relay, beat and Flower"] = partial(check_roles, direct, stack)
    checks["closing a hung connection"] = partial(check_hung_connection, direct)
    checks["commands"] = partial(check_commands, direct)
    refused = {
        "prefork": WORKER,
        "--device": (*WORKER, "--pool=threads", "--device=gpu=0"),
        **{command: (*OURS, command) for command in ("up", "demo", "gateway")},
    }
    for name, argv in refused.items():
        checks[f"refusal of {name}"] = partial(check_refusal, direct, *argv)
    return checks


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.windows", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the checks whose names have one")
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / "build" / "windows",
        help="where to keep the downloads and Wine's prefix",
    )
    parser.add_argument("--record", action="store_true", help=f"rewrite {NOT_ON_WINDOWS.name}")
    options = parser.parse_args()
    os.chdir(ROOT)
    failed = 0
    with ExitStack() as undo:
        wine = Wine(options.folder)
        undo.callback(wine.stop)
        wine.install()
        stack, redis = start_linux_side(undo)
        grant = ["tokens", "create", "wine", "--work=office", "--submit=windows.*"]
        token = subprocess.check_output([sys.executable, *OURS, *grant], text=True).split()[0]
        login = {"TASKQUEUES_GATEWAY_URL": url_of(stack.gateway()), "TASKQUEUES_TOKEN": token}
        direct, remote = Windows(wine, stack, stack.env), Windows(wine, stack, login)
        if options.record:
            record_missing_names(direct)
        for name, check in list_checks(direct, remote, stack, redis).items():
            if options.words and not any(word in name for word in options.words):
                continue
            try:
                check()
                print(f"ok   {name}", flush=True)
            except Exception:  # noqa: BLE001 - the other checks still run
                failed += 1
                print(f"{traceback.format_exc()}FAIL {name}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
