"""Reading cron jobs, and changing them in the caller's transaction."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID

import psycopg
import psycopg2
import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.orm import Session

from taskqueues import TaskQueuesError
from taskqueues.cron import Cron, NoSuchCron
from taskqueues.testing import drain
from tests.producer.test_drivers import transaction
from tests.project import echo, effect
from tests.support import until

NEW_YEAR = datetime(2040, 1, 1, tzinfo=UTC)


def test_get_returns_what_start_was_given(app, world, cli):
    world.stop_clock_at(NEW_YEAR)
    call = echo.s("\0", id=UUID(int=1))
    app.crons.start("c", "0 8 * * *", call, timezone="Europe/Berlin", tags={"tenant": 7})
    assert app.crons.get("c") == Cron(
        name="c",
        schedule="0 8 * * *",
        timezone="Europe/Berlin",
        task=echo.name,
        args=["\0"],
        kwargs={"id": UUID(int=1)},
        tags={"tenant": "7"},
        catch_up="latest",
        overlap="skip",
        jitter=0,
        paused=False,
        next_at=NEW_YEAR + timedelta(hours=7),
    )
    app.crons.pause("c")
    shown = cli("cron", "show", "c", "--json")
    assert (shown["paused"], shown["next_at"], shown["args"]) == (True, None, ["\0"])
    assert "Europe/Berlin" in cli("cron", "show", "c")
    with pytest.raises(NoSuchCron):
        app.crons.get("other")


def test_list_finds_those_with_all_of_the_tags(app, cli):
    tenants = {"d": UUID(int=1), "c": 'é-"\\', "b": 7, "a": 77}
    for name, tenant in tenants.items():
        app.crons.start(name, "@daily", echo.s("\0", 7).set(tags={"tenant": tenant, "plan": "x"}))
    app.crons.start("e", "@daily", echo.s())

    def names(**tags):
        return "".join(cron.name for cron in app.crons.list(tags=tags))

    assert [names(tenant=str(tenant), plan="x") for tenant in tenants.values()] == list(tenants)
    assert (names(), names(plan="x"), names(plan=7)) == ("abcde", "abcd", "")
    assert [row["name"] for row in cli("cron", "list", "--tag=tenant=7", "--json")] == ["b"]
    with pytest.raises(TaskQueuesError, match="tag 'tenant' is None"):
        names(tenant=None)


@contextmanager
def connected(kind, url):
    if kind in ("psycopg2", "psycopg"):
        with closing({"psycopg2": psycopg2, "psycopg": psycopg}[kind].connect(url)) as connection:
            yield connection
    else:
        engine = create_engine(make_url(url).set(drivername=kind))
        with Session(engine) as session:
            yield session
        engine.dispose()


def change_everything(app, session):
    app.crons.start("new", "@daily", effect.s("replaced"), session=session)
    app.crons.trigger("new", session=session)
    app.crons.start("new", "@hourly", effect.s("new"), session=session)
    with pytest.raises(NoSuchCron):
        app.crons.pause("other", session=session)
    app.crons.pause("new", session=session)
    app.crons.resume("paused", session=session)
    assert app.crons.backfill("paused", NEW_YEAR, NEW_YEAR, session=session) == 1
    app.crons.remove("removed", session=session)


@pytest.fixture
def before(app, world):
    world.stop_clock_at(NEW_YEAR + timedelta(minutes=1))
    for name in ("paused", "removed"):
        app.crons.start(name, "@daily", effect.s(name))
    app.crons.pause("paused")
    return app.crons.list(), world.count("jobs")


def assert_changed(app, world):
    assert {cron.name: cron.paused for cron in app.crons.list()} == {"new": True, "paused": False}
    drain()
    assert world.effects() == {"new": 1, "paused": 1}


@pytest.mark.parametrize(
    "kind", ["psycopg2", "psycopg", "postgresql+psycopg2", "postgresql+psycopg"]
)
def test_changes_share_the_fate_of_the_callers_transaction(app, world, database_url, before, kind):
    with connected(kind, database_url) as session:
        change_everything(app, session)
        assert (app.crons.list(), world.count("jobs")) == before
        session.rollback()
        assert (app.crons.list(), world.count("jobs")) == before
        change_everything(app, session)
        session.commit()
    assert_changed(app, world)


def test_another_change_waits_for_the_callers_transaction(app, world, before):
    with ThreadPoolExecutor(1) as pool, app.engine.begin() as connection:
        app.crons.resume("paused", session=connection)
        other = pool.submit(app.crons.pause, "paused")
        until(world.blocked_backends)
    other.result()
    assert app.crons.get("paused").paused


def test_the_callers_planner_settings_are_left_alone(app, before):
    settings = text("SELECT name, setting FROM pg_settings WHERE category LIKE 'Query Tuning%'")
    with app.engine.begin() as connection:
        own = connection.execute(settings).all()
        change_everything(app, connection)
        assert connection.execute(settings).all() == own


@pytest.mark.parametrize("kind", ["asyncpg session", "psycopg connection"])
def test_an_async_session_makes_its_changes_in_run_sync(app, world, database_url, before, kind):
    async def main():
        async with transaction(kind, database_url) as session:
            with pytest.raises(TaskQueuesError, match="run_sync"):
                app.crons.pause("paused", session=session)
            await session.run_sync(lambda sync: change_everything(app, sync))

    asyncio.run(main())
    assert_changed(app, world)


def test_a_cron_job_that_is_being_changed_holds_up_no_other(app, world, cluster):
    for name in ("locked", "free"):
        app.crons.start(name, "with 200ms interval", effect.s(name))
    with Session(app.engine) as session, session.begin():
        app.crons.start("locked", "with 200ms interval", effect.s("changed"), session=session)
        cluster.relay()
        cluster.worker("w", "--concurrency=1")
        until(lambda: world.effects()["free"] >= 3)
        assert set(world.effects()) == {"free"}
    until(lambda: world.effects()["changed"])


def test_erasing_a_customers_jobs_is_refused_while_it_has_cron_jobs(app, world, cli):
    for name, customer in (("report 7", 7), ("report 8", 8)):
        app.crons.start(name, "0 0 1 1 *", echo.s(), tags={"customer": customer, "kind": "report"})
    with pytest.raises(TaskQueuesError, match=r"cron jobs have these tags.*: 'report 7';"):
        app.jobs.delete_many(tags={"customer": 7})
    app.crons.trigger("report 7")
    drain()
    assert "'report 7'" in cli("jobs", "delete", "--tag=customer=7", code=1)
    # With a further filter, it is a clean-up and not an erase.
    assert app.jobs.delete_many(tags={"customer": 7}, state="failed") == 0
    app.crons.remove("report 7")
    assert app.jobs.delete_many(tags={"customer": 7}) == 1
