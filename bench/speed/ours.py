"""The app under test, with its defaults."""

import os

from bench.speed import marks, tracing
from taskqueues import App, Limit

APP_PATH = "bench.speed.ours"
# Only workers that are given this variable have tasks with limits or fair shares.
RULES = "BENCH_RULES"

tracing.install()
app = App("ours", task_ignore_result=True)
single = app.task(marks.job, name="single", shared=False)
batched = app.task(marks.job, name="batched", shared=False, batch_size=100)
long = app.task(marks.long, name="long", shared=False)
step = app.task(marks.step, name="step", shared=False, ignore_result=False)


def add_ruled_tasks() -> None:
    app.task(marks.job, name="shared", shared=False, fair_by="tenant")
    app.task(marks.job, name="blocked", shared=False, limits=[Limit("few", rate="1/d")])
    app.task(marks.job, name="paced", shared=False, limits=[Limit("pace", rate="50/s")])
    app.task(marks.slow, name="slow", shared=False, fair_by="tenant")


if os.environ.get(RULES):
    add_ruled_tasks()
