"""A task that takes its messages itself, as those of celery-batches do."""

import os

from celery import Task

from tests.project import app, folder


class TakesItsMessages(Task):
    def Strategy(self, task, app, consumer):  # noqa: N802 - Celery's name
        def handle(message, body, ack, reject, callbacks, **_):
            task.run(*message.payload[0])
            message.ack()

        return handle


@app.task(base=TakesItsMessages, name="tests.gathers", outbox="AS_JOB" in os.environ, shared=False)
def gathers(label):
    with (folder() / label).open("a") as file:
        file.write("ran")
