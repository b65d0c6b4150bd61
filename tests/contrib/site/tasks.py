import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

import django
from django.contrib.auth.models import User
from django.db import DataError, IntegrityError, connection, transaction

from taskqueues import current_job
from tests.contrib.site.celery import app

if django.VERSION >= (6, 0):
    from django import tasks as api
else:
    import django_tasks as api


def touch(name):
    with Path(os.environ["PROJECT_FOLDER"], name).open("a") as file:
        file.write("x")


@app.task(name="echo")
def echo(*args):
    return args


@app.task(name="audit", transactional=False)
def audit(*args):
    return args


@app.task(bind=True, name="write", atomic=True)
def write(self, name, then=None):
    User.objects.create(username=f"{name} by {self.request.hostname}")
    echo.delay(name)
    transaction.on_commit(lambda: 1 / 0)
    transaction.on_commit(lambda: touch(f"{name} committed as {self.AsyncResult(job).state}"))
    job = self.request.id
    touch(f"{name} started")
    match then:
        case "wait":
            while not Path(os.environ["PROJECT_FOLDER"], "gate").exists():
                time.sleep(0.02)
        case "fail":
            raise ValueError(name)
        case "retry" if not self.request.retries:
            raise self.retry(countdown=0)
        case "swallow":
            with suppress(IntegrityError):
                User.objects.bulk_create([User(username="twin"), User(username="twin")])
        case "swallow raw":
            with suppress(DataError):
                connection.cursor().execute("SELECT 1 / 0")
        case "dangle":
            User.groups.through.objects.create(user_id=0, group_id=0)
        case "disconnect" if len(app.jobs.history(job)) == 1:
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return name


@app.task(name="in_steps", atomic=True)
def in_steps():
    def create(name):
        echo.delay(name)
        User.objects.create(username=name)
        User.objects.create(username=f"{name} twice" if name != "twin" else name)

    job = current_job()
    User.objects.create(username=f"outside {job.attempt}")
    echo.delay("outside")
    job.step("first", create, "first")
    with suppress(IntegrityError):
        job.step("twin", create, "twin")
    job.call("call", echo.s())
    job.step("last", create, "last")
    User.objects.create(username="undone")
    raise KeyError


@app.task(name="counts_later", atomic=True)
def counts_later():
    transaction.on_commit(lambda: touch(f"counted {User.objects.count()}"))


class CountsAfterwards(app.Task):
    def on_success(self, *_):
        touch(f"hook saw {User.objects.exists()}")


@app.task(name="creates", base=CountsAfterwards)
async def creates(name):
    user = await User.objects.acreate(username=name)
    await asyncio.sleep(0.1)
    echo.delay(name)
    return (await User.objects.aget(pk=user.pk)).username


@api.task(takes_context=True)
def divide(context, a, b=1):
    return [a / b, context.attempt]


@api.task
async def double(a):
    return 2 * a


if os.environ.get("SITE_IS_NEW"):

    @api.task(takes_context=True)
    def added(context):
        return context.attempt


@app.task(bind=True, name="cancels_itself", atomic=True)
def cancels_itself(self):
    app.jobs.cancel(self.request.parent_id)


@app.task(name="calls_its_canceller")
def calls_its_canceller():
    current_job().call("child", cancels_itself.s())


@app.rolling_cursor(interval=86400, timeout=60, scopes=["a"], atomic=True)
def bills(run):
    User.objects.create(username="bills")
    transaction.on_commit(lambda: touch("bills committed"))
    if not Path(os.environ["PROJECT_FOLDER"], "gate").exists():
        User.groups.through.objects.create(user_id=0, group_id=0)  # fails only at the commit
