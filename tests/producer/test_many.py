"""`enqueue_many`."""

import functools
import itertools
import json

import pytest
from celery import Celery, Signature, Task, group
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event, text

from taskqueues import App, TaskQueuesError, enqueue, enqueue_many
from taskqueues.model.messages.envelope import message_of
from tests.project import add, echo, quiet_echo, render
from tests.support import World


@pytest.mark.old_celery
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
        assert len(statements) == 2  # the second records the chains
        keyed = enqueue_many(connection, [echo.s().set(key=key) for key in "kjj"])
    assert [result.id for result in keyed] == [waiting.id, keyed[1].id, keyed[1].id]
    assert [world.job(result).task for result in results[:3]] == [add.name, echo.name, render.name]
    assert world.count("jobs", "due_at > now() + interval '30 seconds'") == 200
    assert world.count("jobs", "priority = 3") == world.count("jobs", "route IS NOT NULL") == 50


@pytest.fixture
def built(app, monkeypatch):
    """The calls for which Celery has built a message."""
    calls, build = [], app._producer.messages.build
    monkeypatch.setattr(app._producer.messages, "build", lambda *a: calls.append(a) or build(*a))
    return calls


def stored(connection, result):
    row = connection.execute(text(STORED), {"id": result.id}).one()
    message = json.loads(json.dumps(message_of(row)).replace(result.id, "ID"))
    return message, row.task, *row[3:], type(result), result.ignored, result.backend


STORED = """
    SELECT id, envelope, task, body, key_digest, on_end, queue, priority, route, slice,
        due_at - created_at, expires_at - created_at
    FROM all_jobs WHERE id = :id
"""
OPTIONS = [
    {},
    {"dimensions": {"os": "b|a"}, "priority": 4, "key": "k", "headers": {"x": "\0"}},
    {"slices": [{"dimensions": {"os": "a"}, "expiration": 5}], "expires": 10},
    {"queue": "q", "time_limit": 5, "ignore_result": True, "countdown": 2, "shadow": "s"},
]
TEXT = st.text("a é'\"\\\n\0😀", max_size=4) | st.just("long " * 300)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.dates() | TEXT,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT, inner),
    max_leaves=5,
)


@settings(max_examples=200)
@given(
    task=st.sampled_from([echo, quiet_echo]),
    options=st.sampled_from(OPTIONS),
    args=st.lists(VALUES, max_size=3),
    kwargs=st.dictionaries(TEXT, VALUES, max_size=2),
)
def test_a_copy_is_the_job_that_celery_would_have_built(app, built, task, options, args, kwargs):
    signature = task.signature(tuple(args), kwargs, **options)
    with app.engine.connect() as connection:
        built.clear()
        original = task.s("it's", [1]).set(**options | {"key": None})
        copy = stored(connection, enqueue_many(connection, [original, signature])[1])
        assert len(built) == 1
        connection.rollback()
        assert copy == stored(connection, enqueue(connection, signature))


def test_options_that_only_compare_equal_are_not_taken_for_the_same(app, world):
    with app.engine.begin() as connection:
        results = enqueue_many(connection, [echo.s().set(dimensions={"a": a}) for a in (1, True)])
        with pytest.raises(TaskQueuesError, match=r"signature 1: .*float"):
            enqueue_many(connection, [echo.s().set(dimensions={"a": a}) for a in (1, 1.0)])
    assert len({world.job(result).queue for result in results}) == 2


@pytest.mark.parametrize(
    ("owner", "name"), [(Task, "apply_async"), (Celery, "send_task"), (Signature, "apply_async")]
)
def test_a_library_that_patches_celery_sees_every_call(app, world, monkeypatch, owner, name):
    def send():
        with app.engine.begin() as connection:
            enqueue_many(connection, [echo.s(), echo.s()])
            enqueue(connection, echo.s())

    send()
    celerys, traces = getattr(owner, name), itertools.count()

    @functools.wraps(celerys)
    def traced(*args, **options):
        return celerys(*args, **options | {"headers": {"trace": next(traces)}})

    monkeypatch.setattr(owner, name, traced)
    send(), send()
    rows = world.sql("SELECT * FROM all_jobs ORDER BY generation")
    assert [message_of(row)[0].get("trace") for row in rows] == [None] * 3 + [*range(6)]


def test_signatures_of_another_database_or_of_plain_celery_are_refused(
    app, world, make_database, redis
):
    with (
        App(database_url=make_database(), set_as_current=False) as other,
        Celery(broker=redis.url, set_as_current=False) as plain,
        app.engine.begin() as connection,
    ):
        for stranger, cause in ((other, "another database"), (plain, "plain Celery app")):
            pair = [echo.s(), stranger.signature("x")]
            with pytest.raises(TaskQueuesError, match=cause):
                enqueue_many(connection, pair)
            with pytest.raises(TaskQueuesError, match=cause):
                enqueue(connection, group(pair))
        assert World(other, redis, None).count("jobs") == 0
    assert (world.count("jobs"), world.redis.keys()) == (0, [])


def test_an_apps_own_routing_code_sees_every_call(app, world):
    class Loud(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(args, kwargs, **options, queue=f"loud{args[0]}")

    @app.task(base=Loud, shared=False)
    def loud(number):
        return number

    assert world.job(world.enqueue(echo.s(0))).queue == "celery"
    app.conf.update(task_routes=[lambda name, args, *_, **__: {"queue": f"q{args[0]}"}])
    with app.engine.begin() as connection:
        results = enqueue_many(connection, [echo.s(1), echo.s(2), loud.s(3), loud.s(4)])
    assert [world.job(result).queue for result in results] == ["q1", "q2", "loud3", "loud4"]
