"""`migrate` gives way to every other session, and goes on where it was interrupted."""

import re
import signal
import threading
from contextlib import closing, contextmanager

import psycopg2
import pytest

from taskqueues import App, TaskQueuesError
from taskqueues.db.migrations import locking, runner
from taskqueues.db.schema import REVISION
from tests.db.test_schema import catalogue
from tests.support import PATIENCE, pooler, throughout, until

SQL_OBJECTS = """
    SELECT pg_get_viewdef(oid) FROM pg_class
    WHERE relnamespace = 'taskqueues'::regnamespace AND relkind = 'v'
    UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION SELECT relname || CAST(reloptions AS text) FROM pg_class
    WHERE relnamespace = 'taskqueues'::regnamespace AND reloptions IS NOT NULL
    UNION SELECT 'invalid ' || indexrelid::regclass FROM pg_index WHERE NOT indisvalid
"""
ENQUEUE = """SELECT taskqueues.add_jobs(CAST(json_build_array(json_build_object(
    'id', gen_random_uuid(), 'task', 't', 'envelope', '{}', 'body', '[]', 'queue', 'q')) AS text),
    true)"""
MORE_JOBS = {
    "0003": """
        INSERT INTO taskqueues.jobs
            (id, task, state, envelope, body, queue, priority, due_at, ended_at, error)
        SELECT gen_random_uuid(), 'more', state, '{}', '[]', queue, 0, due_at, ended_at, error
        FROM taskqueues.jobs, generate_series(1, 6000) WHERE id IN ('failed', 'delayed')""",
    "0007": f"{ENQUEUE} FROM generate_series(1, 12000)",
}


def schema_of(app):
    with app.engine.connect() as connection:
        return catalogue(connection) | set(connection.exec_driver_sql(SQL_OBJECTS).scalars())


@pytest.fixture
def todays_schema(make_database):
    with App(database_url=make_database(), set_as_current=False) as fresh:
        return schema_of(fresh)


@contextmanager
def session(url, *statements):
    """Keep a transaction open. Yield its cursor."""
    with closing(psycopg2.connect(url, application_name="the shop")) as connection:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        yield cursor


def start_migrate(cluster, name="migrate"):
    return cluster.role(name, ["taskqueues", "migrate"], "")


def assert_finishes(migrate):
    until(lambda: not migrate.alive)
    assert migrate.output().endswith(f"Migrated to revision {REVISION}.\n")


def enqueues_without_waiting(url):
    with session(url, "SET lock_timeout = '1ms'", ENQUEUE) as cursor:
        cursor.connection.commit()
    return True


def test_released_migrations_still_leave_the_released_schema(
    app, revision, make_database, monkeypatch
):
    steps = [each for each in runner.all_steps() if each.revision <= revision]
    monkeypatch.setattr(runner, "all_steps", lambda: steps)
    with App(database_url=make_database("template0"), set_as_current=False) as fresh:
        runner._upgrade(fresh._parts.db, "", print)
        assert schema_of(fresh) == schema_of(app)


@pytest.mark.parametrize("revision", ["0007", "0015"])
@pytest.mark.parametrize(
    "statement", [ENQUEUE, "LOCK taskqueues.payloads, taskqueues.live_jobs IN ACCESS SHARE MODE"]
)
@pytest.mark.guarantee("upgrades-yield")
def test_it_waits_for_an_open_transaction_without_queueing_for_the_lock(
    database_url, cluster, statement
):
    with session(database_url, f"{statement} -- s3cret") as cursor:
        migrate = start_migrate(cluster)
        pid = cursor.connection.get_backend_pid()
        said = rf"Step \d+ of \d+, .*waiting for the transaction of pid {pid} .*'the shop'"
        until(lambda: re.search(said, migrate.output()))
        throughout(2, lambda: enqueues_without_waiting(database_url))
        cursor.execute(ENQUEUE)
        cursor.connection.commit()
    assert_finishes(migrate)
    assert "s3cret" not in migrate.output()


@pytest.mark.parametrize("revision", ["0007"])
@pytest.mark.guarantee("upgrades-yield")
def test_no_transaction_fails_whatever_order_it_locks_the_tables_in(world, database_url, cluster):
    world.sql(MORE_JOBS["0007"])
    errors, commits, stop = [], [], threading.Event()

    def keep_sending(first):
        # A deadlock would be found at once, and by this session.
        settings = "SET deadlock_timeout = '10ms'; SET lock_timeout = '3s'"
        with session(database_url, settings) as cursor:
            while not stop.is_set():
                try:
                    cursor.execute(f"SELECT FROM taskqueues.{first} LIMIT 1; SELECT pg_sleep(0.02)")
                    cursor.execute(ENQUEUE)
                    cursor.connection.commit()
                    commits.append(first)
                except psycopg2.Error as error:
                    errors.append(error)
                    cursor.connection.rollback()

    firsts = ["payloads", "live_jobs", "ended_jobs", "quarantines"]
    senders = [threading.Thread(target=keep_sending, args=[first]) for first in firsts]
    for sender in senders:
        sender.start()
    try:
        assert_finishes(start_migrate(cluster))
    finally:
        stop.set()
        for sender in senders:
            sender.join(PATIENCE)
    assert errors == []
    assert world.count("live_jobs", "task = 't'") == 12000 + len(commits)


@pytest.mark.parametrize("revision", ["0007"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_index_is_built_beside_enqueues_and_outlives_an_interruption(
    app, world, database_url, cluster, todays_schema, how
):
    world.sql(MORE_JOBS["0007"])
    # A concurrent build waits for older snapshots, even those that use none of our tables.
    old_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1"
    with session(database_url, old_snapshot) as cursor:
        said = f"pid {cursor.connection.get_backend_pid()} "
        first = start_migrate(cluster, "first")
        until(lambda: said in first.output())
        assert "to build the index payloads_idempotency" in first.output()
        throughout(0.5, lambda: enqueues_without_waiting(database_url))
        first.signal_group(how)
        until(lambda: not first.alive)
        assert "Traceback" not in first.output()
        second = start_migrate(cluster, "second")
        until(lambda: "waiting" in second.output())
    assert_finishes(second)
    assert schema_of(app) == todays_schema


@pytest.mark.parametrize("revision", ["0003"])
def test_it_goes_on_after_an_interruption_at_every_point(app, world, todays_schema, monkeypatch):
    world.sql(MORE_JOBS["0003"])
    before = world.sql("SELECT id, state FROM taskqueues.jobs ORDER BY id")
    lines, change = [], locking.change

    def change_once(db, sql, *rest):
        change(db, sql, *rest)
        if "CREATE TABLE taskqueues.migration_progress" not in sql:
            raise KeyboardInterrupt

    def say(line):
        lines.append(line)
        if "converting" in line:
            raise KeyboardInterrupt

    monkeypatch.setattr(locking, "change", change_once)
    monkeypatch.setattr(runner, "_FIRST_REPORT_SECONDS", 0)
    interruptions = 0
    while runner._revision_of(world.db) != REVISION:
        with pytest.raises(KeyboardInterrupt):
            app._migrate(say)
        interruptions += 1
    assert interruptions > len([each for each in runner.all_steps() if each.revision > "0003"])
    assert any(re.search(r"rows of payloads, 5,000 of 6,0\d\d", line) for line in lines)
    assert world.sql("SELECT id, state FROM taskqueues.jobs ORDER BY id") == before
    assert world.count("ended_jobs", "cause = 'ValueError'") > 6000
    assert schema_of(app) == todays_schema


@pytest.mark.parametrize("revision", ["0007"])
def test_it_works_through_a_pooler_and_despite_a_short_idle_timeout(
    app, world, postgres, cluster, configure, todays_schema
):
    world.sql(MORE_JOBS["0007"])
    name = world.value("SELECT current_database()")
    world.sql(f"ALTER DATABASE {name} SET idle_in_transaction_session_timeout = '200ms'")
    world.sql("DELETE FROM taskqueues.presence; UPDATE taskqueues.bots SET seen_at = '2001-01-01'")
    world.sql("UPDATE taskqueues.live_jobs SET lease_expires_at = '2001-01-01' WHERE token NOTNULL")
    configure(database_url=pooler(cluster, postgres, name))
    assert_finishes(start_migrate(cluster))
    assert schema_of(app) == todays_schema


@pytest.mark.parametrize("revision", ["0015"])
def test_a_users_view_and_a_backups_rights_last_throughout(app, world, database_url, monkeypatch):
    role = f"backup_{world.value('SELECT current_database()')}"
    world.sql(f"""
        CREATE VIEW public.failed AS SELECT id, lost FROM taskqueues.jobs WHERE state = 'failed';
        CREATE ROLE {role}; GRANT SELECT ON ALL TABLES IN SCHEMA taskqueues TO {role}
    """)
    unreadable = f"""
        SELECT relname FROM pg_class WHERE relnamespace = 'taskqueues'::regnamespace
            AND relkind IN ('r', 'v') AND NOT has_table_privilege('{role}', oid, 'SELECT')"""
    failed, change = world.sql("SELECT * FROM failed ORDER BY id"), locking.change

    def change_and_check(*arguments):
        change(*arguments)
        assert world.sql(unreadable) == []

    monkeypatch.setattr(locking, "change", change_and_check)
    assert app._migrate()
    assert world.sql("SELECT * FROM failed ORDER BY id") == failed != []


@pytest.mark.parametrize("revision", ["0015"])
def test_it_does_not_wait_for_what_a_serializable_transaction_once_read(database_url, cluster):
    serializable = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"
    with session(database_url, serializable, "SELECT count(*) FROM pg_class"):
        with session(database_url, serializable, "SELECT * FROM taskqueues.jobs", ENQUEUE) as other:
            other.connection.commit()
        assert_finishes(start_migrate(cluster))


@pytest.mark.parametrize("revision", ["0015"])
def test_it_stops_if_it_loses_its_lock(world, database_url, cluster):
    with session(database_url, ENQUEUE):
        migrate = start_migrate(cluster)
        until(lambda: "waiting for the transaction" in migrate.output())
        world.sql("""
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND datname = current_database()""")
        until(lambda: not migrate.alive)
    assert "PostgreSQL is unavailable" in migrate.output()
    assert_finishes(start_migrate(cluster, "again"))


@pytest.mark.parametrize("revision", ["0015"])
def test_a_worker_that_has_reconnected_since_its_job_began_counts_as_alive(app, world):
    world.sql("""
        UPDATE taskqueues.live_jobs SET token = gen_random_uuid(), queued_at = '2001-01-01',
            started_at = '2001-01-01', lease_expires_at = clock_timestamp() + interval '1 hour',
            worker = 'draining@host', key_digest = NULL, deadline_at = NULL
        WHERE id = 'delayed'""")
    with session(app._parts.db.url), pytest.raises(TaskQueuesError, match="draining@host"):
        app._migrate()


def test_no_step_waits_for_a_lock_once_the_older_roles_are_shut_out():
    steps = [each.step for each in runner.all_steps() if each.revision == REVISION]
    first = next(n for n, step in enumerate(steps) if getattr(step, "breaks_older_roles", None))
    assert not any(getattr(step, "locks", ()) for step in steps[first + 1 :])
