"""The demo without arguments: a small mixed fleet."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from sqlalchemy import select
from sqlalchemy.orm import Session

from taskqueues.errors import JobNotFound
from taskqueues.local.demo.features import (
    TWO_GPUS,
    show_checkpoint,
    show_flow_control,
    show_periodic_work,
    show_remote_worker,
    show_shared_gpus,
)
from taskqueues.local.demo.stage import Demo, SentJob, fail_on, running_demo
from taskqueues.local.demo.tasks import app
from taskqueues.matching.identity import Needs
from taskqueues.matching.tables import matches, queues
from taskqueues.model.dimensions import Normalised
from taskqueues.model.display import spelled

_BOTS: dict[str, dict[str, object]] = {
    "gpu-box": {"os": "Linux", "gpu": "nvidia", "vram": 80},
    "mac-mini": {"os": ["Mac", "Mac-15"], "gpu": "apple", "vram": 16},
    "builder": {"os": "Linux", "cores": 64},
}
_JOBS: dict[str, dict[str, object]] = {
    "train a model": {"vram": {">=": 24}},
    "sign the app": {"os": "Mac"},
    "build the kernel": {"os": "Linux", "cores": 64},
    "run the linter": {"os": "Linux|Mac"},
}
_PHONE = {"os": "Android"}
_POOL = {"pool": "demo"}


def tour(console: Console, *, with_gateway: bool) -> None:
    with running_demo(console) as demo:
        for name, dimensions in _BOTS.items():
            options = TWO_GPUS if name == "gpu-box" else ()
            demo.start_bot(name, _POOL | dimensions, *options)
        demo.stack.wait_ready()
        _show(console, "Workers", ("worker", "has"), [(n, _spell(d)) for n, d in demo.bots.items()])

        with Session(app.engine) as session:
            rolled_back = demo.send(session, "the rolled-back job", _POOL | {"os": "Mac"})
            session.rollback()
            sent_jobs = [demo.send(session, label, _POOL | needs) for label, needs in _JOBS.items()]
            late = demo.send(session, "test on a phone", _POOL | _PHONE)
            session.commit()
        console.print(
            f"\nRolled back one transaction with a job; committed {len(sent_jobs) + 1} jobs."
        )
        demo.wait_for(sent_jobs)
        _show_queues(demo, [*sent_jobs, late])

        waiting = app.jobs.get(late.job_id)
        console.print(f"\n{late.label!r} is {waiting.state}. Starting a worker for it ...")
        demo.start_bot("phone", _POOL | _PHONE)
        demo.wait_for([late])
        _show_jobs(demo, [*sent_jobs, late])

        early = "the job for the phone did not wait" if waiting.state != "pending" else None
        faults = [
            *map(demo.fault_of, [*sent_jobs, late]),
            early,
            _report_rolled_back(demo, rolled_back),
        ]
        fail_on(
            [
                *faults,
                show_shared_gpus(demo),
                *show_flow_control(demo),
                show_checkpoint(demo),
                show_remote_worker(demo) if with_gateway else None,
                *show_periodic_work(demo),
            ]
        )
    console.print("\nEvery committed job ran once, on a worker that matches. All is cleaned up.")


def _show_queues(demo: Demo, sent_jobs: list[SentJob]) -> None:
    names = {Needs(sent.needs).name for sent in sent_jobs}
    ours = queues.c.name.in_(names)
    with app.engine.connect() as connection:
        scanned = select(queues.c.id).where(ours, queues.c.scanned)
        demo.wait("the scans", lambda: len(connection.execute(scanned).all()) == len(names))
        rows = []
        for queue in connection.execute(select(queues).where(ours).order_by(queues.c.name)).all():
            bots = connection.scalars(
                select(matches.c.bot_id).where(matches.c.queue_id == queue.id)
            )
            rows.append((_spell(queue.dimensions), ", ".join(sorted(bots)) or "nobody"))
    _show(demo.console, "Queues that arose", ("for jobs that need", "served by"), rows)


def _show_jobs(demo: Demo, sent_jobs: list[SentJob]) -> None:
    rows = []
    for sent in sent_jobs:
        job = app.jobs.get(sent.job_id)
        waited = ((job.started_at or job.created_at) - job.created_at).total_seconds()
        ran_on = ", ".join(demo.workers_that_ran(sent))
        rows.append((sent.label, _spell(sent.needs), job.state, ran_on, f"{waited:.1f} s"))
    _show(demo.console, "Jobs", ("job", "needs", "state", "ran on", "waited"), rows)


def _report_rolled_back(demo: Demo, rolled_back: SentJob) -> str | None:
    times = len(demo.workers_that_ran(rolled_back))
    try:
        app.jobs.get(rolled_back.job_id)
    except JobNotFound:
        demo.console.print(f"\nThe rolled-back job has no row, and ran {times} times.")
        return "the rolled-back job ran" if times else None
    return "the rolled-back job exists"


def _spell(dimensions: Normalised) -> str:
    return spelled({k: v for k, v in dimensions.items() if k not in ("id", "pool")})


def _show(
    console: Console, title: str, columns: tuple[str, ...], rows: Sequence[Sequence[str]]
) -> None:
    table = Table(*columns, title=title, title_justify="left", box=None, padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(table)
