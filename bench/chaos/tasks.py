"""The app under test, its own ledger, and the switches that show that the run can fail."""

import os
import time
from typing import Any

from sqlalchemy import text

from taskqueues import App
from taskqueues.db.prepared import Prepared
from taskqueues.jobs import settle
from taskqueues.jobs.relay import audit, reaper
from taskqueues.jobs.worker import keeper

APP_PATH = "bench.chaos.tasks"
GUARD_OFF = "CHAOS_GUARD_OFF"

# No unique index: a doubled effect must be able to happen in order to be counted.
LEDGER = """
    DROP TABLE IF EXISTS chaos_orders, chaos_effects;
    CREATE TABLE chaos_orders (label text, workers text[], not_before timestamptz);
    CREATE TABLE chaos_effects (label text, worker text, at timestamptz DEFAULT clock_timestamp())
"""
_EFFECT = text("INSERT INTO chaos_effects VALUES (:label, :worker)")

app = App("chaos")


def _work(self: Any, label: str, seconds: float = 0, retry: bool = False) -> None:
    worker = self.request.hostname.partition("@")[0]
    self.session.execute(_EFFECT, {"label": label, "worker": worker})
    time.sleep(seconds)
    if retry and not self.request.retries:
        raise self.retry(countdown=0.1)


work = app.task(_work, bind=True, name="chaos.work")
batched_work = app.task(_work, bind=True, name="chaos.batched", batch_size=20)


def _turn_off(guard: str | None) -> None:
    if guard == "audit":
        setattr(audit.Audit, "run", lambda _: set())  # noqa: B010
    elif guard == "fence":
        # A late worker may settle, and nobody cuts it off first.
        unfenced = settle._END_SQL.replace(settle._STILL_OURS, "true")
        vars(settle)["_END"] = Prepared("unfenced", unfenced, **settle._END_TYPES)
        vars(reaper)["end_orphaned_transactions"] = lambda _: 0
        vars(keeper)["_BENEFIT_OF_DOUBT"] = 3600


_turn_off(os.environ.get(GUARD_OFF))
