"""Workflows for the tests of commands and pages."""

from celery import shared_task

from taskqueues import current_job
from taskqueues.testing import drain


@shared_task(bind=True)
def follows(self, *plan):
    """Do each part of the plan: its method, its name and its argument."""
    job, values = current_job(), []
    for method, name, given in plan:
        if method == "step":
            values.append(job.step(name, lambda value: value, given))
        else:
            argument = self.app.signature(given) if method == "call" else given
            values.append(getattr(job, method)(name, argument))
    return values[-1]


def started(signature):
    result = signature.delay()
    drain(propagate=False)
    return result


def function(*plan):
    return started(follows.si(*plan))
