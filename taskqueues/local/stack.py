"""The local stack: PostgreSQL and Redis, unless the app has its own, and any of our roles."""

import fcntl
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from taskqueues.app import App
from taskqueues.broker.connection import Broker
from taskqueues.db import framework
from taskqueues.errors import TaskQueuesError
from taskqueues.local.account import (
    passable_folder,
    private_folder,
    scratch_folder,
    server_can_enter,
)
from taskqueues.local.addresses import kept_socket_folder
from taskqueues.local.child import Child, stop_all
from taskqueues.local.servers import Postgres, Redis
from taskqueues.settings import Settings
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.worker.bot.options import VARIABLES

DATABASE_URL = "TASKQUEUES_DATABASE_URL"
BROKER_URL = "TASKQUEUES_BROKER_URL"

# Socket paths are limited to about 100 bytes, and the servers add some 20 to the folder's.
_MAX_SOCKET_FOLDER = 75
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FLOWER_READY = "Flower is at "
_GATEWAY_READY = "Gateway ready at "


class Stack:
    """Starts and tracks the processes of one app. `app_path` is the value to pass to `-A`."""

    child_class = Child

    def __init__(self, app_path: str, folder: Path, env: Mapping[str, str]) -> None:
        self.app_path = app_path
        self.folder = folder
        self.logs = private_folder(folder / "logs")
        # What a process needs in its environment to join the stack.
        self.env = dict(env)
        self.postgres: Postgres | None = None
        self.redis: Redis | None = None
        self.roles: list[Child] = []

    def relay(self, name: str = "relay") -> Child:
        return self.role(name, ["taskqueues", "-A", self.app_path, "relay"], "Relay ready")

    def beat(self, name: str = "beat", env: Mapping[str, str] | None = None) -> Child:
        # The in-memory scheduler writes no schedule file. We need none, because all of our entries
        # repeat within a minute.
        argv = ["beat", "--loglevel=INFO", "--scheduler=celery.beat:Scheduler"]
        return self.role(name, ["celery", "-A", self.app_path, *argv], "beat: Starting", env)

    def flower(self, *options: str, port: int = 0, env: Mapping[str, str] | None = None) -> Child:
        argv = ["taskqueues", "-A", self.app_path, "flower", "--address=127.0.0.1"]
        return self.role("flower", [*argv, f"--port={port}", *options], _FLOWER_READY, env)

    def system_worker(self, name: str = "system", *options: str) -> Child:
        return self.worker(name, "--concurrency=2", "-Q", ",".join(SYSTEM_QUEUES), *options)

    def worker(self, name: str, *options: str, env: Mapping[str, str] | None = None) -> Child:
        argv = ["worker", f"--hostname={name}@local", "--loglevel=INFO"]
        argv += ["--without-mingle", "--without-gossip", *options]
        return self.role(name, ["celery", "-A", self.app_path, *argv], "@local ready.", env)

    def gateway(self, port: int = 0, name: str = "gateway") -> Child:
        argv = ["taskqueues", "-A", self.app_path, "gateway", "--address=127.0.0.1"]
        return self.role(name, [*argv, f"--port={port}"], _GATEWAY_READY)

    def role(
        self, name: str, module: Sequence[str], ready: str, env: Mapping[str, str] | None = None
    ) -> Child:
        # Leave out the variables that give a worker its dimensions. If they are set in this shell,
        # they are meant for the user's own workers.
        inherited = {k: v for k, v in os.environ.items() if k not in VARIABLES}
        child = self.child_class(
            name,
            [sys.executable, "-m", *module],
            self.logs / f"{name}.log",
            ready=ready,
            env={**inherited, "PYTHONUNBUFFERED": "1", **self.env, **(env or {})},
        )
        self.roles.append(child)
        child.start()
        return child

    def wait_ready(self) -> None:
        for role in self.roles:
            role.wait_ready()

    def retire(self, roles: Sequence[Child]) -> None:
        stop_all(roles)
        self.roles = [role for role in self.roles if role not in roles]

    def check(self) -> None:
        """Raise if any of the stack's processes has died."""
        for child in (self.postgres, self.redis, *self.roles):
            if child and not child.alive:
                raise child.failure("ended")


def address_of(flower: Child) -> str:
    flower.wait_ready()
    return flower.output().rpartition(_FLOWER_READY)[2].partition("\n")[0]


def url_of(gateway: Child) -> str:
    gateway.wait_ready()
    return gateway.output().rpartition(_GATEWAY_READY)[2].split()[0]


@contextmanager
def local_stack(
    app: App, app_path: str, folder: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Stack]:
    """Start the servers that `app` has no URL for, point it at them, and migrate.

    Data goes in `folder`, or else in one that is removed afterwards. `app` must not have been used.
    """
    with ExitStack() as undo:
        undo.enter_context(_signals_interrupt())
        folder = _claim(undo, folder) if folder else _scratch(undo)
        sockets = folder
        if len(os.fsencode(folder)) > _MAX_SOCKET_FOLDER:
            sockets = kept_socket_folder(folder)
            undo.callback(shutil.rmtree, sockets, ignore_errors=True)
        stack = Stack(app_path, folder, env or {})
        undo.callback(_stop, stack, app)

        if not framework.current().database_url(Settings.load(app.conf).database_url):
            stack.postgres = Postgres(folder, sockets, stack.logs / "postgres.log")
            stack.env[DATABASE_URL] = app.conf[DATABASE_URL.lower()] = stack.postgres.url()
        if not app.conf.broker_url:
            stack.redis = Redis(sockets, stack.logs / "redis.log")
            stack.env[BROKER_URL] = app.conf.broker_url = stack.redis.url
        for server in filter(None, (stack.postgres, stack.redis)):
            server.start()
            server.wait_ready()
        app._migrate()
        with closing(Broker(app, timeout=5)) as broker:
            broker.ping()
        yield stack


def _stop(stack: Stack, app: App) -> None:
    for number in _STOP_SIGNALS:  # a second Ctrl-C must not leave the servers running
        signal.signal(number, signal.SIG_IGN)
    stop_all(stack.roles)
    app.close()
    stop_all([server for server in (stack.postgres, stack.redis) if server])


def _scratch(undo: ExitStack) -> Path:
    folder = scratch_folder()
    undo.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _claim(undo: ExitStack, folder: Path) -> Path:
    """Create the data folder and lock it, so that only one stack uses it at a time."""
    try:
        folder = passable_folder(folder.resolve())
        lock = undo.enter_context((folder / "lock").open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TaskQueuesError(f"a stack is already running in {folder}; stop it first") from None
    except OSError as error:
        raise TaskQueuesError(f"{folder} cannot be used: {error.strerror}") from None
    if not server_can_enter(folder):
        raise TaskQueuesError(
            f"PostgreSQL cannot run as root, and other users cannot enter {folder}; "
            "choose another --data-dir"
        )
    return folder


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt` too, so that we clean up after them."""
    previous = {
        number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
