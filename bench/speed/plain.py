"""Plain Celery with late acknowledgement, in a Redis database of its own."""

import os

from celery import Celery

from bench.speed import marks, tracing

APP_PATH = "bench.speed.plain"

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
