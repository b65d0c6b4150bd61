"""Trouble for servers that a chaos run or a test has started. Each lasts for a `with` block."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg2

from taskqueues.local.account import as_server, private_folder
from taskqueues.local.servers import Postgres, Redis

_MORE_THAN_ANY_LIMIT = 1000


@contextmanager
def no_free_connection(url: str) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(psycopg2.OperationalError):
            for _ in range(_MORE_THAN_ANY_LIMIT):
                held.enter_context(closing(psycopg2.connect(url, connect_timeout=2)))
        yield


@contextmanager
def locked_jobs(url: str) -> Iterator[None]:
    with closing(psycopg2.connect(url, connect_timeout=2)) as connection:
        connection.cursor().execute("LOCK taskqueues.live_jobs")
        yield


@contextmanager
def statement_timeout(url: str) -> Iterator[None]:
    """Every session gets it, the open ones too."""
    with closing(psycopg2.connect(url, connect_timeout=2)) as connection:
        connection.autocommit = True

        def configure(change: str) -> None:
            for statement in (f"ALTER SYSTEM {change}", "SELECT pg_reload_conf()"):
                connection.cursor().execute(statement)

        connection.cursor().execute("SET statement_timeout = 0")
        configure("SET statement_timeout = '1s'")
        try:
            yield
        finally:
            configure("RESET statement_timeout")


@contextmanager
def full(redis: Redis) -> Iterator[None]:
    with redis.client() as client:
        client.config_set("maxmemory", 1)
    try:
        yield
    finally:
        with redis.client() as client:
            client.config_set("maxmemory", 0)


@contextmanager
def hot_standby(primary: Postgres, folder: Path) -> Iterator[Postgres]:
    data = private_folder(folder / "postgres", for_server=True) / "data"
    copy = [Path(primary.argv[0]).with_name("pg_basebackup"), "-d", primary.url(), "-D", data]
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    subprocess.run([*map(str, copy), *options], check=True, **as_server())
    standby = Postgres(folder, folder, folder / "standby.log", {"fsync": "off"})
    standby.start()
    try:
        standby.wait_ready()
        yield standby
    finally:
        standby.kill()
