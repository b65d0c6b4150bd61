"""The app under test, its own ledger, and the switch that shows that the run can fail."""

import os
import time
from typing import Any

from sqlalchemy import text

from taskqueues import App
from taskqueues.relay.audit import Audit

APP_PATH = "bench.chaos.tasks"
GUARD_OFF = "CHAOS_GUARD_OFF"

# No unique index: a doubled effect must be able to happen in order to be counted.
LEDGER = """
    DROP TABLE IF EXISTS chaos_orders, chaos_effects;
    CREATE TABLE chaos_orders (label text, workers text[], not_before timestamptz, after text[]);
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


if os.environ.get(GUARD_OFF) == "audit":
    setattr(Audit, "turn", lambda _: 60)  # noqa: B010
