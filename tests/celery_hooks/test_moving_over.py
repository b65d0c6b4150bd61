"""Living beside plain Celery."""

import json

from celery import Celery

from taskqueues import App
from taskqueues.testing import drain
from tests import project
from tests.project import add, effect
from tests.support import PATIENCE, until


def test_moving_over_workers_first_plain_messages_run_without_a_row(app, world, cluster, redis):
    cluster.plain_worker()
    with Celery(broker=redis.url, set_as_current=False) as old_producer:
        sent = old_producer.send_task(effect.name, ["old"])
    assert app.AsyncResult(sent.id).get(PATIENCE) == "old"
    assert project.plain.delay("opted out").get(PATIENCE) == "opted out"
    assert world.effects() == {"old": 1, "opted out": 1}
    assert world.count("jobs") == 0


def test_moving_over_producers_first_repeats_jobs(app, world, cluster, scratch, redis):
    (scratch / "old.py").write_text(
        f"from celery import Celery\napp = Celery(broker={redis.url!r})\n"
        "@app.task(name='hello')\ndef hello(): print('hello from an old worker')\n"
    )
    cluster.relay()
    argv = ["celery", "-A", "old", "worker", "--pool=solo", "--without-mingle", "-l", "INFO"]
    old = cluster.role("old", argv, "ready.", {"PYTHONPATH": str(scratch)})
    old.wait_ready()
    result = app.send_task("hello")
    until(lambda: old.output().count("hello from an old worker") >= 2)
    assert world.job(result).ended_at is None


def test_an_apps_own_result_backend_is_honoured(app, world, cluster, redis, monkeypatch):
    app.conf.result_backend = url = f"redis+socket://{redis.socket}?virtual_host=1"
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"result_backend": url}))
    cluster.standard()
    result = (add.s(1, 2) | add.s(3)).delay()
    assert result.get(PATIENCE) == 6
    world.reach(result, "succeeded")


def test_a_subclass_of_celery_can_be_mixed_in(world):
    class Tenants(Celery):
        def send_task(self, *args, **options):
            return super().send_task(*args, **{**options, "headers": {"schema": "acme"}})

    class Both(Tenants, App):
        pass

    with Both("both") as app:

        @app.task(bind=True, shared=False)
        def task(self):
            return self.request.get("schema")

        result = task.delay()
        assert [job.id for job in drain(app=app)] == [result.id]
        assert result.get(5) == "acme"
