"""`enqueue_many`, and many jobs in one message."""

import json
import re
import signal
from datetime import date

import pytest
from celery import Task, group
from sqlalchemy import event

from taskqueues import Slice, TaskQueuesError, enqueue, enqueue_many
from taskqueues.jobs import stencil
from taskqueues.jobs.envelope import message_of
from tests.project import add, batched, echo, effect, render
from tests.support import PATIENCE, throughout, until


def test_enqueue_many_is_one_statement_and_all_or_nothing(app, world):
    waiting = world.enqueue(echo.s(), key="k")
    signatures = [add.s(1, 2), echo.s().set(priority=3), render.s("x"), echo.s() | echo.s()] * 50
    with app.engine.begin() as connection:
        statements = []
        event.listen(connection, "before_cursor_execute", lambda *a: statements.append(a[2]))
        with pytest.raises(TaskQueuesError, match=r"signature 200: .*missing 1 required"):
            enqueue_many(connection, [*signatures, add.s(1)])
        with pytest.raises(TaskQueuesError, match="every job's"):
            enqueue_many(connection, signatures, key="k")
        assert enqueue_many(connection, []) == []
        results = enqueue_many(connection, iter(signatures), countdown=60)
        assert len(statements) == 1
        keyed = enqueue_many(connection, [echo.s().set(key=key) for key in "kjj"])
    assert [result.id for result in keyed] == [waiting.id, keyed[1].id, keyed[1].id]
    assert [world.job(result).task for result in results[:3]] == [add.name, echo.name, render.name]
    assert world.count("jobs", "due_at > now() + interval '30 seconds'") == 200
    assert world.count("jobs", "priority = 3") == world.count("jobs", "route IS NOT NULL") == 50


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dimensions": {"os": "b|a"}, "priority": 4, "key": "k", "headers": {"x": "\0"}},
        {"slices": [Slice({"os": "a"}, 5)], "expires": 10},
        {"queue": "q", "time_limit": 5, "ignore_result": True, "countdown": 2},
    ],
)
@pytest.mark.parametrize(
    "extra", [None, "long " * 100, date(2030, 1, 2)], ids=["plain", "long", "typed"]
)
def test_the_short_way_stores_what_celerys_own_would(app, world, monkeypatch, options, extra):
    def stored():
        with app.engine.connect() as connection:
            enqueue(
                connection, echo.s("the first call cuts the stencil"), **options | {"key": None}
            )
            result = enqueue(connection, echo.s(1, 'é"\\', [extra], k={"a": 1.5}), **options)
            row = connection.exec_driver_sql("""
                SELECT task, envelope, body, key_digest, queue, priority, batch_size, route, slice,
                    due_at - created_at, expires_at - created_at
                FROM taskqueues.jobs ORDER BY ticket DESC
            """).first()
        headers, properties = message_of(result.id, row.task, row.envelope, row.body)
        assert "é" in headers.pop("argsrepr")  # Celery's leaves escapes out
        message = json.dumps([headers, properties], sort_keys=True).replace(result.id, "ID")
        return row[0], message, *row[2:], result.ignored

    short = stored()
    assert bool(world.outbox.stencils) == ("slices" not in options)
    monkeypatch.setattr(stencil, "_is_ordinary", lambda *_: False)
    assert short == stored()


def test_an_apps_own_routing_code_sees_every_call(app, world):
    class Loud(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(args, kwargs, **options, queue=f"loud{args[0]}")

    @app.task(base=Loud, shared=False)
    def loud(number):
        return number

    assert world.job(world.enqueue(echo.s(0))).queue == "celery"
    app.conf.update(task_routes=[lambda name, args, *_, **__: {"queue": f"q{args[0]}"}])
    results = world.enqueue_all([echo.s(1), echo.s(2), loud.s(3), loud.s(4)])
    assert [world.job(result).queue for result in results] == ["q1", "q2", "loud3", "loud4"]


def fill(world, hows, **options):
    with world.app.engine.begin() as connection:
        signatures = [batched.s(str(n), how) for n, how in enumerate(hows)]
        return enqueue_many(connection, signatures, **options)


def test_each_job_of_a_batch_keeps_its_own_state(app, world, cluster):
    hows = [None, "session", "fail", "retry", None, None, None] + [None] * 18
    results = fill(world, hows, headers={"tenant": "a"}, dimensions={"os": "a"})
    chained = world.enqueue(batched.s("first") | effect.si("second"), dimensions={"os": "a"})
    app.matcher.assert_bot({"id": "not a worker", "os": "a"})
    cluster.relay()
    queue = world.reach(chained.parent, "queued").queue
    until(lambda: world.redis.llen(queue) == 3)
    world.redis.lpush(queue, *world.redis.lrange(queue, 0, -1))
    app.jobs.cancel(results[4].id)
    world.sql("UPDATE taskqueues.jobs SET body = '?' WHERE id = :id", id=results[5].id)
    cluster.bot("b", "os=a")
    world.all_ended()

    states = [world.job(result).state for result in results]
    assert states[:6] == ["succeeded", "succeeded", "failed", "succeeded", "cancelled", "failed"]
    assert set(states[6:]) == {"succeeded"}
    assert results[0].get() == ["0", results[0].id, {"tenant": "a"}]
    assert world.effects() == {"1": 1, "second": 1}
    assert len(world.starts()) == 25 - 2 + 1 + 2
    assert world.enqueue(batched.s("lone"), dimensions={"os": "a"}).get(PATIENCE)[0] == "lone"


def test_a_lost_batch_comes_again_singly_so_only_the_culprit_fails(world, cluster, configure):
    configure(max_lost_deliveries=1)
    results = fill(world, ["session", None, "die", "session", None])
    cluster.standard()
    world.all_ended()
    assert [world.job(result).state == "failed" for result in results] == [0, 0, 1, 0, 0]
    assert world.effects() == {"0": 1, "3": 1}


def test_a_batch_keeps_its_leases_and_outlives_a_wipe_and_its_worker(world, cluster, configure):
    configure(lease_seconds=2)
    fill(world, ["wait", *["session"] * 9])
    cluster.relay()
    until(lambda: world.redis.llen("celery") == 1)
    world.redis.flushall()
    first = cluster.plain_worker("first")
    until(world.starts)
    throughout(5, lambda: world.count("jobs", "state = 'running' AND attempts = 1") == 10)
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    world.all_ended()
    assert world.effects() == {str(n): 1 for n in range(1, 10)}


@pytest.mark.parametrize("limit", ["--time-limit=1", "--soft-time-limit=1"])
def test_a_time_limit_fails_only_the_job_that_overruns_it(world, cluster, limit):
    results = fill(world, ["session", "wait", "session"])
    cluster.standard(limit)
    world.all_ended()
    assert [world.job(result).state for result in results] == ["succeeded", "failed", "succeeded"]
    assert re.search("TimeLimitExceeded", world.job(results[1]).error)
    assert world.effects() == {"0": 1, "2": 1}


def test_a_job_with_a_limit_of_its_own_is_not_packed(app, world):
    group(batched.s("a").set(time_limit=5), batched.s("b").set(soft_time_limit=5)).delay()
    batched.delay("c")
    assert world.sql("SELECT batch_size FROM taskqueues.jobs ORDER BY ticket") == [
        (1,),
        (1,),
        (10,),
    ]
    oversized = app.task(add.run, name="oversized", batch_size=501, shared=False)
    with pytest.raises(TaskQueuesError, match="batch_size is 501"):
        oversized.delay(1, 2)


def test_terminating_one_job_frees_the_rest_of_its_batch(app, world, cluster):
    hung, other = fill(world, ["wait", "session"])
    cluster.standard()
    until(world.starts)
    app.jobs.cancel(hung.id, terminate=True)
    assert world.reach(other, "succeeded").attempts == 2
