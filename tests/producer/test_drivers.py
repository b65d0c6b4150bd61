"""Bare connections, and asyncio."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import asyncpg
import psycopg
import psycopg2
import pytest
from celery import chord, exceptions, group
from psycopg.rows import dict_row
from psycopg2.extras import RealDictCursor
from sqlalchemy import NullPool, create_engine, event, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from taskqueues import Limit, TaskQueuesError, enqueue, enqueue_async, enqueue_many_async, get_async
from taskqueues.cron import NoSuchCron
from taskqueues.db.wake import CHANNEL
from taskqueues.testing import drain
from tests.project import add, asynchronous, echo, effect, raises, total
from tests.support import until

TEXT = "100% :x $1 'é'"


def canvas():
    return chord([add.s(1, 2), add.s(3, 4)], total.s()) | echo.s(TEXT)


@pytest.mark.parametrize(
    "connect",
    [
        lambda url: psycopg2.connect(url, cursor_factory=RealDictCursor),
        lambda url: psycopg.connect(url, row_factory=dict_row),
    ],
)
def test_a_bare_connection(app, world, database_url, connect):
    with closing(connect(database_url)) as connection:
        enqueue(connection, canvas())
        connection.rollback()
        results = [enqueue(connection, canvas())]
        assert not world.count("jobs")
        connection.commit()
        connection.autocommit = True
        results.append(enqueue(connection, canvas()))
    drain()
    assert [result.get(5) for result in results] == [[[10, TEXT], {}]] * 2
    assert world.count("jobs") == 8


def autocommitting(make, url, driver):
    url = make_url(url).set(drivername=f"postgresql+{driver}")
    return make(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)


def transactions_behind(world, *tables):
    rows = " UNION ".join(f"SELECT CAST(xmin AS text) FROM taskqueues.{name}" for name in tables)
    return len(world.sql(rows))


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_under_autocommit_a_call_is_whole_or_not_at_all(app, world, database_url, driver):
    def stall(_connection, _cursor, statement, *_):
        if statement == "COMMIT":
            raise KeyError

    engine = autocommitting(create_engine, database_url, driver)
    with engine.connect() as connection:
        event.listen(connection, "before_cursor_execute", stall)
        with pytest.raises(KeyError):
            enqueue(connection, canvas())
    assert world.count("jobs") == world.count("chords") == 0

    with engine.connect() as connection, app._parts.db.new_connection() as listener:
        listener.cursor().execute(f"LISTEN {CHANNEL}")
        result = enqueue(connection, canvas())
        assert transactions_behind(world, "payloads", "chords") == 1
        until(lambda: listener.poll() or listener.notifies)

        connection.exec_driver_sql("BEGIN")  # a transaction of the caller's own stays the caller's
        enqueue(connection, canvas())
        connection.exec_driver_sql("ROLLBACK")
        assert len(drain()) == 4
        assert result.get(5) == [[10, TEXT], {}]

        with pytest.raises(NoSuchCron):
            app.crons.pause("nightly", session=connection)
        app.crons.start("nightly", "0 3 * * *", add.s(1, 2), session=connection)
        assert app.crons.get("nightly").next_at


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_under_async_autocommit_a_chord_is_one_transaction(app, world, database_url, driver):
    async def main():
        engine = autocommitting(create_async_engine, database_url, driver)
        async with AsyncSession(engine) as session:
            await enqueue_async(session, canvas())

    asyncio.run(main())
    assert transactions_behind(world, "payloads", "chords") == 1


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_an_event_commits_with_an_async_transaction(app, world, database_url, driver):
    async def main():
        url = make_url(database_url).set(drivername=f"postgresql+{driver}")
        async with AsyncSession(create_async_engine(url, poolclass=NullPool)) as session:
            with pytest.raises(TaskQueuesError, match="emit_async"):
                app.jobs.emit("refused", session=session)
            assert await app.jobs.emit_async("rolled back", session=session)
            await session.rollback()
            assert await app.jobs.emit_async("in a session", 1, session=session)
            await session.commit()
        async with transaction(driver, database_url) as connection:
            assert await app.jobs.emit_async("on a connection", session=connection)
        return [await app.jobs.emit_async(name) for name in ("rolled back", "in a session")]

    assert asyncio.run(main()) == [True, False]
    assert world.count("events") == 3


def test_a_pipeline_is_refused_by_name_and_its_transaction_goes_on(app, world, database_url):
    def refused(session, driver):
        with driver.pipeline():
            with pytest.raises(TaskQueuesError, match="pipeline mode"):
                enqueue(session, add.s(1, 2))
            with pytest.raises(TaskQueuesError, match="pipeline mode"):
                app.crons.pause("nightly", session=session)
        enqueue(session, add.s(1, 2))

    async def refused_async():
        async with transaction("psycopg", database_url) as session, session.pipeline():
            with pytest.raises(TaskQueuesError, match="pipeline mode"):
                await enqueue_async(session, add.s(1, 2))

    with psycopg.connect(database_url) as connection:
        refused(connection, connection)
    with autocommitting(create_engine, database_url, "psycopg").connect() as connection:
        refused(connection, connection.connection.driver_connection)
    asyncio.run(refused_async())
    assert world.count("jobs") == 2


@asynccontextmanager
async def transaction(kind, url):
    if kind == "asyncpg":
        connection = await asyncpg.connect(url)
        try:
            async with connection.transaction():
                yield connection
        finally:
            await connection.close()
    elif kind == "psycopg":
        async with await psycopg.AsyncConnection.connect(url) as connection:
            yield connection
    else:
        driver, _, holder = kind.partition(" ")
        engine = create_async_engine(make_url(url).set(drivername=f"postgresql+{driver}"))
        try:
            if holder == "session":
                async with AsyncSession(engine) as session, session.begin():
                    yield session
            else:
                async with engine.begin() as connection:
                    yield connection
        finally:
            await engine.dispose()


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg", "asyncpg session", "psycopg connection"])
def test_an_async_transaction(app, world, database_url, kind, monkeypatch):
    async def undone():
        async with transaction(kind, database_url) as session:
            await enqueue_async(session, canvas())
            raise KeyError

    async def second():
        async with transaction(kind, database_url) as session:
            return await enqueue_async(session, effect.s("second"), key="k")

    async def main():
        with pytest.raises(KeyError):
            await undone()
        async with transaction(kind, database_url) as session:
            with pytest.raises(TaskQueuesError, match="await enqueue_async"):
                enqueue(session, echo.s())
            results = await enqueue_many_async(session, [canvas(), effect.s("a").set(key="k")])
            # The second waits for this transaction, which can end only if the loop goes on.
            waiting = asyncio.create_task(second())
            await asyncio.to_thread(until, world.blocked_backends)
        assert (await waiting).id == results[1].id
        await asyncio.to_thread(drain, app=app)
        return await get_async(results[0])

    monkeypatch.setattr("celery._state.default_app", app)  # for other threads
    assert asyncio.run(main()) == [[10, TEXT], {}]
    assert (world.count("jobs"), world.effects()) == (5, {"a": 1})


def test_awaiting_a_result(app):
    failed, members = raises.delay("no"), group(add.s(1, 1), add.s(2, 2)).delay()
    with pytest.raises(exceptions.TimeoutError):
        asyncio.run(get_async(failed, 0.05))
    drain(propagate=False)
    assert asyncio.run(get_async(members)) == [2, 4]
    with pytest.raises(ValueError, match="no"):
        asyncio.run(get_async(failed))


def test_async_tasks_share_their_processes_loop(app, world, cluster):
    cluster.relay()
    cluster.worker("w", "--concurrency=1")
    first = asynchronous.delay("first").get(60)
    late = asynchronous.apply_async(["late", 1.5], soft_time_limit=0.3)
    with pytest.raises(exceptions.SoftTimeLimitExceeded):
        late.get(60)
    assert asynchronous.delay("last", 2).get(60) == first
    assert [start["label"] for start in world.starts()] == ["first", "last"]
    assert world.effects() == {"first": 1, "last": 1}


def test_the_core_needs_none_of_the_optional_packages(app):
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["django", "asyncpg", "psycopg", "pytest", "fastapi"]))
        import taskqueues.cli, taskqueues.testing
        from tests.project import add
        result = add.delay(1, 2)
        taskqueues.testing.drain()
        sys.exit(result.get(5))
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == 3


@pytest.mark.parametrize(
    ("limit", "error"),
    [({"concurrency": 1}, TaskQueuesError), ({"rate": "100/s"}, None)],
)
def test_a_job_that_holds_a_place_in_a_limit_cannot_await_a_result(app, limit, error):
    ready = app.send_task("tests.project.add", [1, 2])
    drain()

    @app.task(limits=[Limit("vendor", **limit)], shared=False)
    async def waits():
        return await asyncio.create_task(get_async(ready))

    result = waits.delay()
    if error:
        with pytest.raises(error, match="holds a place in the limit 'vendor'"):
            drain()
    else:
        drain()
        assert result.get(5) == 3
