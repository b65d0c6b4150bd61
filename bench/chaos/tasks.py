"""The app under test, its own ledger, and the switch that shows that the run can fail."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import text

from bench.chaos import units
from taskqueues import App, Limit, current_job
from taskqueues.relay.audit import Audit
from taskqueues.worker import programs
from taskqueues.worker.bot.stock import Holding, Stock
from taskqueues.worker.direct import Direct
from taskqueues.worker.rotation import Rotation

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
    CREATE TABLE chaos_effects (label text, worker text, at timestamptz DEFAULT clock_timestamp())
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
_EFFECT = text("INSERT INTO chaos_effects VALUES (:label, :worker)")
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
    self.session.execute(_EFFECT, {"label": label, "worker": worker})


def _work(self: Any, label: str, seconds: float = 0, retry: bool = False) -> None:
    with _on_its_units(self):
        _write_effect(self, label)
        time.sleep(seconds)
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


@app.task(bind=True, name="chaos.program", max_lost_deliveries=50)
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
    setattr(Audit, "turn", lambda _: 60)  # noqa: B010
if os.environ.get(GUARD_OFF) == "units":
    setattr(Stock, "open_among", lambda _, lanes: list(lanes))  # noqa: B010
    setattr(Stock, "take", lambda *_: Holding({}, {"card": ["0"]}, []))  # noqa: B010
if os.environ.get(GUARD_OFF) == "checkpoints":
    setattr(Direct, "saved", lambda *_: [])  # noqa: B010
if os.environ.get(GUARD_OFF) == "programs":
    setattr(programs, "kill", lambda _: True)  # noqa: B010
if os.environ.get(GUARD_OFF) == "turns":
    setattr(Rotation, "order", lambda _, names, __: sorted(names))  # noqa: B010
