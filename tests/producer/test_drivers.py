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
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from taskqueues import TaskQueuesError, enqueue, enqueue_async, enqueue_many_async, get_async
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
