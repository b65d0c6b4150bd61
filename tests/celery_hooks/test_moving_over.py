"""Living beside plain Celery."""

import json
import os
import subprocess
import sys

import pytest
from celery import Celery, chord

from tests import project
from tests.celery_hooks.tenants import Tenants, current
from tests.project import add, effect
from tests.support import PATIENCE


def test_moving_over_workers_first_plain_messages_run_without_a_row(app, world, cluster, redis):
    cluster.plain_worker()
    with Celery(broker=redis.url, set_as_current=False) as old_producer:
        sent = old_producer.send_task(effect.name, ["old"])
    assert app.AsyncResult(sent.id).get(PATIENCE) == "old"
    assert project.plain.delay("opted out").get(PATIENCE) == "opted out"
    assert world.effects() == {"old": 1, "opted out": 1}
    assert world.count("jobs") == 0


def test_an_apps_own_result_backend_is_honoured(app, world, cluster, redis, monkeypatch):
    app.conf.result_backend = url = f"redis+socket://{redis.socket}?virtual_host=1"
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"result_backend": url}))
    cluster.standard()
    result = (add.s(1, 2) | add.s(3)).delay()
    assert result.get(PATIENCE) == 6
    world.reach(result, "succeeded")


@pytest.mark.old_celery
def test_a_subclass_of_celery_can_be_mixed_in(world, cluster):
    cluster.app_path = "tests.celery_hooks.tenants"
    cluster.standard()
    with Tenants("tenants") as app:
        who = app.signature("who")
        current.schema = "acme"
        result = (chord([who, who], who.clone().set(headers={"x": 1})) | who).delay()
        assert result.get(PATIENCE) == ["acme", ["acme", [["acme"], ["acme"]]]]


@pytest.mark.old_celery
def test_under_django_tasks_keep_delay_on_commit():
    program = "from taskqueues import App; print(App().Task.delay_on_commit.__name__)"
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "django.conf.global_settings"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"delay_on_commit\n"
