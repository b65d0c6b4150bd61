"""The producer's side, where no relay or worker is needed."""

import os
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg2
import pytest
from celery import Celery, chain, chord, group, signals
from celery.result import AsyncResult
from kombu.common import Broadcast
from sqlalchemy import create_engine, event, text
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from taskqueues import App, JobNotFound, Slice, TaskQueuesError, enqueue
from taskqueues.matching.identity import Needs
from tests import project
from tests.project import add, echo, render
from tests.support import in_parallel, until


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_one_statement_on_the_callers_transaction_and_no_call_to_redis(app, world):
    connections = world.redis.info("stats")["total_connections_received"]
    statements = []
    with app.engine.connect() as connection:
        event.listen(connection, "before_cursor_execute", lambda *a: statements.append(a[2]))
        result = enqueue(connection, add.s(1, 2), dimensions={"os": "Linux"}, countdown=5)
        assert len(statements) == 1
        with pytest.raises(JobNotFound):
            world.job(result)
        enqueue(connection, chord([add.s(1, 2), add.s(3, 4)], project.total.s()))
        connection.commit()
    assert isinstance(result, AsyncResult)
    job = world.job(result)
    assert (job.state, job.attempts, job.worker, job.error) == ("pending", 0, None, None)
    assert job.due_at - job.created_at == timedelta(seconds=5)
    assert result.state == "PENDING"
    assert world.redis.info("stats")["total_connections_received"] == connections


@pytest.mark.guarantee("no-ghosts")
def test_savepoints(app, world):
    session = scoped_session(sessionmaker(app.engine))
    with session.begin_nested():
        enqueue(session, echo.s("outer rolled back"))
    session.rollback()
    savepoint = session.begin_nested()
    enqueue(session, echo.s("inner rolled back"))
    savepoint.rollback()
    with session.begin_nested():
        kept = enqueue(session, echo.s("kept"))
    session.commit()
    session.remove()
    assert world.sql("SELECT id FROM all_jobs") == [(kept.id,)]


def test_a_producer_needs_no_settings_of_ours(app, world, monkeypatch):
    engine = app.engine
    monkeypatch.delenv("TASKQUEUES_DATABASE_URL")
    monkeypatch.delenv("TASKQUEUES_BROKER_URL")
    with App(set_as_current=False) as bare, engine.begin() as connection:
        result = enqueue(connection, bare.signature("elsewhere.task", (1,)), dimensions={"a": 1})
    assert world.job(result).task == "elsewhere.task"


REFUSED = {
    "'python'": lambda: (add.s(1, 2), {"dimensions": {"python": 3.1}}),
    "did you mean dimensions=": lambda: (add.s(1, 2), {"dimension": {"a": 1}}),
    "'bad key'": lambda: (add.s(1, 2) | add.s(3).set(dimensions={"bad key": 1}), {}),
    "'v' has the float": lambda: (add.s(1, 2), {"link": add.s(3).set(dimensions={"v": 3.1})}),
    "0 slices": lambda: (add.s(1, 2), {"slices": []}),
    "9 slices": lambda: (add.s(1, 2), {"slices": [Slice({}, 1)] * 9}),
    "expiration is 0.5": lambda: (add.s(1, 2), {"slices": [Slice({}, 0.5)]}),
    "expiration is datetime": lambda: (add.s(1, 2), {"slices": [Slice({}, timedelta(8))]}),
    "give Slice": lambda: (add.s(1, 2), {"slices": [{"os": "a"}]}),
    "both dimensions= and": lambda: (add.s(1, 2), {"slices": [Slice({}, 1)], "dimensions": {}}),
    "both queue= and": lambda: (add.s(1, 2), {"queue": "q", "dimensions": {}}),
    "deduced from": lambda: (add.s(1, 2), {"queue": Needs.of({}).name}),
    "one named queue": lambda: (add.s(1, 2), {"queue": Broadcast("all")}),
    "type object": lambda: (echo.s(object()), {}),
    "type set": lambda: (group(echo.s(1), echo.s({1})), {}),
    "Unsupported type": lambda: (echo.s({"__type__": "x", "__value__": 1}), {}),
    "over the limit of 1,048,576": lambda: (echo.s("x" * 2**20), {}),
    "100 levels": lambda: (echo.s(nested(150)), {}),
    "levels deep": lambda: (echo.s(nested(100_000)), {}),
    "JSON only": lambda: (echo.s(), {"serializer": "pickle"}),
    "missing 1 required": lambda: (add.s(1), {}),
    "task_id is": lambda: (echo.s(), {"task_id": "a\0b"}),
    "queue is": lambda: (echo.s(), {"queue": "a\0b"}),
    "key is 7.5": lambda: (echo.s(), {"key": 7.5}),
    "merges single jobs": lambda: (group(echo.s(), echo.s()), {"key": "k"}),
    "priority is 'high'": lambda: (echo.s(), {"priority": "high"}),
    "countdown is nan": lambda: (echo.s(), {"countdown": float("nan")}),
    "eta is 'soon'": lambda: (echo.s(), {"eta": "soon"}),
    "time_limit is": lambda: (echo.s(), {"time_limit": "long"}),
    "outbox=False": lambda: (project.plain.s("x"), {}),
    "give a signature": lambda: (echo, {}),
    "plain Celery app": lambda: (Celery(set_as_current=False).signature("x"), {}),
}


def test_refusals_come_before_any_sql(app, world):
    with Session(app.engine) as session, session.begin():
        statements = []
        event.listen(session.connection(), "before_cursor_execute", lambda *a: statements.append(a))
        for named, make in REFUSED.items():
            signature, options = make()
            with pytest.raises(TaskQueuesError, match=named):
                enqueue(session, signature, **options)
        assert statements == []
        enqueue(session, echo.s("[" * 500, nested(90)))
    assert world.count("jobs") == 1


def test_wrong_sessions_are_refused(app, make_database):
    with pytest.raises(TaskQueuesError, match="Engine; give a SQLAlchemy Session"):
        enqueue(app.engine, echo.s())
    with (
        Session(create_engine("sqlite://")) as session,
        pytest.raises(TaskQueuesError, match="sqli"),
    ):
        enqueue(session, echo.s())
    with App(database_url=make_database("template0"), set_as_current=False) as unmigrated:
        with Session(unmigrated.engine) as session, pytest.raises(TaskQueuesError, match="migrate"):
            enqueue(session, echo.s())
        with pytest.raises(TaskQueuesError, match="taskqueues migrate"):
            unmigrated.send_task("x")


def test_a_task_id_can_be_used_again_only_once_its_job_has_ended(app, world):
    echo.apply_async(task_id="same")
    with app.engine.begin() as connection:
        with pytest.raises(TaskQueuesError, match="'same' belongs to a job"):
            enqueue(connection, group(echo.s(), echo.s().set(task_id="same")))
        assert connection.scalar(text("SELECT count(*) FROM all_jobs")) == 1
    app.jobs.cancel("same")
    again = world.job(add.apply_async((1, 2), task_id="same", countdown=60, expires=90))
    assert (again.state, (again.due_at - again.created_at).seconds) == ("pending", 60)
    assert world.count("live_jobs", "expires_at = due_at + interval '30 seconds'") == 1


def test_where_a_job_goes(app, world):
    app.conf.task_routes = {add.name: {"queue": "sums"}, render.name: {"queue": "unused"}}

    def queue(result):
        return world.job(result).queue

    assert queue(echo.delay()) == "celery"
    assert queue(add.delay(1, 2)) == "sums"
    assert queue(render.delay("x")) == Needs.of({"gpu": "nvidia"}).name
    assert queue(app.send_task(render.name, ["x"])) == Needs.of({"gpu": "nvidia"}).name
    assert queue(render.apply_async(["x"], dimensions={"a": 1})) == Needs.of({"a": 1}).name
    assert queue(render.s("x").set(dimensions={"a": 2}).delay()) == Needs.of({"a": 2}).name
    assert queue(render.apply_async(["x"], queue="chosen")) == "chosen"
    assert queue(render.starmap([["x"]]).delay()) == Needs.of({"gpu": "nvidia"}).name
    members = group(echo.s(), echo.s().set(dimensions={"a": 2}), render.s("x"))
    assert [queue(result) for result in members.apply_async(dimensions={"a": 1}).results] == [
        Needs.of(dimensions).name for dimensions in ({"a": 1}, {"a": 2}, {"gpu": "nvidia"})
    ]
    assert "dimensions" not in members.tasks[0].options


@pytest.mark.guarantee("no-ghosts")
def test_a_canvas_sent_with_delay_commits_whole_or_not_at_all(world):
    with pytest.raises(TaskQueuesError):
        group(echo.s(1), chain(echo.s(object()), echo.s())).delay()
    assert world.count("jobs") == 0


def test_times_live_in_the_row(world):
    eta = datetime(2100, 1, 1, tzinfo=UTC)
    result = world.enqueue(echo.s(), eta=eta.replace(tzinfo=None), expires=eta + timedelta(1))
    assert world.job(result).due_at == eta
    assert world.value("SELECT expires_at FROM all_jobs") == eta + timedelta(1)
    assert "2100" not in world.value("SELECT envelope FROM all_jobs")


def test_tracing_headers_are_added_when_the_job_is_enqueued(world):
    def trace(headers, **_):
        headers["traceparent"] = "00-abc"

    signals.before_task_publish.connect(trace)
    try:
        echo.delay()
    finally:
        signals.before_task_publish.disconnect(trace)
    assert "00-abc" in world.value("SELECT envelope FROM all_jobs")


def test_a_key_merges_jobs_of_one_task_while_they_wait(app, world):
    key = "any \0 text 🦀" * 1000
    first = world.enqueue(echo.s(1), key=key)
    assert world.enqueue(echo.s(2), key=key).id == echo.apply_async(key=key).id == first.id
    assert world.enqueue(add.s(1, 2), key=key).id != first.id
    app.jobs.cancel(first.id)
    signature = echo.s(3)
    racing = in_parallel(*[lambda: world.enqueue(signature, key=key)] * 8)
    assert len({result.id for result in racing} | {first.id}) == 2


def test_a_repeated_key_waits_for_an_uncommitted_first_and_survives_its_rollback(app, world):
    signature = echo.s()
    with ThreadPoolExecutor(1) as pool, Session(app.engine) as session:
        first = enqueue(session, signature, key="k")
        second = pool.submit(world.enqueue, signature, key="k")
        until(world.blocked_backends)
        world.enqueue(signature)  # producers without that key wait for nobody
        session.rollback()
        assert second.result().id != first.id
    assert world.count("jobs") == 2


def test_the_relay_is_notified_after_the_commit_and_only_then(app):
    with closing(psycopg2.connect(os.environ["TASKQUEUES_DATABASE_URL"])) as listener:
        listener.autocommit = True
        listener.cursor().execute("LISTEN taskqueues")
        with Session(app.engine) as session:
            enqueue(session, echo.s(), queue="rolled back")
            session.rollback()
            for _ in range(20):
                enqueue(session, echo.s(), queue="committed")
            session.commit()
        assert select.select([listener], [], [], 30)[0]
        listener.poll()
        assert [note.payload for note in listener.notifies] == ["committed"]


def test_a_canvass_dimensions_survive_composition(world):
    ours, other = {"os": "ours"}, {"os": "other"}

    def pair():
        return echo.si(), echo.si()

    for signature in [
        chain(*pair()).set(dimensions=ours) | echo.si(),
        chain(*pair(), dimensions=ours) | echo.si(),
        chain(chain(*pair()).set(dimensions=ours), echo.si()).set(dimensions=other),
        chain(*pair()).set(dimensions=other).set(dimensions=ours),
        group(*pair()).set(dimensions=ours) | echo.si(),
        chord(group(*pair()).set(dimensions=ours), echo.si()),
        add.chunks([(1, 2)], 1).set(dimensions=ours),
    ]:
        signature.delay()
        queues = world.delete_jobs()
        assert {row.queue for row in queues} - {"taskqueues-system"} == {Needs.of(ours).name}

    result = group(*pair()).set(dimensions=other).apply_async(dimensions=ours)
    assert world.job(result[0]).queue == Needs.of(ours).name
    assert world.job(group(render.si("x"), echo.si()).apply_async(queue="q")[0]).queue == "q"


def test_task_routes(app, world):
    app.conf.task_routes = {
        add.name: {"priority": 5},
        echo.name: {"dimensions": {"os": "a"}},
        "*": {"queue": "q", "exchange": "q", "routing_key": "q"},
    }
    assert world.job(add.delay(1, 2)).queue == "celery"
    assert world.job(project.where.delay()).queue == "q"
    with pytest.raises(TaskQueuesError, match="task_routes gives"):
        echo.delay()
    app.matcher.assert_task({})
    assert len(world.pending_scans()) == 1


def test_eager_mode_is_refused_since_it_would_run_before_the_commit(app, world):
    app.conf.task_always_eager = True
    with pytest.raises(TaskQueuesError, match="task_always_eager"):
        world.enqueue(project.effect.s("x"))
    assert world.starts() == []
