"""Helpers that look at a test's world from outside the library."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from taskqueues import enqueue
from taskqueues.db.sql import DriverTransaction, as_text
from taskqueues.local.account import as_server, private_folder
from taskqueues.local.child import Child
from taskqueues.local.demo.stage import satisfies
from taskqueues.local.stack import Stack
from taskqueues.matching import scans
from taskqueues.matching.tidy import tidy
from taskqueues.model.attempts import Delivery
from taskqueues.model.messages.ticket import ticket_for
from taskqueues.model.records import Lane, Taken
from taskqueues.store.lifecycle.prune import prune
from taskqueues.store.queries.report import ENDED_ROWS, LIVE_ROWS
from tests import forked
from tests.project import effect

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
PATIENCE = 60
# A row for each job, live or ended. Each test's database also has it as the view `all_jobs`.
ALL_JOBS = f"""
    SELECT job.*, envelope, body, on_end, priority, route, created_at, tags,
        generation, key_digest, queued_at, token
    FROM ({LIVE_ROWS} UNION ALL {ENDED_ROWS}) AS job JOIN taskqueues.payloads USING (id)
    LEFT JOIN (
        SELECT id, generation, key_digest, queued_at, token FROM taskqueues.live_jobs
    ) AS live USING (id)
"""


def until(condition, patience=PATIENCE):
    """Return the condition's first true value, or fail."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {patience} s: {condition}"
        time.sleep(0.03)
    return value


def throughout(seconds, condition):
    """Check that something stays true, where only the passing of time can show it."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.05)


def missing_from(new, old, *, values=True, path=""):
    """List the places where `new` lacks a field that `old` has, or has another value there."""
    if isinstance(old, dict) and isinstance(new, dict):
        lacking, shared = [f"{path}/{key}" for key in old if key not in new], old.keys() & new
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        lacking, shared = [], range(len(old))
    else:
        same = old == new if values else not isinstance(old, dict)
        return [] if same else [f"{path}: {old!r} became {new!r}"]
    for key in shared:
        lacking += missing_from(new[key], old[key], values=values, path=f"{path}/{key}")
    return lacking


@contextmanager
def after_each_statement(call):
    """Call this with each of the library's own statements, which SQLAlchemy's events do not see."""
    fetch = DriverTransaction.fetch

    def fetch_and_call(transaction, statement, params):
        fetched = fetch(transaction, statement, params)
        call(as_text(statement, params)[0].text)
        return fetched

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DriverTransaction, "fetch", fetch_and_call)
        yield


def in_parallel(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def command(*argv, module="taskqueues", **options):
    env = options.get("env", os.environ)
    if options.keys() <= {"env"} and forked.can_fork(argv, env):
        return forked.run([module, *argv], env, timeout=200)
    argv = [sys.executable, "-m", module, *map(str, argv)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=200, **options)


def assert_one_line(done, pattern):
    lines = [line for line in done.stderr.splitlines() if line.strip()]
    # Celery warns on its own account when it runs as root.
    lines = [
        line
        for line in lines
        if not re.search(r"\be?uid\b|superuser|absolutely|warnings.warn", line)
    ]
    assert done.returncode == 1, done.stderr
    assert len(lines) == 1, done.stderr
    assert re.search(pattern, lines[0]), done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def effects(count, *args):
    return [effect.s(str(n), *args) for n in range(count)]


def declare(app, name, *limits):
    def nothing():
        pass

    return app.task(nothing, name=name, limits=limits, shared=False, lazy=False)


def once_each(count):
    return {str(n): 1 for n in range(count)}


def fetch(url, login=None):
    """Return the response, whatever its status, with its body as `text`."""
    request = urllib.request.Request(url)
    if login:
        request.add_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return SimpleNamespace(status=response.status, text=response.read().decode())


def program(name):
    """Find a program that `.ci/run` installs, and that a developer's machine may lack."""
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def pooler(cluster, postgres, database):
    """Start PgBouncer in transaction mode with four connections, and return its URL."""
    folder = private_folder(cluster.folder / "bouncer", for_server=True)
    (folder / "ini").write_text(
        f"[databases]\n{database} = host={postgres.sockets} port=5432 user=postgres\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 4\n"
    )
    (folder / "ini").chmod(0o644)
    argv = [program("pgbouncer"), folder / "ini"]
    bouncer = Child("pgbouncer", argv, cluster.logs / "bouncer", ready="process up", **as_server())
    cluster.roles.append(bouncer)
    bouncer.start()
    bouncer.wait_ready()
    return f"postgresql://postgres@/{database}?host={folder}&port=6432"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def frozen(child):
    root = psutil.Process(child.pid)
    root.suspend()
    family = [root, *root.children(recursive=True)]
    signal_all(family, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(family, signal.SIGCONT)


def signal_all(processes, number):
    for process in processes:
        try:
            process.send_signal(number)
        except psutil.NoSuchProcess:
            continue


def restart(server):
    server.kill()
    server.start()
    server.wait_ready()


class Cluster(Stack):
    child_class = forked.ForkedChild

    def worker(self, name, *options, env=None):
        """Each bot has a temporary folder of its own, as if it had a host to itself."""
        ids = re.findall(r"\bid=([\w.-]+)", " ".join(map(str, options)))
        return super().worker(name, *options, env=self.host([*ids, name][0]) | (env or {}))

    def host(self, name):
        """Return the environment of a process on this imaginary host."""
        (folder := self.folder / "hosts" / name).mkdir(parents=True, exist_ok=True)
        return {"TMPDIR": str(folder)}

    def plain_worker(self, name="w", *options, **kwargs):
        return self.worker(name, "--concurrency=2", *options, **kwargs)

    def bot(self, name, *dimensions, options=(), **kwargs):
        flags = [f"--dimension={pair}" for pair in dimensions]
        return self.worker(name, "--concurrency=1", *flags, *options, **kwargs)

    def standard(self, *options):
        """Start a relay and one worker without dimensions, and return the worker."""
        self.relay()
        worker = self.plain_worker("w", *options)
        self.wait_ready()
        return worker


class World:
    def __init__(self, app, redis, folder):
        self.app = app
        self.redis = redis.client()
        self.folder = folder
        self._offset = 0

    @property
    def parts(self):
        return self.app._parts

    @property
    def db(self):
        return self.parts.db

    def tidy(self):
        return tidy(self.db, self.parts.settings, self.parts.hints)

    def prune(self):
        return prune(self.db, self.parts.settings)

    def sql(self, statement, **params):
        with self.app.engine.begin() as connection:
            result = connection.execute(text(statement), params)
            return result.all() if result.returns_rows else None

    def value(self, statement, **params):
        return self.sql(statement, **params)[0][0]

    def count(self, table, where="true", **params):
        rows = f"({ALL_JOBS}) AS jobs" if table == "jobs" else f"taskqueues.{table}"
        return self.value(f"SELECT count(*) FROM {rows} WHERE {where}", **params)

    def delete_jobs(self, where="true", **params):
        """Return their rows."""
        rows = self.sql(f"SELECT * FROM all_jobs WHERE {where} ORDER BY generation", **params)
        for table in ("live_jobs", "ended_jobs", "payloads"):
            ids = [row.id for row in rows]
            self.sql(f"DELETE FROM taskqueues.{table} WHERE id = ANY(:ids)", ids=ids)
        self.sql("DELETE FROM taskqueues.attempts WHERE job_id = ANY(:ids)", ids=ids)
        return rows

    def enqueue(self, signature, **options):
        with Session(self.app.engine) as session, session.begin():
            return enqueue(session, signature, **options)

    def enqueue_all(self, signatures, **options):
        with Session(self.app.engine) as session, session.begin():
            return [enqueue(session, signature, **options) for signature in signatures]

    def advance(self, seconds):
        """Move the database's clock."""
        self._offset += seconds
        self._set_clock(f"statement_timestamp() + interval '{self._offset} seconds'")

    def stop_clock_at(self, moment):
        self._set_clock(f"to_timestamp({moment.timestamp()})")

    def _set_clock(self, expression):
        self.sql(f"""
            CREATE OR REPLACE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE sql STABLE
            AS $$ SELECT {expression} $$
        """)

    def job(self, result):
        return self.app.jobs.get(result.id)

    def outcomes(self, result):
        return [attempt.outcome for attempt in self.app.jobs.history(result.id)]

    def reach(self, result, state):
        until(lambda: self.count("jobs", "id = :id AND state = :state", id=result.id, state=state))
        return self.job(result)

    def fetched(self, result):
        """Wait until a worker has taken the job's ticket from Redis, without having claimed it."""
        self.reach(result, "queued")
        inspect = self.app.control.inspect(timeout=PATIENCE, limit=1)
        until(lambda: result.id in next(iter(inspect.query_task(result.id).values())))

    def all_ended(self):
        until(lambda: not self.count("live_jobs", "task LIKE 'tests.%'"))

    def effects(self):
        return Counter(row.label for row in self.sql("SELECT label FROM effects"))

    def starts(self, label=None):
        path = self.folder / "starts"
        *whole_lines, _ = (path.read_text() if path.exists() else "").split("\n")
        entries = map(json.loads, whole_lines)
        return [entry for entry in entries if label in (None, entry["label"])]

    def open(self, gate):
        (self.folder / gate).touch()

    def blocked_backends(self):
        return self.value("""
            SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'
        """)

    def pending_scans(self):
        rows = self.sql("""
            SELECT id, task, body FROM all_jobs
            WHERE state = 'pending' AND queue = task ORDER BY generation
        """)
        return [(row.id, row.task, json.loads(row.body)[0]) for row in rows]

    def run_scan(self, scan):
        """Run one scan here, for tests that choose the order. Workers do it in the others."""
        job_id, task, args = scan
        function = scans.update_bot_matches if task == "update-bot-matches" else scans.rescan
        function(self.db, self.parts.settings, *args[:2])
        self.delete_jobs("id = :id", id=job_id)

    def drain_scans(self):
        for scan in self.pending_scans():
            self.run_scan(scan)

    def stored_matches(self):
        rows = self.sql("""
            SELECT bot_id, name FROM taskqueues.matches
            JOIN taskqueues.queues ON queues.id = queue_id
        """)
        return {tuple(row) for row in rows}

    def brute_force_matches(self):
        bots = self.sql("SELECT id, pairs FROM taskqueues.bots")
        return {
            (bot.id, queue.name)
            for queue in self.sql("SELECT name, dimensions FROM taskqueues.queues")
            for bot in bots
            if satisfies(_as_dimensions(bot.pairs), queue.dimensions)
        }


def _as_dimensions(pairs):
    has = {}
    for key, _, value in (pair.partition(":") for pair in pairs):
        has.setdefault(key, []).append(value)
    return has


def delivery_of(job_id, generation, task="t", token=None):
    """Return what a worker has after it has taken this job's ticket."""
    ticket = ticket_for([Taken(job_id, task, generation, "q", 0, 1, False, 0, "~", 1)])
    delivery = Delivery.of([ticket], Lane("q", 0), "w")
    return delivery._replace(token=token or delivery.token)
