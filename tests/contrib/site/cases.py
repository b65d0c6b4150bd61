"""Run by Django's test runner and by pytest-django, from `test_django.py`."""

from contextlib import suppress
from datetime import timedelta

from celery import chord
from celery.exceptions import ChordError
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone

from taskqueues import enqueue
from taskqueues.testing import Clock, assert_enqueued, drain
from tests.contrib.site.celery import app
from tests.contrib.site.tasks import api, divide, double, echo, in_steps, write


class Both:
    def test_sends_join_savepoints(self):
        assert Clock(app).now() < timezone.now() + timedelta(hours=1)
        with transaction.atomic():
            kept = (echo.s(1) | echo.s(2)).delay()
            with suppress(KeyError), transaction.atomic():
                echo.delay("undone")
                enqueue(connection, echo.s("undone"))
                chord([echo.s(), echo.s()], echo.s()).delay()
                raise KeyError
            enqueue(connection, echo.s(3), dimensions={"os": "a"})
        assert_enqueued(echo, count=2)
        assert len(drain({"os": "a"})) == 3
        assert kept.get(5) == [[1], 2]

    def test_changes_to_a_schedule_join_savepoints(self):
        with transaction.atomic():
            app.crons.start("c", "triggered", echo.s("old"), session=connection)
            app.crons.trigger("c", session=connection)
            app.crons.start("c", "triggered", echo.s("kept"), session=connection)
            with suppress(KeyError), transaction.atomic():
                app.crons.start("c", "triggered", echo.s("undone"), session=connection)
                raise KeyError
            app.crons.remove("c", session=connection)
        assert_enqueued(echo, ["kept"])
        drain()

    def test_an_atomic_task_commits_all_or_nothing(self):
        hows = (None, "fail", "retry", "swallow", "swallow raw", "dangle")
        results = {how: write.delay(str(how), how) for how in hows}
        ran = drain(propagate=False)
        assert sorted(User.objects.values_list("username", flat=True)) == [
            "None by drain",
            "retry by drain",
        ]
        assert sum(job.task == "echo" for job in ran) == 2
        for how in ("swallow", "swallow raw"):
            assert "marked for rollback" in str(results[how].result)
        assert type(results["dangle"].result).__name__ == "IntegrityError"

    def test_each_step_of_an_atomic_task_commits_once(self):
        result = in_steps.delay()
        ran = drain(propagate=False)
        assert type(result.result) is KeyError
        names = User.objects.values_list("username", flat=True)
        assert sorted(names) == ["first", "first twice", "last", "last twice", "outside 1"]
        assert sum(job.task == "echo" for job in ran) == 4

    def test_a_chord_fails(self):
        result = chord([write.s("a", "fail"), echo.s()], echo.s()).delay()
        drain(propagate=False)
        assert isinstance(result.result, ChordError)


class InOneTransaction(Both, TestCase):
    def test_a_task_of_djangos(self):
        heard = []

        def listen(signal, task_result, **_):
            heard.append(task_result.status)

        for name in ("task_enqueued", "task_started", "task_finished"):
            getattr(api.signals, name).connect(listen)
        result = divide.enqueue(6, b=2)
        assert (result.status, result.args, result.kwargs) == ("READY", [6], {"b": 2})
        drain()
        result.refresh()
        assert (result.return_value, result.worker_ids) == ([3, 1], ["drain"])
        assert result.enqueued_at < result.started_at < result.finished_at
        assert heard == ["READY", "RUNNING", "SUCCESSFUL"]

        failed, doubled = divide.enqueue(1, 0), double.enqueue(4)
        drain(propagate=False)
        [error] = divide.get_result(failed.id).errors
        assert error.exception_class is ZeroDivisionError
        assert "a / b" in error.traceback
        assert double.get_result(doubled.id).return_value == 8
        with self.assertRaisesMessage(api.exceptions.TaskResultDoesNotExist, "nope"):
            double.get_result("nope\n")

    def test_djangos_priorities_times_and_queues(self):
        later = double.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1)
        on_gpu = double.using(queue_name="gpu").enqueue(1)
        ids = [double.using(priority=each).enqueue(1).id for each in (-5, 0, 5, 100)]
        assert [job.id for job in drain()] == ids[::-1]
        assert [job.id for job in drain({"gpu": "nvidia"})] == [on_gpu.id]
        Clock(app).advance(3601)
        assert [job.id for job in drain()] == [later.id]
        assert double.get_result(later.id).task.run_after == later.task.run_after
        mailed = app.jobs.get(double.using(queue_name="mail").enqueue(1).id)
        assert (mailed.queue, mailed.tags) == ("mail", {"django_task": double.module_path})


class WithCommits(Both, TransactionTestCase):
    def test_a_job_is_left_for_the_flush(self):
        echo.delay()
        assert_enqueued(echo)
        Clock(app).advance(86_400)


class WithoutADatabase(SimpleTestCase):
    def test_it_cannot_send(self):
        with self.assertRaisesRegex(Exception, "not allowed"):  # noqa: PT027
            echo.delay()
