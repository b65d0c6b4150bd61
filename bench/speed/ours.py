"""The app under test, with its defaults."""

import os

from sqlalchemy import text
from sqlalchemy.orm import Session

from bench.speed import marks, tracing
from taskqueues import App, Limit, current_job

APP_PATH = "bench.speed.ours"
# Only workers that are given one of these variables have tasks with limits or fair shares.
RULES, EVERYDAY = "BENCH_RULES", "BENCH_EVERYDAY"
_ROW = text("INSERT INTO bench_rows (number) VALUES (:number)")

tracing.install()
app = App("ours", task_ignore_result=True)
short = app.task(marks.job, name="short", shared=False)
single = app.task(marks.job, name="single", shared=False, batch_size=1)
busy = app.task(marks.busy, name="busy", shared=False)
at_once = app.batch_task(size=500, wait=0.05, name="at_once", shared=False)(marks.jobs)
long = app.task(marks.long, name="long", shared=False)
step = app.task(marks.step, name="step", shared=False, ignore_result=False)


def write_row(session: Session, number: int) -> int:
    session.execute(_ROW, {"number": number})
    return number


@app.task(name="function", shared=False, ignore_result=False)
def function(steps: int, writes: bool) -> int:
    job = current_job()

    def work(number: int) -> int:
        return write_row(job.session, number) if writes else number

    return sum(job.step(f"step {number}", work, number) for number in range(steps))


@app.task(name="waiting", shared=False)
def waiting(event: str, mark: int) -> None:
    current_job().wait_for(event)
    marks.job(mark)


def add_ruled_tasks() -> None:
    app.task(marks.job, name="shared", shared=False, batch_size=1, fair_by="tenant")
    app.task(marks.job, name="blocked", shared=False, limits=[Limit("few", rate="1/d")])
    app.task(marks.job, name="paced", shared=False, limits=[Limit("pace", rate="50/s")])
    app.task(marks.slow, name="slow", shared=False, fair_by="tenant")


def writes(mark: int | None) -> None:
    write_row(current_job().session, 1)
    marks.job(mark)


def add_everyday_tasks() -> None:
    room = Limit("room", concurrency=1000)
    app.task(marks.job, name="by_tenant", shared=False, fair_by="tenant")
    app.task(marks.job, name="with_room", shared=False, fair_by="tenant", limits=[room])
    app.task(writes, name="writes", shared=False)
    app.task(marks.waits, name="waits", shared=False)
    each = Limit("each", concurrency=100, per="tenant")
    app.task(marks.waits, name="waits_in_limit", shared=False, fair_by="tenant", limits=[each])


marks.add_common_tasks(app)
app.task(marks.until_stopped, name="until_stopped", shared=False)
if os.environ.get(EVERYDAY):
    add_everyday_tasks()
if os.environ.get(RULES):
    add_ruled_tasks()
