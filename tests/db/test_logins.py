"""A refused login is told from an outage, although libpq gives neither an error code."""

import asyncio
import gc
import os
from pathlib import Path

import pytest
from celery.exceptions import TimeoutError as ResultTimeout
from sqlalchemy import make_url, text

from taskqueues import App, TaskQueuesError, get_async
from tests.support import until


def assert_refused(url, cause):
    with App(database_url=url, set_as_current=False) as app:
        result = app.AsyncResult("any")
        for call in (
            lambda: app.send_task("x"),
            result.get,
            lambda: asyncio.run(get_async(result)),
        ):
            with pytest.raises(TaskQueuesError, match=f"refuses the login.*{cause}") as refusal:
                call()
            assert "s3cret" not in str(refusal.value)


def test_each_refused_login_names_its_cause_at_once(world, database_url):
    url, role = make_url(database_url).set(password="s3cret"), f"guest_{os.getpid()}"
    assert_refused(url.set(database="nowhere"), 'database "nowhere" does not exist')
    guest = url.set(username=role)
    assert_refused(guest, f'role "{role}" does not exist')
    world.sql(f"CREATE ROLE {role}")
    assert_refused(guest, "not permitted to log in")
    world.sql(f"ALTER ROLE {role} LOGIN; REVOKE CONNECT ON DATABASE {url.database} FROM PUBLIC")
    assert_refused(guest, "permission denied for database")

    rules = Path(world.value("SHOW hba_file"))
    before = rules.read_text()
    try:
        rules.write_text(f"local postgres {role} reject\nlocal all {role} md5\n{before}")
        loaded = world.value("SELECT pg_conf_load_time()")
        world.sql("SELECT pg_reload_conf()")
        until(lambda: world.value("SELECT pg_conf_load_time()") > loaded)
        assert_refused(guest, "password authentication failed")
        assert_refused(guest.set(database="postgres"), "pg_hba.conf rejects")
        assert_refused(database_url.replace("postgres@", f"{role}@"), "no password supplied")
    finally:
        rules.write_text(before)
        world.sql("SELECT pg_reload_conf()")
        gc.collect()  # dropping the database would wait for the login that has sent no password


def test_a_wait_through_an_outage_times_out_with_its_cause(scratch):
    url = f"host={scratch} dbname=any"
    with App(database_url=url, set_as_current=False) as app, pytest.raises(ResultTimeout) as late:
        asyncio.run(get_async(app.AsyncResult("any"), 0.05))
    assert "PostgreSQL is unavailable" in str(late.value.__cause__)


def test_migrate_fails_if_our_tables_hide_one_from_a_user_with_our_schemas_name(
    world, make_database
):
    url = make_url(make_database("template0"))
    world.sql("CREATE ROLE taskqueues LOGIN SUPERUSER")
    with App(database_url=str(url.set(username="taskqueues")), set_as_current=False) as app:
        with app.engine.begin() as connection:
            connection.execute(text("CREATE TABLE events ()"))
        with pytest.raises(TaskQueuesError, match=r"hides your table public\.events") as refusal:
            app._migrate()
        world.sql(str(refusal.value).partition("run: ")[2])
        app.close()
        assert not app._migrate()
