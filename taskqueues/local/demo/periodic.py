"""The demo's cron job and rolling cursor."""

from datetime import UTC, timedelta
from itertools import pairwise

from sqlalchemy import delete

from taskqueues.cron.report import list_slots
from taskqueues.cursor.tables import cursors
from taskqueues.db import clock
from taskqueues.local.demo.stage import Stage
from taskqueues.local.demo.tasks import app, work

_CRON = "demo-poll"
_CURSOR = "demo-export"
_INTERVAL = 1


def show_periodic_work(stage: Stage) -> list[str | None]:
    today = clock.now(app._parts.db).astimezone(UTC)
    today = today.replace(hour=0, minute=0, second=0, microsecond=0)
    owed = [today - timedelta(days=ago) for ago in (3, 2, 1, 0)]
    app.cursors.set(_CURSOR, owed[0])
    app.crons.start(_CRON, f"with {_INTERVAL}s interval", work.s(), dimensions={"pool": "demo"})
    try:
        stage.stack.beat(env={"TASKQUEUES_CURSOR_CHECK_SECONDS": "1"})
        return [_show_cron(stage), _show_cursor(stage, [f"{day:%F}" for day in owed])]
    finally:
        app.crons.remove(_CRON)
        stage.stack.retire(stage.stack.roles)
        with app.engine.begin() as connection:
            connection.execute(delete(cursors).where(cursors.c.name == _CURSOR))


def _show_cron(stage: Stage) -> str | None:
    def done() -> list[str]:
        slots = reversed(list_slots(app._parts.db, _CRON, 100))
        return [str(slot["job_id"]) for slot in slots if slot["state"] == "succeeded"]

    stage.wait("the cron job", lambda: len(done()) >= 3)
    jobs = [app.jobs.get(job_id) for job_id in done()]
    gaps = [
        (later.started_at - earlier.ended_at).total_seconds()
        for earlier, later in pairwise(jobs)
        if later.started_at and earlier.ended_at
    ]
    stage.console.print(
        f"\nThe cron job 'with {_INTERVAL}s interval' ran {len(jobs)} times, each this long after "
        f"the last had ended: {', '.join(f'{gap:.2f} s' for gap in gaps)}."
    )
    return "the cron job ran early" if min(gaps) < _INTERVAL else None


def _show_cursor(stage: Stage, owed: list[str]) -> str | None:
    stage.wait("the cursor", lambda: len(stage.notes_of("export")) >= len(owed))
    done = stage.notes_of("export")
    stage.console.print(f"A daily cursor that had missed three days did: {', '.join(done)}.")
    return f"the cursor owed {owed}" if done[: len(owed)] != owed else None
