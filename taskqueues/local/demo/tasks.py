"""The demo's app. Its tasks keep their own record, apart from the library's."""

from typing import Any

from sqlalchemy import Column, MetaData, Table, Text

from taskqueues.app import App

APP_PATH = "taskqueues.local.demo.tasks"

app = App("demo")

runs = Table(
    "taskqueues_demo_runs",
    MetaData(),
    Column("job_id", Text, nullable=False),
    Column("worker", Text, nullable=False),
)


@app.task(bind=True, name="demo.work", shared=False)  # type: ignore[untyped-decorator]
def work(self: Any) -> None:
    worker = self.request.hostname.partition("@")[0]
    self.session.execute(runs.insert().values(job_id=self.request.id, worker=worker))
