import re

import pytest
from sqlalchemy import create_engine, text

from taskqueues import App, TaskQueuesError
from taskqueues.db.prepared import Prepared
from taskqueues.db.schema import REVISION, check_schema, metadata
from taskqueues.db.url import parse_url
from tests.released.interface import modules
from tests.support import command, in_parallel

CATALOGUE = """
    SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull,
        attidentity, attcollation, pg_get_expr(adbin, adrelid))
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relnamespace = 'taskqueues'::regnamespace AND relkind IN ('r', 'S') AND attnum > 0
        AND NOT attisdropped
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'taskqueues'
    UNION SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'taskqueues'::regnamespace AND contype <> 'n'
"""


def catalogue(connection):
    """Leave out the two tables that `migrate` keeps for itself."""
    lines = connection.scalars(text(CATALOGUE))
    return {line for line in lines if not re.search("alembic_version|migration_progress", line)}


def test_migrations_give_the_declared_schema(app, make_database):
    engine = create_engine(parse_url(make_database("template0")))
    with engine.begin() as declared, app.engine.connect() as migrated:
        declared.exec_driver_sql("""
            CREATE SCHEMA taskqueues;
            CREATE FUNCTION taskqueues.now() RETURNS timestamptz LANGUAGE sql AS 'SELECT now()'
        """)
        list(modules())  # each table is declared beside its statements
        metadata.create_all(declared)
        assert catalogue(declared) == catalogue(migrated)
        assert len(catalogue(migrated)) > 80
    engine.dispose()


def test_migrate_from_several_hosts_at_once_and_again(make_database, configure):
    configure(database_url=make_database("template0").replace("postgresql:", "postgres:"))
    done = [*in_parallel(*[lambda: command("migrate")] * 3), command("migrate")]
    assert sorted((run.returncode, run.stdout + run.stderr) for run in done) == [
        (0, f"Migrated to revision {REVISION}.\n"),
        *[(0, "The schema is up to date.\n")] * 3,
    ]


def test_migrate_leaves_the_applications_own_tables_and_version_alone(make_database, configure):
    configure(database_url=make_database("template0"))
    with App(set_as_current=False) as app, app.engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num")
        connection.commit()
        assert command("migrate").returncode == 0
        public = connection.scalars(
            text("SELECT tablename FROM pg_tables WHERE schemaname='public'")
        )
        assert public.all() == ["alembic_version"]
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "theirs"


def test_a_newer_schema_is_used_only_if_it_says_that_it_can_be(world):
    world.sql("UPDATE taskqueues.alembic_version SET version_num = '9000'")
    with pytest.raises(TaskQueuesError, match=r"'9000'.*upgrade"):
        check_schema(world.db)
    world.sql("INSERT INTO taskqueues.revisions VALUES ('9000', :ours)", ours=REVISION)
    assert command("migrate").stdout == "The schema is up to date.\n"
    world.sql("UPDATE taskqueues.revisions SET oldest_reader = '9000'")
    assert "upgrade" in command("migrate").stderr


def test_statements_leave_nothing_on_the_session_and_outlive_its_reset(app):
    def session_state():
        with app.engine.connect() as connection:
            changed = (
                "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ '^(def|ena|plan)'"
            )
            return connection.scalars(text(changed)).all()

    app.matcher.assert_bot({"id": "b"})
    check_schema(app._parts.db)
    assert session_state() == []
    with app.engine.begin() as connection:
        connection.exec_driver_sql("DEALLOCATE ALL")
    assert app.matcher.assert_bot({"id": "b"}) == []


def test_a_transaction_outlives_a_reset_of_its_session_and_writes_once(app):
    db, sum_of = app._parts.db, Prepared("sum_of", "SELECT sum(n) + :more FROM noted", more="int")
    db.execute(text("CREATE TABLE noted (n int)"))

    def work(transaction):
        transaction.execute(text("INSERT INTO noted VALUES (1)"))
        return transaction.fetch(sum_of, {"more": 10}).rows[0][0]

    assert db.transact(work) == 11
    with app.engine.begin() as connection:
        connection.exec_driver_sql("DEALLOCATE ALL")
    assert db.transact(work) == 12
