"""Living beside plain Celery."""

import os
import subprocess
import sys

import pytest
from celery import Celery, Task, chord, group
from sqlalchemy import text

from taskqueues import Slice, TaskQueuesError, enqueue_many
from tests import project
from tests.celery_hooks.tenants import Tenants, current
from tests.project import add, effect
from tests.support import PATIENCE, throughout, until


def test_moving_over_workers_first_plain_messages_run_without_a_row(app, world, cluster, redis):
    cluster.plain_worker()
    with Celery(broker=redis.url, set_as_current=False) as old_producer:
        sent = old_producer.send_task(effect.name, ["old"])
    assert app.AsyncResult(sent.id).get(PATIENCE) == "old"
    assert project.plain.delay("opted out").get(PATIENCE) == "opted out"
    assert world.effects() == {"old": 1, "opted out": 1}
    assert world.count("jobs") == 0


@pytest.mark.usefixtures("own_backend")
def test_an_apps_own_result_backend_is_honoured(app, world, cluster):
    cluster.standard()
    result = (add.s(1, 2) | add.s(3)).delay()
    assert result.get(PATIENCE) == 6
    world.reach(result, "succeeded")

    alone, member = add.delay(1, "x"), add.s(1, "x")
    member_id = member.freeze().id
    chord([member], add.s(1)).delay()
    until(lambda: app.jobs.count(task=add.name, state="failed") == 2)
    app.jobs.pause(task=add)
    with pytest.raises(TaskQueuesError, match="send the chord anew"):
        app.jobs.retry(member_id)
    assert app.jobs.retry_many(task=add) == 1
    assert app.AsyncResult(alone.id).state == "PENDING"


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
def test_a_system_worker_calls_an_errback_as_its_jobs_tenant(world, cluster):
    cluster.app_path = "tests.celery_hooks.tenants"
    cluster.standard()
    with Tenants("tenants") as app:
        who, errback = app.signature("who"), app.signature("errback")
        current.schema = "acme"
        chord([who, app.signature("breaks")], who.clone().on_error(errback)).delay()
        current.schema = "bolt"
        lost = who.apply_async(slices=[Slice({"os": "none"}, 1)], link_error=errback)
        world.reach(lost, "no_resource")
    noted = world.folder / "errbacks"
    until(lambda: noted.exists() and len(noted.read_text().splitlines()) == 2)
    assert sorted(noted.read_text().splitlines()) == ["ChordError acme", "TaskQueuesError bolt"]


def test_tenants_schemas_have_keys_of_their_own_and_no_async_or_batch_tasks(app):
    @app.task(shared=False)
    async def asks():
        pass

    @app.batch_task(size=2, shared=False)
    def embeds(items):
        return items

    a, b, public = ({"headers": {"_schema_name": name}} for name in ("a", "b", "public"))
    for option in ("key", "idempotency_key"):
        ids = [add.apply_async([1, 2], **{option: 7}, **each).id for each in (a, b, a, public, {})]
        assert [ids.index(each) for each in ids] == [0, 1, 0, 3, 3]
    for signature in (asks.s(), embeds.s(1)):
        with pytest.raises(TaskQueuesError, match="would not run in the schema 'a'"):
            signature.apply_async(**a)
        signature.apply_async(**public)


@pytest.mark.usefixtures("own_backend")
def test_an_apps_own_result_backend_hears_of_a_success_after_its_writes_have_committed(
    app, world, cluster
):
    cluster.standard()
    result = effect.delay("x", "gate")
    until(world.starts)
    with app.engine.begin() as blocker:
        blocker.execute(text("LOCK taskqueues.ended_jobs IN SHARE MODE"))
        world.open("gate")
        until(world.blocked_backends)
        throughout(0.5, lambda: not result.ready())
    assert (result.get(PATIENCE), world.effects()) == ("x", {"x": 1})


@pytest.mark.parametrize("package", ["celery_once", "celery_singleton"])
def test_a_task_that_takes_a_lock_as_it_is_sent_cannot_join_a_transaction(app, world, package):
    locks = []

    class Locking(Task):
        __module__ = f"{package}.tasks"

        def apply_async(self, *args, **options):
            locks.append(self.name)
            return super().apply_async(*args, **options)

    @app.task(base=Locking, shared=False)
    def once():
        pass

    for signature in (once.s(), once.s() | once.si(), group(once.s(), once.s())):
        with pytest.raises(TaskQueuesError, match="a rollback would leave its celery-"):
            world.enqueue(signature)
    with pytest.raises(TaskQueuesError, match="use key="), app.engine.begin() as connection:
        enqueue_many(connection, [once.s(), once.s()])
    assert not locks
    assert world.job(once.delay()).state == "pending"


@pytest.mark.old_celery
def test_under_django_tasks_keep_delay_on_commit():
    program = "from taskqueues import App; print(App().Task.delay_on_commit.__name__)"
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "django.conf.global_settings"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"delay_on_commit\n"


PLAIN_APP = """
from celery import Celery

app = Celery("plain", broker="{url}", backend="{url}")

@app.task(name="tests.project.add")
def add(a, b):
    return f"plain {{a + b}}"
"""


def test_going_back_to_plain_celery_runs_both_side_by_side(app, world, cluster, redis, cli):
    def unfinished():
        states = [f"--state={each}" for each in ("pending", "queued", "running")]
        return cli("jobs", "list", *states, "--limit", 1000)

    old_worker, url = cluster.standard(), f"redis+socket://{redis.socket}?virtual_host=1"
    old, far = effect.delay("old", "gate"), add.apply_async([1, 2], countdown=3600)
    (cluster.folder / "plain.py").write_text(PLAIN_APP.format(url=url))
    argv = ["celery", "--workdir", cluster.folder, "-A", "plain", "worker", "-c1", "-lINFO"]
    cluster.role("plain", argv, " ready.").wait_ready()
    with Celery(broker=url, backend=url, set_as_current=False) as plain:
        assert plain.send_task(add.name, [2, 2]).get(PATIENCE) == "plain 4"
        assert old.id in unfinished()
        assert far.id in unfinished()
        world.open("gate")
        assert old.get(PATIENCE) == "old"
        cli("jobs", "cancel", far.id)
        assert "tests.project" not in unfinished()

        cluster.retire([cluster.roles[0], old_worker])
        world.sql("DROP SCHEMA taskqueues CASCADE")
        assert world.effects() == {"old": 1}
        assert plain.send_task(add.name, [1, 2]).get(PATIENCE) == "plain 3"
