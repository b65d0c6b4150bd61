"""Requests under ATOMIC_REQUESTS. Django's test runner runs these, from `test_django.py`."""

from contextlib import suppress

import celery.exceptions
from celery import chord, group
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import TransactionTestCase, override_settings
from django.urls import path

from taskqueues import TaskQueuesError, enqueue
from taskqueues.testing import assert_enqueued, drain
from tests.contrib.site.tasks import audit, echo


def waits(request):
    return HttpResponse(echo.delay().get(timeout=6))


def fails(request):
    echo.delay("undone")
    echo.apply_async(["undone"], key="k")
    audit.apply_async(["undone"], transactional=True)
    enqueue(connection, audit.s("undone"))
    group(audit.s("undone"), echo.s("undone")).delay()
    audit.delay("kept")
    echo.apply_async(["kept"], transactional=False)
    (echo.s("kept") | echo.s()).apply_async(transactional=False)
    chord([echo.s("kept")], echo.s()).set(transactional=False).delay()
    raise KeyError


urlpatterns = [path("waits", waits), path("fails", fails)]


@override_settings(ROOT_URLCONF=__name__)
class Requests(TransactionTestCase):
    def setUp(self):
        connection.settings_dict["ATOMIC_REQUESTS"] = True
        self.addCleanup(connection.settings_dict.update, ATOMIC_REQUESTS=False)

    def test_a_view_cannot_wait_for_its_own_job(self):
        with self.assertRaisesMessage(TaskQueuesError, "ATOMIC_REQUESTS") as caught:
            self.client.get("/waits")
        assert isinstance(caught.exception, celery.exceptions.TimeoutError)

    def test_nor_for_a_workflow_or_a_merged_job(self):
        earlier = echo.apply_async([1], idempotency_key="i")
        drain()
        echo.apply_async(key="k")
        with transaction.atomic():
            results = [
                enqueue(connection, echo.s()),
                echo.apply_async(key="k"),
                (echo.s() | echo.s()).delay(),
                group(echo.s(), echo.s()).delay(),
                chord([echo.s()], echo.s()).delay(),
            ]
            for result in results:
                with self.assertRaisesMessage(TaskQueuesError, "atomic() block"):
                    result.get(timeout=6)
            assert echo.apply_async([1], idempotency_key="i").get(timeout=6) == earlier.get() == [1]
            apart = audit.delay()
            drain()
            assert apart.get(timeout=6) == []
        drain()
        for result in results:
            result.get(timeout=6)

    def test_what_opts_out_outlives_the_rollback(self):
        with suppress(KeyError):
            self.client.get("/fails")
        assert_enqueued(audit, ["kept"])
        assert_enqueued(echo, ["kept"], count=3)
        assert len(drain()) == 6
        echo.apply_async(["again"], key="k")
        assert_enqueued(echo, ["again"])

    def test_a_wrong_opt_out_is_refused(self):
        with self.assertRaisesMessage(TaskQueuesError, "transactional=False cannot join"):
            enqueue(connection, echo.s(), transactional=False)
        with self.assertRaisesMessage(TaskQueuesError, "give True or False"):
            echo.apply_async(transactional="no")
