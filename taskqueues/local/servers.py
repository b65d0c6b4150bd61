"""Private PostgreSQL and Redis servers, which listen only on Unix sockets in private folders."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import psycopg2
import redis

from taskqueues.errors import TaskQueuesError
from taskqueues.local.account import as_server, private_folder
from taskqueues.local.binaries import postgres_folder, redis_program
from taskqueues.local.child import Child
from taskqueues.model.text import printable

# Not "taskqueues": PostgreSQL's default search path starts with the schema named after the user, so
# the application's own tables would be created in our schema.
_USER = "postgres"


class Postgres(Child):
    def __init__(
        self, folder: Path, sockets: Path, log: Path, options: Mapping[str, str] | None = None
    ) -> None:
        data = private_folder(folder / "postgres", for_server=True) / "data"
        self.sockets = private_folder(sockets / "pg", for_server=True)
        # A data directory can only be opened by the major version that created it, which is in
        # PG_VERSION.
        made_by = data / "PG_VERSION"
        programs = postgres_folder(int(made_by.read_text()) if made_by.exists() else None)
        # Drop variables such as PGPORT and PGDATA, which could point these programs somewhere else.
        env = {k: v for k, v in os.environ.items() if not k.startswith("PG")} | {"LC_ALL": "C"}
        if not made_by.exists():
            _initdb(programs, data, env)
        settings = {
            "listen_addresses": "",
            "port": "5432",
            "unix_socket_directories": f'"{self.sockets}"',
            "max_connections": "200",
            **(options or {}),
        }
        super().__init__(
            "PostgreSQL",
            [programs / "postgres", "-D", data, *(f"--{k}={v}" for k, v in settings.items())],
            log,
            ready=self._answers,
            stop_signal=signal.SIGINT,
            kill_signal=signal.SIGQUIT,  # unlike SIGKILL, this also stops the backends
            env=env,
            **as_server(),
        )

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{_USER}@/{database}?host={quote(str(self.sockets))}&port=5432"

    def _answers(self) -> bool:
        try:
            psycopg2.connect(self.url(), connect_timeout=2).close()
        except psycopg2.OperationalError:
            return False
        return True


class Redis(Child):
    """A Redis with persistence turned off. Relays rebuild its contents from PostgreSQL."""

    def __init__(self, sockets: Path, log: Path) -> None:
        folder = private_folder(sockets / "redis")
        self.socket = folder / "redis.sock"
        settings = {
            "port": "0",
            "unixsocket": str(self.socket),
            "unixsocketperm": "700",
            "dir": str(folder),
            "save": "",
            "maxmemory-policy": "noeviction",
        }
        argv = [part for key, value in settings.items() for part in (f"--{key}", value)]
        super().__init__("Redis", [redis_program(), *argv], log, ready=self._answers)

    @property
    def url(self) -> str:
        return f"redis+socket://{quote(str(self.socket))}"

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(f"unix://{quote(str(self.socket))}", socket_timeout=5)

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def _initdb(programs: Path, data: Path, env: Mapping[str, str]) -> None:
    # Create it under another name and rename it at the end, so that an interrupted `initdb` does
    # not leave a half-built data directory.
    unfinished = data.with_name("unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    argv = ["-D", str(unfinished), "-U", _USER, "--auth=trust", "-E", "UTF8", "--no-locale"]
    done = subprocess.run(
        [programs / "initdb", *argv], capture_output=True, text=True, env=env, **as_server()
    )
    if done.returncode:
        raise TaskQueuesError(f"initdb failed: {printable(' '.join(done.stderr.split()))}")
    unfinished.rename(data)
