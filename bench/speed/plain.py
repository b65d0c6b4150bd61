"""Plain Celery with late acknowledgement, in a Redis database of its own."""

import os
from functools import cache

from celery import Celery
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.orm import Session, sessionmaker

from bench.speed import marks, tracing

APP_PATH = "bench.speed.plain"

_ROW = text("INSERT INTO bench_rows (number) VALUES (1)")

tracing.install()
app = Celery("plain", set_as_current=False, task_acks_late=True, task_ignore_result=True)
app.add_defaults(
    lambda: {
        "broker_url": os.environ["TASKQUEUES_BROKER_URL"] + "?virtual_host=1",
        "result_backend": os.environ["TASKQUEUES_BROKER_URL"] + "?virtual_host=1",
    }
)
single = app.task(marks.job, name="single", shared=False)
busy = app.task(marks.busy, name="busy", shared=False)
step = app.task(marks.step, name="step", shared=False, ignore_result=False)
by_tenant = app.task(marks.job, name="by_tenant", shared=False)
with_room = app.task(marks.job, name="with_room", shared=False)
marks.add_common_tasks(app)


@cache
def _sessions() -> sessionmaker[Session]:
    url = make_url(os.environ["TASKQUEUES_DATABASE_URL"]).set(drivername="postgresql+psycopg2")
    return sessionmaker(create_engine(url))


def writes(mark: int | None) -> None:
    with _sessions().begin() as session:
        session.execute(_ROW)
    marks.job(mark)


app.task(writes, name="writes", shared=False)
