"""The app under test, its own ledger, and the switch that shows that the run can fail."""

import fcntl
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from sqlalchemy import text

from taskqueues import App, Limit
from taskqueues.relay.audit import Audit
from taskqueues.worker.bot.stock import Holding, Stock
from taskqueues.worker.rotation import Rotation

APP_PATH = "bench.chaos.tasks"
GUARD_OFF = "CHAOS_GUARD_OFF"
# The variable that names a folder with a file for each worker's unit.
UNITS = "CHAOS_UNITS"

# No unique index: a doubled effect must be able to happen in order to be counted.
LEDGER = """
    DROP TABLE IF EXISTS chaos_orders, chaos_effects;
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

app = App("chaos")


def _use(unit: TextIO) -> None:
    """The kernel knows who has the unit, frozen or orphaned. A second holder writes a line."""
    try:
        fcntl.flock(unit, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("held twice", file=unit, flush=True)


def _work(self: Any, label: str, seconds: float = 0, retry: bool = False) -> None:
    worker = self.request.hostname.partition("@")[0]
    self.session.execute(_EFFECT, {"label": label, "worker": worker})
    with ExitStack() as held:
        for unit in self.request.devices.get("card", ()):
            _use(held.enter_context(Path(os.environ[UNITS], f"{worker} {unit}").open("a")))
        time.sleep(seconds)
    if retry and not self.request.retries:
        raise self.retry(countdown=0.1)


work = app.task(_work, bind=True, name="chaos.work")
batched_work = app.task(_work, bind=True, name="chaos.batched", batch_size=20)
limited_work = app.task(
    _work,
    bind=True,
    name="chaos.limited",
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
if os.environ.get(GUARD_OFF) == "turns":
    setattr(Rotation, "order", lambda _, names, __: sorted(names))  # noqa: B010
