"""A user's project. Workers load it with `-A tests.project`.

Tasks leave two kinds of trace: a `start` in a file, which no rollback undoes, and an `effect` in
the database through `self.session`.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from celery import Task, chain, chord, shared_task, signals
from celery.exceptions import Ignore, Reject
from sqlalchemy import text

from taskqueues import App, Limit, enqueue

app = App(
    "project",
    changes=json.loads(os.environ.get("PROJECT_CONF", "{}")),
    include=os.environ.get("PROJECT_INCLUDES", "").split(),
)

TABLES = """
    CREATE TABLE effects (label text NOT NULL, worker text);
    CREATE TABLE counters (name text PRIMARY KEY, value int NOT NULL);
    CREATE TABLE deferred (value int UNIQUE DEFERRABLE INITIALLY DEFERRED)
"""


def folder():
    return Path(os.environ["PROJECT_FOLDER"])


def note_start(task, label):
    entry = {"label": label, "worker": worker_of(task), "pid": os.getpid(), "at": time.time()}
    with (folder() / "starts").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def worker_of(task):
    return (task.request.hostname or "").partition("@")[0]


def write_effect(task, label):
    task.session.execute(
        text("INSERT INTO effects VALUES (:label, :worker)"),
        {"label": label, "worker": worker_of(task)},
    )


def wait_at(gate):
    while gate and not (folder() / gate).exists():
        time.sleep(0.02)


@app.bot_dimensions
def from_file():
    path = folder() / "dimensions.json"
    return json.loads(path.read_text()) if path.exists() else None


@shared_task(bind=True)
def effect(self, label, gate=None):
    """Holds no transaction while it waits."""
    note_start(self, label)
    wait_at(gate)
    write_effect(self, label)
    return label


@shared_task(bind=True)
def waits(self, label, gate):
    """Writes nothing."""
    note_start(self, label)
    wait_at(gate)


@shared_task
def sleeps(seconds):
    time.sleep(seconds)


@shared_task(bind=True)
def sleeps_in_sql(self, seconds):
    return self.session.scalar(text("SELECT 'slept' FROM pg_sleep(:seconds)"), {"seconds": seconds})


@shared_task
def raises(message, times=1):
    raise ValueError(message * times)


@shared_task(bind=True)
def requeues(self, times):
    if len(self.app.jobs.history(self.request.id)) <= times:
        raise Reject("later", requeue=True)
    return bool(self.request.delivery_info["redelivered"])


@shared_task(bind=True, rate_limit="40/m")
def limited(self):
    note_start(self, "limited")


@shared_task(bind=True)
def counted(self, label):
    note_start(self, label)
    return 1


@shared_task
def fails_until(gate):
    if not (folder() / gate).exists():
        raise ValueError(gate)
    return 1


@shared_task(bind=True)
def retries_once(self, value):
    if not self.request.retries:
        raise self.retry(countdown=0)
    return value


@shared_task(bind=True)
def lineage(self, value):
    return {"value": value, "parent": self.request.parent_id}


@shared_task(bind=True)
def adds_members(self):
    self.add_to_chord(add.s(1, 1))
    self.add_to_chord(chord([add.s(1, 2), add.s(3, 4)], total.s()))
    return 0


@shared_task(bind=True)
def counts_up(self, gate, steps):
    wait_at(gate)
    for done in range(steps):
        self.update_state(state="PROGRESS", meta={"done": done})
    return "done"


@shared_task(bind=True, batch_size=10)
def announces(self, how):
    job_id = self.request.id

    def announce():
        with self.app.engine.connect() as connection:
            written = connection.scalar(text(f"SELECT count(*) FROM effects WHERE label = '{how}'"))
        note_start(self, f"{how} {job_id and self.AsyncResult(job_id).state} {written}")

    self.after_commit(lambda: 1 / 0)
    self.after_commit(announce)
    if how == "session":
        write_effect(self, how)
    if how == "fail":
        raise ValueError(how)
    if how == "retry" and not self.request.retries:
        raise self.retry(countdown=0)
    return how


@shared_task(bind=True)
def count_then_wait(self, label, gate):
    """Holds a row lock while it waits."""
    self.session.execute(text("UPDATE counters SET value = value + 1"))
    write_effect(self, label)
    self.session.commit()
    note_start(self, label)
    wait_at(gate)


@shared_task(bind=True, dimensions={"gpu": "nvidia"})
def render(self, label):
    return effect(label) and worker_of(self)


@shared_task
def echo(*args, **kwargs):
    return [list(args), kwargs]


@shared_task(ignore_result=True, batch_size=5, dimensions={"os": "quiet"})
def quiet_echo(*args, **kwargs):
    return echo(*args, **kwargs)


@shared_task
def add(a, b):
    return a + b


@shared_task
def total(numbers):
    return sum(numbers)


@shared_task(ignore_result=True)
def quiet(value):
    return value


@shared_task(bind=True)
def where(self, *_):
    return worker_of(self)


@shared_task(bind=True)
def describe(self):
    request = self.request
    return {
        "headers": request.headers,
        "priority": request.delivery_info["priority"],
        "queue": request.delivery_info["routing_key"],
        "eta": request.eta,
    }


@shared_task(bind=True)
def boom(self, label, unless=None):
    note_start(self, label)
    write_effect(self, label)
    self.session.commit()
    if not (unless and (folder() / unless).exists()):
        raise ValueError(label)
    return label


@shared_task
def on_error(request, error, traceback):
    note_start(on_error, f"errback {type(error).__name__}")


@shared_task(bind=True, max_retries=3)
def flaky(self, label, failures):
    note_start(self, label)
    write_effect(self, label)
    if self.request.retries < failures:
        raise self.retry(countdown=0.2, exc=KeyError(label))
    return worker_of(self)


@shared_task(bind=True, autoretry_for=(KeyError,), default_retry_delay=0.1)
def auto(self):
    if self.request.retries < 2:
        raise KeyError
    return self.request.retries


@shared_task(bind=True)
def suicide(self, label):
    note_start(self, label)
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(bind=True)
def parent(self, label, fail, gate=None):
    if gate:
        waits(label, gate)
    enqueue(self.session, effect.s(f"{label} child"))
    effect.delay(f"{label} delayed")
    if fail:
        raise ValueError(label)


@shared_task(bind=True)
def misbehave(self, how):
    write_effect(self, how)
    match how:
        case "unserialisable":
            return object()
        case "deferred":
            self.session.execute(text("INSERT INTO deferred VALUES (1), (1)"))
        case "commit":
            self.session.connection().commit()
        case "reject":
            raise Reject("no", requeue=False)
        case "disconnect":
            self.session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
        case "exit":
            sys.exit(0)
        case "nul":
            raise ValueError("a\0b \ud800")
    return None


@shared_task(bind=True)
def progress(self, gate):
    self.update_state(state="PROGRESS", meta={"done": 1})
    wait_at(gate)
    self.update_state(state="SUCCESS", meta="by hand")
    raise Ignore


@shared_task(bind=True)
def replaced(self, how):
    write_effect(self, how)
    return self.replace(add.s(1, 2) if how == "task" else chain(add.s(1, 2), add.s(4)))


@shared_task(bind=True, outbox=False)
def plain(self, label, gate=None):
    return effect(label, gate)


class OwnBase(Task):
    def __call__(self, *args, **kwargs):
        return self.run(*args, **kwargs)


@shared_task(bind=True, base=OwnBase)
def own_base(self, label):
    write_effect(self, label)
    return label


if os.environ.get("PROJECT_IS_NEW"):

    @shared_task(name="only_in_new")
    def only_in_new():
        return "new"


if os.environ.get("PROJECT_DIES_ON_SUCCESS"):

    @signals.task_success.connect
    def die(**_):
        """Celery has sent the next step by now, and the job is not yet settled."""
        os.killpg(0, signal.SIGKILL)


if os.environ.get("PROJECT_NOTES_SIGNALS"):

    @signals.task_failure.connect
    def note_failure(sender, task_id, exception, **_):
        note_start(sender, f"{sender.name} {task_id} failure {type(exception).__name__}")

    @signals.task_revoked.connect
    def note_revoked(sender, request, expired, **_):
        note_start(sender, f"{sender.name} {request.id} revoked, {expired=}")


class RetryingBase(Task):
    def before_start(self, *_):
        effect.delay("sent before the start")

    def __call__(self, *args, **kwargs):
        super().__call__(*args, **kwargs)
        raise self.retry(countdown=0, max_retries=1)

    def on_failure(self, *_):
        write_effect(self, "on_failure")


@shared_task(bind=True, base=RetryingBase)
def hooked(self):
    write_effect(self, "body")
    boom.apply(["applied"])


@shared_task(bind=True)
def slot(self, gate=None, fail=False):
    label = self.request.cron_slot.isoformat()
    effect(label, gate)
    if fail:
        raise ValueError(label)


if os.environ.get("PROJECT_HAS_CURSOR"):

    @app.rolling_cursor(interval=86_400, timeout=3, scopes=["com", "org"], dimensions={"os": "a"})
    def deposit(run):
        label = f"{run.scope} {run.watermark:%F}"
        note_start(deposit, label)
        run.session.execute(text("INSERT INTO effects VALUES (:label, '')"), {"label": label})
        if (folder() / f"hang {label}").exists():
            (folder() / f"hang {label}").unlink()
            wait_at("never")


@shared_task(bind=True, batch_size=10)
def batched(self, label, how=None):
    note_start(self, label)
    match how:
        case "session":
            write_effect(self, label)
        case "fail":
            write_effect(self, label)
            raise ValueError(label)
        case "retry" if not self.request.retries:
            raise self.retry(countdown=0)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "wait":
            wait_at("gate")
    return [label, self.request.id, self.request.headers]


@shared_task(bind=True)
def tagged(self, *_, then=None):
    if then == "retry" and not self.request.retries:
        raise self.retry(countdown=0)
    if then == "send":
        others = dict.fromkeys(self.request.tags) | {"own": "1"}
        return enqueue(self.session, tagged.s()).id, tagged.apply_async(tags=others).id
    return self.request.tags


@shared_task(bind=True)
async def asynchronous(self, label, seconds=0):
    await asyncio.sleep(seconds)
    note_start(self, label)
    write_effect(self, label)
    return id(asyncio.get_running_loop())


def span(task, label, seconds=0, gate=None):
    note_start(task, label)
    time.sleep(seconds)
    wait_at(gate)
    note_start(task, f"end {label}")


if os.environ.get("PROJECT_HAS_LIMITS"):

    @app.task(bind=True, name="two", limits=[Limit("slots", concurrency=2, per="tenant")])
    def two_at_once(self, *args):
        span(self, *args)

    @app.task(bind=True, name="ordered", limits=[Limit("order", concurrency=1)], batch_size=5)
    def in_order(self, *args):
        span(self, *args)

    @app.task(bind=True, name="paced", limits=[Limit("vendor", rate="10/s")], batch_size=5)
    def paced(self, label):
        note_start(self, label)


@shared_task(bind=True, dimensions={"os": "gpu"}, resources={"gpu": 1})
def train(self, label, gate=None, then=None):
    note_start(self, f"{label} on {','.join(self.request.devices.get('gpu', ()))}")
    if then == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    wait_at(gate)
    if then == "retry" and not self.request.retries:
        raise self.retry(countdown=0)
    return self.request.devices
