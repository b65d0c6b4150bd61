"""The app under test, its own ledger, and the switch that shows that the run can fail."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import text

from bench.chaos import functions, remote, units
from bench.chaos.functions import Timing
from taskqueues import App, Limit, WaitTimeout, current_job
from taskqueues.api.current import CurrentJob
from taskqueues.model.saved import Kind
from taskqueues.relay.recovery.audit import Audit
from taskqueues.servers.direct import Direct
from taskqueues.store.functions import events, waits
from taskqueues.worker import programs
from taskqueues.worker.bot.resources import FreeResources, Holding
from taskqueues.worker.fetching import Rotation

APP_PATH = "bench.chaos.tasks"
GUARD_OFF = "CHAOS_GUARD_OFF"
# Only the broken bot has this variable. It names a file that gains a byte for each failure.
BROKEN = "CHAOS_BROKEN"

# No unique index: a doubled effect must be able to happen in order to be counted.
LEDGER = """
    DROP TABLE IF EXISTS chaos_orders, chaos_effects, chaos_steps;
    CREATE TABLE chaos_steps (
        label text, step int, attempt int, at timestamptz DEFAULT clock_timestamp());
    CREATE TABLE chaos_orders (
        label text, workers text[], not_before timestamptz, after text[], line text, is_lone bool);
    CREATE TABLE chaos_effects (
        label text, worker text, job_id text, at timestamptz DEFAULT clock_timestamp())
"""
CONCURRENCY, RATE, BURST = 2, 20, 2
# A trigger notes each limited job's claim and the end of its lease. It reads nothing of the limits.
LEASES = """
    CREATE TABLE chaos_leases (tenant text, change int, at timestamptz DEFAULT clock_timestamp());
    CREATE FUNCTION chaos_note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO chaos_leases
        SELECT tags ->> 'tenant', num_nonnulls(NEW.token) - num_nonnulls(OLD.token)
        FROM taskqueues.payloads WHERE id = OLD.id AND NEW.token IS DISTINCT FROM OLD.token;
        RETURN NULL;
    END $$;
    CREATE TRIGGER chaos_note AFTER UPDATE OR DELETE ON taskqueues.live_jobs
    FOR EACH ROW WHEN (OLD.task = 'chaos.limited') EXECUTE FUNCTION chaos_note()
"""
_EFFECT = text("INSERT INTO chaos_effects VALUES (:label, :worker, :job_id)")
_STEP = text("INSERT INTO chaos_steps VALUES (:label, :step, :attempt)")
_STEPS, _STEP_SECONDS = 5, 0.2

app = App("chaos")


@contextmanager
def _on_its_units(self: Any) -> Iterator[list[str]]:
    """Yield the job's units. On the broken bot, fail at once instead."""
    if failures := os.environ.get(BROKEN):
        with Path(failures).open("a") as file:
            file.write(".")
        raise self.retry(exc=OSError("this machine is broken"), countdown=0.1)
    worker = self.request.hostname.partition("@")[0]
    cards = [f"{worker} {unit}" for unit in self.request.devices.get("card", ())]
    with ExitStack() as held:
        for card in cards:
            held.enter_context(units.using(card))
        yield cards


def _write_effect(self: Any, label: str) -> None:
    worker = self.request.hostname.partition("@")[0]
    self.session.execute(_EFFECT, {"label": label, "worker": worker, "job_id": self.request.id})


def _work(self: Any, label: str, seconds: float = 0, retry: bool = False) -> None:
    with _on_its_units(self):
        _write_effect(self, label)
        time.sleep(seconds)
    if retry and not self.request.retries:
        raise self.retry(countdown=0.1)


@app.task(bind=True, name="chaos.async", max_retries=None)
async def async_work(self: Any, label: str, seconds: float = 0, retry: bool = False) -> None:
    """It holds its session's transaction across an `await`."""
    with _on_its_units(self):
        await asyncio.sleep(seconds)
        _write_effect(self, label)
        await asyncio.sleep(0.01)
    if retry and not self.request.retries:
        raise self.retry(countdown=0.1)


@app.task(bind=True, name="chaos.checkpointed", max_retries=None, max_lost_deliveries=50)
def checkpointed_work(self: Any, label: str, hand_back: bool) -> None:
    """Each step commits with its checkpoint, so the ledger must show each once, in order."""
    job = current_job()
    with _on_its_units(self):
        for step in range(job.checkpoint or 0, _STEPS):
            time.sleep(_STEP_SECONDS)
            self.session.execute(_STEP, {"label": label, "step": step, "attempt": job.attempt})
            job.save_checkpoint(step + 1)
            if job.stopping or (hand_back and job.attempt == 1):
                job.hand_back()
        _write_effect(self, label)


@app.task(bind=True, name="chaos.program", max_lost_deliveries=50, keep_log=True)
def program_work(self: Any, label: str, crash: bool) -> None:
    """It has no `finally`, so only the library can end the programs of a run that is cut short."""
    with _on_its_units(self) as cards:
        started = [units.start_program(card) for card in cards]
        time.sleep(2 * _STEP_SECONDS)
        if crash and current_job().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        for program in started:
            program.kill()
            program.wait()
        _write_effect(self, label)


@app.task(bind=True, name="chaos.function", max_retries=None, max_lost_deliveries=50, keep_log=True)
def function_work(self: Any, label: str, plan: list[dict[str, Any]], deferred: Any) -> None:
    """Each step commits a row, so the ledger must show each once."""
    job = current_job()

    def write(number: int) -> None:
        self.session.execute(functions.STEP, {"label": label, "number": number, "got": None})

    def book() -> None:
        write(functions.BOOKED_OR_REFUNDED)
        if job.attempt == 1:
            raise KeyError(label)

    def say(*words: str) -> None:
        for word in words:
            app.jobs.emit("say", word, self.session, to=job.id)

    def step(number: int, got: str | None) -> None:
        print("Step", number)
        self.session.execute(functions.STEP, {"label": label, "number": number, "got": got})
        time.sleep(_STEP_SECONDS / 10)
        if number < len(plan) and plan[number]["timing"] == Timing.RACE:
            functions.emit_in_a_moment(app, plan[number]["event"])

    with _on_its_units(self):
        job.defer("deferred", app.signature(deferred))
        write(functions.OUTSIDE_A_STEP)
        try:
            job.step("book", book)
        except KeyError:
            job.step("refund", write, functions.BOOKED_OR_REFUNDED)
        job.step("speak", say, "one", "two")
        got = None
        for number, part in enumerate(plan):
            job.step(f"step {number}", step, number, got)
            got = _do_part(job, f"part {number}", part)
        job.step("last step", step, len(plan), got)
        assert [job.wait_for("say"), job.wait_for("say")] == ["one", "two"]
        _write_effect(self, label)


@app.task(name="chaos_loser")
def _never_runs() -> None:
    """It is always cancelled, so its name is not among those whose jobs must succeed."""


def _do_part(job: CurrentJob, name: str, part: dict[str, Any]) -> Any:
    """Return the event's value, if the part is a wait that gets one."""
    if part["call"] and part["is_race"]:
        loser = job.start(f"{name} loser", _never_runs.si().set(countdown=86_400))
        winner = job.start(name, app.signature(part["call"]), timeout=86_400, fail_fast=True)
        assert job.first(f"{name} race", [loser, "never", winner]) is winner
        loser.cancel()
        winner.result()
    elif part["call"]:
        job.call(name, app.signature(part["call"]))
    elif part["event"]:
        try:
            # An event that will come has no timeout, which would make up for a lost wake-up.
            return job.wait_for(part["event"], timeout=part["seconds"])
        except WaitTimeout:
            pass
        except BaseException:
            time.sleep(functions.UNWIND_SECONDS)
            raise
    else:
        job.sleep(name, part["seconds"])
    return None


@app.task(bind=True, name="chaos.remote", max_retries=None)
def remote_work(self: Any, label: str, seconds: float, retry: bool) -> dict[str, Any]:
    attempt, worker = current_job().attempt, self.request.hostname.partition("@")[0]
    result = {"label": label, "worker": worker, "job_id": self.request.id, "at": time.time()}
    remote.note_start(label, attempt)
    with _on_its_units(self):
        time.sleep(seconds)
    if retry and not self.request.retries:
        raise self.retry(countdown=0.1)
    return result | {"attempt": attempt}


@app.task(bind=True, name="chaos.after_remote", max_retries=None)
def after_remote(self: Any, results: Any, label: str) -> None:
    """Commit the effects of the remote jobs before it, from their results, and then its own."""
    with _on_its_units(self):
        self.session.execute(remote.RESULT, results)
        _write_effect(self, label)


def _tiny(seconds: float) -> None:
    """It has no session, so it commits with its set. The step after it writes the effect."""
    time.sleep(seconds)


TINY_TASKS = [
    app.task(_tiny, name="chaos.tiny"),
    app.task(_tiny, name="chaos.tiny_few", batch_size=5),
    app.task(_tiny, name="chaos.tiny_limited", limits=[Limit("roomy", concurrency=50)]),
]


@app.batch_task(size=10, wait=0.2, bind=True, name="chaos.batch", max_retries=None)
def batch_work(self: Any, labels: list[str]) -> list[None]:
    with _on_its_units(self):
        for label in labels:
            _write_effect(self, label)
    return [None] * len(labels)


work = app.task(_work, bind=True, name="chaos.work", max_retries=None)
batched_work = app.task(_work, bind=True, name="chaos.batched", max_retries=None, batch_size=20)
limited_work = app.task(
    _work,
    bind=True,
    name="chaos.limited",
    max_retries=None,
    fair_by="tenant",
    limits=[
        Limit("each", concurrency=CONCURRENCY, per="tenant"),
        Limit("all", rate=RATE, burst=BURST),
    ],
)


if os.environ.get(GUARD_OFF) == "audit":
    setattr(Audit, "run_once", lambda _: 60)  # noqa: B010
if os.environ.get(GUARD_OFF) == "units":
    setattr(FreeResources, "fetchable", lambda _, lanes: list(lanes))  # noqa: B010
    setattr(FreeResources, "take", lambda *_: Holding({}, {"card": ["0"]}, []))  # noqa: B010
if os.environ.get(GUARD_OFF) == "checkpoints":
    setattr(Direct, "saved", lambda *_: [])  # noqa: B010
if os.environ.get(GUARD_OFF) == "steps":  # an attempt does not see the steps of earlier ones
    _saved = Direct.saved
    setattr(Direct, "saved", lambda *a: [s for s in _saved(*a) if s.kind != Kind.STEP])  # noqa: B010
if os.environ.get(GUARD_OFF) == "calls":  # later attempts do not see the first one's call
    _call = CurrentJob.call
    setattr(CurrentJob, "call", lambda j, name, s: _call(j, f"{name} {j.attempt > 1}", s))  # noqa: B010
if os.environ.get(GUARD_OFF) == "events":  # a job is suspended without a last look for its event
    _left = waits.seconds_left

    def _without_a_look(sql: Any, settings: Any, job_id: str, names: Any) -> float:
        has_event = any(events.next_for(sql, settings, job_id, name) for name in names)
        return 86_400 if has_event else _left(sql, settings, job_id, names)

    setattr(waits, "seconds_left", _without_a_look)  # noqa: B010
if os.environ.get(GUARD_OFF) == "programs":
    setattr(programs, "kill", lambda _: True)  # noqa: B010
if os.environ.get(GUARD_OFF) == "turns":
    setattr(Rotation, "order", lambda _, names, __: sorted(names))  # noqa: B010
