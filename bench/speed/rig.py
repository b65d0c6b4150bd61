"""What the scenarios share: a fresh stack with every role, workers, and timing."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import create_engine

from bench.speed import delay, marks, ours, plain
from taskqueues import enqueue_many
from taskqueues.local.stack import DATABASE_URL, Stack, local_stack
from taskqueues.store.lifecycle.transitions import LIVE, is_in
from taskqueues.store.system import SYSTEM_QUEUES

RUNS = 3

Figures = dict[str, Any]


class Rig:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._engine = ours.app.engine

    def start_roles(self) -> None:
        self.sql("DELETE FROM taskqueues.presence")
        self.stack.relay()
        self.stack.beat()
        self.stack.wait_ready()
        for queue in SYSTEM_QUEUES:
            self.stack.worker(queue, "--concurrency=1", "-Q", queue, "--loglevel=WARNING")
        self.wait_until_none("taskqueues.presence HAVING count(*) < 5")

    def add_a_millisecond(self) -> None:
        """Slow down each flush of PostgreSQL, and each round trip to it and to Redis."""
        self.sql("ALTER SYSTEM SET commit_delay = 1000")
        self.sql("ALTER SYSTEM SET commit_siblings = 0")
        self.sql("SELECT pg_reload_conf()")
        self.stack.retire(self.stack.roles)
        self._engine.dispose()
        # Move each server's socket aside, and listen in its place.
        for path in [each for each in self.stack.folder.rglob("*") if each.is_socket()]:
            moved = path.rename(path.with_name("direct.sock"))
            argv = ["bench.speed.delay", str(path), str(moved), "0.001"]
            self.stack.role(f"delay-{path.parent.name}", argv, delay.READY).wait_ready()
        self.start_roles()

    def copy_database(self, name: str) -> None:
        """No role may be running, since nobody else may be connected to the original."""
        self._engine.dispose()
        self.sql("""
            SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()
        """)
        self.sql(f"CREATE DATABASE {name} TEMPLATE postgres")

    @contextmanager
    def on_database(self, name: str) -> Iterator[None]:
        """Point `fill`, `sql` and new roles at another database, with nothing left in Redis."""
        assert self.stack.postgres
        assert self.stack.redis
        with self.stack.redis.client() as client:
            client.flushall()
        before = self._engine, self.stack.env[DATABASE_URL]
        self._engine = create_engine(self._engine.url.set(database=name))
        self.stack.env[DATABASE_URL] = self.stack.postgres.url(name)
        try:
            yield
        finally:
            self._engine.dispose()
            self._engine, self.stack.env[DATABASE_URL] = before

    @contextmanager
    def running(self, *module: str, count: int = 1, **env: str) -> Iterator[None]:
        children = [self.stack.role(f"timed{n}", module, "", env) for n in range(count)]
        try:
            yield
        finally:
            self.stack.retire(children)

    def worker(self, *options: str, app_path: str = ours.APP_PATH) -> Any:
        """Both kinds get the same pool: prefork, with a process for each of two cores."""
        common = ("--concurrency=2", "--without-mingle", "--without-gossip", "-n", "timed@local")
        return self.running("celery", "-A", app_path, "worker", *common, *options)

    def plain_worker(self, *options: str) -> Any:
        return self.worker(*options, app_path=plain.APP_PATH)

    def fill(self, task: Any, jobs: int, *args: object, **options: Any) -> None:
        with self._engine.begin() as connection:
            calls = [task.s(mark, *args) for mark in marks.marks_for(jobs)]
            enqueue_many(connection, calls, **options)

    def sql(self, statement: str) -> Any:
        with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    def wait_until_none(self, rows: str) -> None:
        while self.sql(f"SELECT 1 FROM {rows} LIMIT 1"):
            self.stack.check()
            time.sleep(0.05)

    def settle(self) -> None:
        """Let the jobs of one measurement finish before the next."""
        for queue in ("celery", *SYSTEM_QUEUES):
            for state in LIVE:
                self.wait_until_none(
                    f"taskqueues.live_jobs WHERE {is_in(state)} AND queue = '{queue}'"
                )


@contextmanager
def rigged(env: Mapping[str, str]) -> Iterator[Rig]:
    with local_stack(ours.app, ours.APP_PATH, env=env) as stack:
        os.environ.update(stack.env, **{marks.VARIABLE: str(stack.folder / "marks")})
        marks.clear()
        rig = Rig(stack)
        rig.start_roles()
        yield rig


def in_turn(runs: int, /, **measures: Callable[[], float]) -> list[dict[str, float]]:
    """Take the measures in turn, so that a slow minute falls on all of them."""
    return [{name: measure() for name, measure in measures.items()} for _ in range(runs)]


def summary(rounds: list[dict[str, float]], name: str, other: str) -> Figures:
    """Return both medians, and the median and the range of the rounds' own ratios."""
    ratios = [each[name] / each[other] for each in rounds]
    return {key: statistics.median(each[key] for each in rounds) for key in (name, other)} | {
        "ratio": statistics.median(ratios),
        "least and greatest ratio": [min(ratios), max(ratios)],
    }


def medians(runs: int = RUNS, /, **measures: Callable[[], float]) -> dict[str, float]:
    rounds = in_turn(runs, **measures)
    return {name: statistics.median(each[name] for each in rounds) for name in measures}


def microseconds(call: Callable[[int], object], times: int = 1500) -> float:
    spent = []
    for number in range(times):
        began = time.perf_counter()
        call(number)
        spent.append(time.perf_counter() - began)
    return statistics.median(spent) * 1e6
