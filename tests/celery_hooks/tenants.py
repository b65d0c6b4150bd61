"""An app that is built as tenant-schemas-celery builds its own."""

import os
from pathlib import Path
from types import SimpleNamespace

from celery import Celery, signals
from celery.app.registry import TaskRegistry

from taskqueues import App

current = SimpleNamespace(schema="public")


class Registry(TaskRegistry):
    pass


class Theirs(Celery):
    registry_cls = Registry

    def create_task_cls(self):  # its tasks cannot be pickled
        return self.subclass_with_self(self.task_cls, abstract=True, name="Task", attribute="_app")

    def send_task(self, name, args=None, kwargs=None, **options):
        options["headers"] = {"schema": current.schema, **(options.get("headers") or {})}
        return super().send_task(name, args=args, kwargs=kwargs, **options)


class Tenants(Theirs, App):
    pass


app = Tenants("tenants", set_as_current=False)


@app.task(bind=True, name="who", shared=False)
def who(self, *earlier):
    assert self.session
    return [current.schema, *earlier]


@app.task(name="breaks", shared=False)
def breaks():
    raise ValueError


@app.task(name="errback", shared=False)
def errback(request, error, traceback):
    with (Path(os.environ["PROJECT_FOLDER"]) / "errbacks").open("a") as file:
        print(type(error).__name__, current.schema, file=file)


@signals.task_prerun.connect
def enter(task, **_):
    current.schema = task.request.get("schema")


@signals.task_postrun.connect
def leave(**_):
    current.schema = "public"
