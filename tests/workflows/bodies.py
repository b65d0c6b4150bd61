"""Tasks that run a test's own functions as jobs, under `drain()`."""

from celery import shared_task
from celery.exceptions import Ignore
from sqlalchemy import text

from taskqueues import current_job
from taskqueues.testing import Clock, drain

# What the task `runs` is to do, and what has happened in this process.
BODIES, EVENTS, MENDED = [], [], set()


@shared_task(bind=True, max_retries=1)
def runs(self, index):
    return BODIES[index](current_job())


@shared_task
def same(value):
    return value


@shared_task
def fails_until_mended(name):
    EVENTS.append(name)
    if name not in MENDED:
        raise KeyError(name)
    return name


@shared_task(bind=True)
def becomes(self, signature):
    raise self.replace(self.app.signature(signature))


@shared_task
def ignores():
    raise Ignore


@shared_task(ignore_result=True)
def tells_nothing():
    return object()


def function(body):
    BODIES.append(body)
    return runs.s(len(BODIES) - 1)


def start(body, **options):
    result = function(body).apply_async(**options)
    drain(propagate=False)
    return result


def go_on(app, seconds=0):
    vars(app).setdefault("test_clock", Clock(app)).advance(seconds)
    return drain(propagate=False)


def note(label, value=None):
    EVENTS.append(label)
    return value


def write(label, then=None):
    current_job().session.execute(text("INSERT INTO effects VALUES (:x)"), {"x": label})
    if then:
        raise then
