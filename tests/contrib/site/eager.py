"""A test suite from before the app was added: on SQLite, with eager tasks."""

from celery import chord, group
from django.contrib.auth.models import User
from django.test import TestCase, TransactionTestCase

from taskqueues import TaskQueuesError
from tests.contrib.site.celery import app
from tests.contrib.site.tasks import audit, echo


@app.task(bind=True, atomic=True)
def create(self, name):
    self.update_state(state="PROGRESS")
    if not self.request.retries:
        raise self.retry()
    return User.objects.create(username=name).username


class Both:
    def test_tasks_and_workflows_run_at_once(self):
        assert create.delay("a").get() == User.objects.get().username == "a"
        assert audit.delay().successful()
        assert (echo.s(1) | echo.s(2)).delay().get() == ((1,), 2)
        members = group(echo.s(1), echo.s(2)).delay()
        assert members.ready()
        assert members.get() == [(1,), (2,)]
        assert chord([echo.s()], echo.s()).delay().successful()

    def test_a_real_job_is_refused(self):
        with self.assertRaisesMessage(TaskQueuesError, "the test database is sqlite"):
            app.send_task("echo")


class InOneTransaction(Both, TestCase):
    pass


class WithCommits(Both, TransactionTestCase):
    pass
