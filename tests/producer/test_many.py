"""`enqueue_many`."""

import json
from datetime import date

import pytest
from celery import Task
from sqlalchemy import event

from taskqueues import Slice, TaskQueuesError, enqueue, enqueue_many
from taskqueues.messages.envelope import message_of
from taskqueues.producer import copies as stencil
from tests.project import add, echo, render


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
