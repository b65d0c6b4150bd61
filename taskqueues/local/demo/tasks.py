"""The demo's app.

Its tasks record their runs in their own table, so that the demo's checks do not rely on the
library's records.
"""

import time
from datetime import timedelta

from celery import Task
from sqlalchemy import Column, Integer, MetaData, Table, Text

from taskqueues.api.current import current_job
from taskqueues.app import App
from taskqueues.cursor import CursorRun
from taskqueues.model.limit import Limit

APP_PATH = "taskqueues.local.demo.tasks"
VENDOR_RATE = 5
EPOCHS = 6

app = App("demo")

runs = Table(
    "taskqueues_demo_runs",
    MetaData(),
    Column("number", Integer, primary_key=True),
    Column("job_id", Text, nullable=False),
    Column("note", Text, nullable=False),
)


@app.task(bind=True, name="demo.work", shared=False)
def work(self: Task) -> None:
    worker = self.request.hostname.partition("@")[0]
    self.session.execute(runs.insert().values(job_id=self.request.id, note=worker))


@app.task(
    bind=True,
    name="demo.call-vendor",
    shared=False,
    limits=[Limit("demo-vendor", rate=f"{VENDOR_RATE}/s")],
    fair_by="tenant",
)
def call_vendor(self: Task) -> None:
    note = f"{self.request.tags['tenant']} {time.time()}"
    self.session.execute(runs.insert().values(job_id="vendor", note=note))


@app.task(bind=True, name="demo.train", shared=False, resources={"gpu": 1})
def train(self: Task) -> None:
    began = time.time()
    time.sleep(0.5)
    note = f"{began} {time.time()} {self.request.devices['gpu'][0]}"
    self.session.execute(runs.insert().values(job_id="train", note=note))


@app.task(bind=True, name="demo.fine-tune", shared=False)
def fine_tune(self: Task) -> None:
    job, worker = current_job(), self.request.hostname.partition("@")[0]
    for epoch in range(job.checkpoint or 0, EPOCHS):
        self.session.execute(runs.insert().values(job_id=job.id, note=f"{worker} {epoch + 1}"))
        job.save_checkpoint(epoch + 1)
        # Wait halfway for the demo's SIGTERM, which would otherwise come after the job's end.
        while epoch + 1 == EPOCHS // 2 and not job.stopping:
            time.sleep(0.05)
        if job.stopping:
            job.hand_back()


@app.task(name="demo.notarise", shared=False, keep_log=True)
def notarise(build: str) -> str:
    print("Notarising", build)
    return f"{build}, notarised"


@app.rolling_cursor(
    name="demo-export",
    interval=timedelta(days=1),
    timeout=60,
    dimensions={"pool": "demo"},
    shared=False,
)
def export(run: CursorRun) -> None:
    run.session.execute(runs.insert().values(job_id="export", note=f"{run.watermark:%F}"))
