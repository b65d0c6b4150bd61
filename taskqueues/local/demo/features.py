"""The later parts of the default demo, one function for each feature.

Each `show_` function runs some jobs and prints what happened. It returns the results of its checks:
a description for a check that failed, and None for one that passed.
"""

from datetime import UTC, timedelta
from itertools import combinations, groupby, pairwise

from sqlalchemy import delete
from sqlalchemy.orm import Session

from taskqueues.api.enqueue import enqueue_many
from taskqueues.cron.report import list_slots
from taskqueues.cursor.tables import cursors
from taskqueues.db import clock
from taskqueues.local.demo.stage import Demo
from taskqueues.local.demo.tasks import (
    EPOCHS,
    VENDOR_RATE,
    app,
    call_vendor,
    fine_tune,
    notarise,
    train,
    work,
)
from taskqueues.local.stack import BROKER_URL, DATABASE_URL, url_of
from taskqueues.model.grants import Grant
from taskqueues.model.ids import new_id
from taskqueues.store import tokens

TWO_GPUS = ("--device=gpu=0", "--device=gpu=1", "--concurrency=3")

_GPU_JOBS = 3


_JOBS_BY_TENANT = {"big": 12, "small": 3}


_CRON = "demo-poll"
_CURSOR = "demo-export"
_INTERVAL = 1


def show_shared_gpus(demo: Demo) -> str | None:
    for _ in range(_GPU_JOBS):
        train.apply_async(dimensions={"pool": "demo"})
    demo.wait("the GPU jobs", lambda: len(demo.notes_of("train")) == _GPU_JOBS)
    runs = sorted((float(a), float(b), gpu) for a, b, gpu in map(str.split, demo.notes_of("train")))
    demo.console.print(
        f"\n{_GPU_JOBS} jobs each needed one of gpu-box's two GPUs. They are only names here."
    )
    for began, ended, gpu in runs:
        demo.console.print(f"  GPU {gpu}: {began - runs[0][0]:.1f} s to {ended - runs[0][0]:.1f} s")
    clash = any(a[2] == b[2] and b[0] < a[1] for a, b in combinations(runs, 2))
    return "two jobs held one GPU" if clash else None


def show_flow_control(demo: Demo) -> list[str | None]:
    with Session(app.engine) as session, session.begin():
        for tenant, jobs in _JOBS_BY_TENANT.items():
            calls = [call_vendor.s()] * jobs
            enqueue_many(session, calls, dimensions={"pool": "demo"}, tags={"tenant": tenant})
    demo.wait(
        "the vendor's jobs", lambda: len(demo.notes_of("vendor")) == sum(_JOBS_BY_TENANT.values())
    )
    starts = sorted((float(at), who) for who, at in map(str.split, demo.notes_of("vendor")))
    order, seconds = [who for _, who in starts], starts[-1][0] - starts[0][0]
    demo.console.print(
        f"\nTenant 'big' sent {_JOBS_BY_TENANT['big']} jobs and then 'small' sent "
        f"{_JOBS_BY_TENANT['small']}, under a limit of {VENDOR_RATE}/s. "
        f"{len(demo.bots)} workers took {seconds:.1f} s to start them:"
        f"\n  {' '.join(order)}"
    )
    return [
        "the limit did not hold" if seconds < (len(order) - 1) / VENDOR_RATE - 1 else None,
        "the small tenant waited for the big one" if order[-1] == "small" else None,
    ]


def show_checkpoint(demo: Demo) -> str | None:
    job_id = fine_tune.apply_async(dimensions={"pool": "demo", "os": "Linux"}).id

    def epochs() -> list[list[str]]:
        return [note.split() for note in demo.notes_of(job_id)]

    demo.wait("the first checkpoints", lambda: len(epochs()) >= EPOCHS // 2)
    first = epochs()[0][0]
    demo.console.print(
        f"\nA job of {EPOCHS} epochs saves a checkpoint after each. Sending SIGTERM to {first} ..."
    )
    demo.stack.retire([role for role in demo.stack.roles if role.name == first])
    demo.wait("the last epoch", lambda: epochs()[-1][1] == str(EPOCHS))
    for worker, done in groupby(epochs(), key=lambda note: note[0]):
        demo.console.print(f"  {worker} did epochs {' '.join(epoch for _, epoch in done)}")
    if [int(epoch) for _, epoch in epochs()] != list(range(1, EPOCHS + 1)):
        return "the long job did not go on from its checkpoint"
    return "the long job stayed on its worker" if epochs()[-1][0] == first else None


def show_remote_worker(demo: Demo) -> str | None:
    demo.console.print("\nStarting a gateway, and a worker that has only its URL and a token ...")
    db, grant = app._parts.db, Grant(f"demo-{new_id()[-6:]}", [], ["demo-office"], {})
    env = {
        DATABASE_URL: "",
        BROKER_URL: "",
        "TASKQUEUES_GATEWAY_URL": url_of(demo.stack.gateway()),
    }
    try:
        env["TASKQUEUES_TOKEN"] = tokens.create(db, grant, 3600) or ""
        worker = demo.stack.worker("office-mac", "--concurrency=1", env=env)
        result = notarise.apply_async(["build 7"], dimensions={"pool": "demo-office"})
        demo.wait("the remote job", result.ready)
        job, log = app.jobs.get(result.id), app.jobs.log(result.id).partition("\n")[0]
        demo.stack.retire([worker])
    finally:
        db.transact(lambda sql: tokens.revoke(sql, grant.name))
    demo.console.print(f"  {job.worker} printed {log!r}, and returned {result.result!r}")
    return None if result.successful() else f"the remote job is {job.state}: {job.error}"


def show_periodic_work(demo: Demo) -> list[str | None]:
    today = clock.now(app._parts.db).astimezone(UTC)
    today = today.replace(hour=0, minute=0, second=0, microsecond=0)
    owed = [today - timedelta(days=ago) for ago in (3, 2, 1, 0)]
    app.cursors.set(_CURSOR, owed[0])
    app.crons.start(_CRON, f"with {_INTERVAL}s interval", work.s(), dimensions={"pool": "demo"})
    try:
        demo.stack.beat(env={"TASKQUEUES_CURSOR_CHECK_SECONDS": "1"})
        return [_show_cron(demo), _show_cursor(demo, [f"{day:%F}" for day in owed])]
    finally:
        app.crons.remove(_CRON)
        demo.stack.retire(demo.stack.roles)
        with app.engine.begin() as connection:
            connection.execute(delete(cursors).where(cursors.c.name == _CURSOR))


def _show_cron(demo: Demo) -> str | None:
    def done() -> list[str]:
        slots = reversed(list_slots(app._parts.db, _CRON, 100))
        return [str(slot["job_id"]) for slot in slots if slot["state"] == "succeeded"]

    demo.wait("the cron job", lambda: len(done()) >= 3)
    jobs = [app.jobs.get(job_id) for job_id in done()]
    gaps = [
        (later.started_at - earlier.ended_at).total_seconds()
        for earlier, later in pairwise(jobs)
        if later.started_at and earlier.ended_at
    ]
    demo.console.print(
        f"\nThe cron job 'with {_INTERVAL}s interval' ran {len(jobs)} times, each this long after "
        f"the last had ended: {', '.join(f'{gap:.2f} s' for gap in gaps)}."
    )
    return "the cron job ran early" if min(gaps) < _INTERVAL else None


def _show_cursor(demo: Demo, owed: list[str]) -> str | None:
    demo.wait("the cursor", lambda: len(demo.notes_of("export")) >= len(owed))
    done = demo.notes_of("export")
    demo.console.print(f"A daily cursor that had missed three days did: {', '.join(done)}.")
    return f"the cursor owed {owed}" if done[: len(owed)] != owed else None
