"""Trouble with PostgreSQL costs a job nothing."""

import asyncio
import re
import signal
import time
from contextlib import ExitStack, closing
from itertools import islice

import psycopg2
import pytest
from celery import shared_task
from psycopg2 import extensions
from psycopg2.extras import RealDictCursor
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from bench.chaos.proxy import Proxy
from bench.chaos.trouble import hot_standby, locked_jobs, no_free_connection
from taskqueues import App, TaskQueuesError, current_job, enqueue
from tests import project
from tests.project import add, effect
from tests.support import PATIENCE, effects, frozen, once_each, restart, throughout, until

HAS_TASKS = True


@pytest.fixture
def proxy(postgres, database_url, cluster):
    """The cluster's roles reach PostgreSQL through it. The test's own app does not."""
    with closing(Proxy(postgres)) as made:
        cluster.env["TASKQUEUES_DATABASE_URL"] = made.url(database_url)
        yield made


@pytest.mark.guarantee("rides-out-outages")
def test_a_task_waits_for_a_free_connection(app, world, cluster, database_url):
    worker = cluster.standard()
    result = project.parent.delay("x", fail=False, gate="gate")
    until(world.starts)
    with no_free_connection(database_url):
        world.open("gate")
        until(lambda: "too many clients" in worker.output())
    world.all_ended()
    assert world.outcomes(result) == ["succeeded"]
    assert world.effects() == {"x child": 1, "x delayed": 1}


def test_a_process_that_cannot_claim_is_left_to_wait(app, world, cluster, database_url, configure):
    configure(lease_seconds=1, max_lost_deliveries=1)
    worker = cluster.plain_worker("w", "--concurrency=1")
    until(lambda: world.count("presence"))  # so its main process has a connection
    with ExitStack() as trouble:
        with frozen(worker):
            cluster.relay()
            result = effect.apply_async(["x"], time_limit=2)
            world.reach(result, "queued")
            trouble.enter_context(no_free_connection(database_url))
        until(lambda: "too many clients" in worker.output())
        throughout(4, lambda: "stopping it" not in worker.output())
    assert result.get(PATIENCE) == "x"
    assert world.outcomes(result) == ["succeeded"]


@pytest.mark.guarantee("bounded-losses")
def test_a_lease_that_could_not_be_renewed_is_not_taken(
    app, world, cluster, database_url, configure
):
    configure(lease_seconds=2)
    cluster.relay()
    env = {"TASKQUEUES_DATABASE_URL": f"{database_url}&application_name=cut"}
    worker = cluster.plain_worker(env=env)
    result = effect.delay("x", "gate")
    until(world.starts)
    throughout(3, lambda: world.job(result).state == "running")  # the relay trusts its contact now
    with ExitStack() as trouble:
        trouble.enter_context(no_free_connection(database_url))  # it can take longer than a lease
        with frozen(worker):
            world.sql("""
                SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE application_name = 'cut'
            """)
            until(
                lambda: not world.sql("SELECT FROM pg_stat_activity WHERE application_name = 'cut'")
            )
            trouble.enter_context(no_free_connection(database_url))
        throughout(5, lambda: world.job(result).state == "running")
    world.open("gate")
    world.all_ended()
    assert world.outcomes(result) == ["succeeded"]


@pytest.mark.guarantee("rides-out-outages")
def test_every_role_comes_back_from_a_standby(app, world, cluster, postgres, proxy, scratch):
    relay, bot = cluster.relay(), cluster.bot("b", "os=a", options=["-Q", "celery", "-c", "2"])
    held = effect.delay("held", "gate")
    until(world.starts)
    with (
        App(database_url=cluster.env["TASKQUEUES_DATABASE_URL"], set_as_current=False) as producer,
        hot_standby(postgres, scratch) as standby,
    ):
        producer.send_task(effect.name, ["before"])
        until(lambda: world.effects()["before"])
        proxy.switch_to(standby)
        world.open("gate")
        with pytest.raises(TaskQueuesError, match="unavailable"):
            producer.send_task(effect.name, ["refused"])
        until(lambda: all("read-only" in role.output() for role in (relay, bot)))
        proxy.point_at(postgres)  # whoever had connected to the standby would stay there
        producer.send_task(effect.name, ["after"], dimensions={"os": "a"})
        world.all_ended()
    assert world.effects() == {"before": 1, "held": 1, "after": 1}
    assert world.outcomes(held) == ["succeeded"]


def test_a_connection_that_turns_read_only_is_replaced(app, world):
    def turn_read_only():
        with app.engine.begin() as connection:
            connection.exec_driver_sql("SET default_transaction_read_only = on")

    def with_enqueue():
        with app.engine.begin() as connection:
            enqueue(connection, add.s(1, 2))

    world.db.waker.wake = lambda *_: None  # its thread would take the one connection away
    for call in (lambda: add.delay(1, 2), with_enqueue, lambda: effect("direct")):
        turn_read_only()
        with pytest.raises(Exception, match="read-only"):
            call()
        call()
    assert (world.count("jobs"), world.effects()) == (2, {"direct": 1})


@pytest.mark.parametrize("pool_start", ["fork", "spawn"])
@pytest.mark.guarantee("own-time-only")
def test_time_limits_count_only_the_tasks_own_time(
    app, world, cluster, postgres, monkeypatch, pool_start
):
    conf = f'{{"worker_pool_start_method": "{pool_start}", "worker_proc_alive_timeout": 60}}'
    monkeypatch.setenv("PROJECT_CONF", conf)
    cluster.standard("--concurrency=3")
    limited = [
        effect.apply_async(("hard", "gate"), time_limit=4),
        effect.apply_async(("soft", "gate"), soft_time_limit=4),
        project.waits.apply_async(("settling", "gate"), soft_time_limit=3.5, time_limit=4),
    ]
    until(lambda: len(world.starts()) == 3)
    postgres.kill()
    world.open("gate")
    throughout(5, lambda: all(role.alive for role in cluster.roles))
    postgres.start()
    postgres.wait_ready()
    world.all_ended()
    assert [world.outcomes(result) for result in limited] == [["succeeded"]] * 3
    assert len(world.starts()) == 3


@pytest.mark.guarantee("rides-out-outages")
def test_a_settle_outlasts_a_statement_timeout(app, world, cluster, database_url, configure):
    configure(lease_seconds=2)
    cluster.env["PGOPTIONS"] = "-c statement_timeout=500"
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    worker = cluster.standard()
    results = [project.waits.delay("bare", "gate"), project.count_then_wait.delay("held", "gate")]
    until(lambda: len(world.starts()) == 2)
    with locked_jobs(database_url):
        world.open("gate")
        until(lambda: "statement timeout" in worker.output())
        throughout(4, lambda: len(world.starts()) == 2)
    world.all_ended()
    assert [world.outcomes(result) for result in results] == [["succeeded"]] * 2
    assert world.effects() == {"held": 1}


@shared_task(bind=True)
def sends_with_its_session(self, how):
    job = current_job()
    if job.attempt == 1:
        self.session.execute(text("SET LOCAL statement_timeout = 1000"))
    project.note_start(self, how)
    project.wait_at("gate")
    try:
        if how == "emit":
            self.app.jobs.emit("said", 1, self.session, to=job.id)
        elif how == "own SQL":
            self.session.execute(text("SELECT FROM taskqueues.live_jobs"))
        else:
            enqueue(self.session, effect.s(how))
    except OperationalError:  # the task can handle it as it would its own
        project.note_start(self, "timed out")
        raise


@shared_task(bind=True)
def sends_in_a_step(self):
    current_job().step("send", sends_with_its_session, "step")


@shared_task
async def sends_in_a_task_group():
    async def send():
        sends_with_its_session("group")

    async with asyncio.TaskGroup() as group:
        group.create_task(send())


def test_a_job_runs_again_if_the_librarys_statement_times_out_in_its_session(
    world, cluster, database_url
):
    cluster.standard("--concurrency=5")
    results = [sends_with_its_session.delay(how) for how in ("emit", "enqueue")]
    results += [sends_in_a_step.delay(), sends_in_a_task_group.delay()]
    own = sends_with_its_session.delay("own SQL")
    until(lambda: len(world.starts()) == 5)
    with locked_jobs(database_url):
        world.open("gate")
        until(lambda: len(world.starts()) == 10)
    world.all_ended()
    assert [world.outcomes(each) for each in results] == [["lost", "succeeded"]] * 4
    assert world.outcomes(own) == ["failed"]
    assert world.effects() == {"enqueue": 1, "step": 1, "group": 1}


@pytest.mark.guarantee("rides-out-outages")
def test_every_role_gives_up_on_a_silent_connection(app, world, cluster, proxy, configure):
    configure(lease_seconds=4, max_lost_deliveries=1)
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    relay, bot = cluster.relay(), cluster.bot("b", "os=a", options=["-Q", "celery", "-c", "3"])
    slow, in_session = project.sleeps_in_sql.delay(3), project.count_then_wait.delay("held", "gate")
    assert slow.get(PATIENCE) == "slept"  # a statement that is only slow is left alone
    assert "Giving up" not in bot.output()
    proxy.silence()
    world.open("gate")
    world.enqueue_all(effects(10), dimensions={"os": "a"})
    world.all_ended()
    assert world.effects() == once_each(10) | {"held": 1}
    assert world.outcomes(in_session) == ["interrupted", "succeeded"]
    assert all("Giving up on a connection" in role.output() for role in (relay, bot))


@shared_task(bind=True)
def uses_its_session(self, how):
    self.session.execute(text("SELECT 1"))
    driver = self.session.connection().connection
    if how == "stream":
        query = text("SELECT generate_series(1, 5000)").execution_options(yield_per=10)
        rows = self.session.execute(query)
    elif how == "named cursor":
        named = driver.cursor("rows")
        named.execute("SELECT generate_series(1, 5000)")
    project.note_start(self, how)
    project.wait_at("gate")
    if how == "stream":
        rows.all()
    elif how == "named cursor":
        assert [number for (number,) in named] == list(range(1, 5001))
    elif how == "cursor class":
        cursor = driver.cursor(cursor_factory=RealDictCursor)
        cursor.execute("SELECT 1 AS one")
        assert list(cursor) == [{"one": 1}]
    elif how == "procedure":
        driver.cursor().callproc("now")
    else:
        self.session.execute(text("SELECT :n"), [{"n": 1}, {"n": 2}])


@pytest.mark.guarantee("rides-out-outages")
@pytest.mark.parametrize("pool", ["prefork", "asyncio", "gevent"])
def test_a_task_gives_up_on_a_silent_connection_in_every_kind_of_statement(
    world, cluster, proxy, configure, pool
):
    configure(lease_seconds=4)
    cluster.standard("--concurrency=5", f"--pool={pool}")
    kinds = ("many rows", "stream", "named cursor", "cursor class", "procedure")
    results = [uses_its_session.delay(how) for how in kinds]
    until(lambda: len(world.starts()) == 5)
    proxy.silence()
    world.open("gate")
    world.all_ended()
    assert [world.outcomes(each) for each in results] == [["interrupted", "succeeded"]] * 5


def test_many_rows_may_take_longer_than_one_statement(app, configure):
    class Slow(dict):
        def __getitem__(self, name):
            time.sleep(0.2)  # the server is idle meanwhile
            return 1

    configure(lease_seconds=2)
    with app.engine.connect() as connection:
        cursor = connection.connection.cursor()
        cursor.executemany("INSERT INTO effects VALUES (%(n)s)", [Slow()] * 15)
        assert cursor.rowcount == 15
        slow_source = ([time.sleep(seconds) or "x"] for seconds in (0, 3))
        cursor.executemany("INSERT INTO effects VALUES (%s)", slow_source)
        assert cursor.rowcount == 2


def test_a_named_cursor_loses_no_row_and_may_be_slow_to_convert_them(app, configure):
    configure(lease_seconds=2)
    with app.engine.connect() as connection:
        cursor = connection.connection.cursor("in parts")
        cursor.execute("SELECT generate_series(1, 5000)")
        parts = iter(lambda: list(islice(cursor, 100)), [])
        assert [number for part in parts for (number,) in part] == list(range(1, 5001))

        cursor = connection.connection.cursor("slow")
        slow = extensions.new_type((23,), "SLOW", lambda value, _: time.sleep(1) or int(value))
        extensions.register_type(slow, cursor)
        cursor.execute("SELECT generate_series(1, 3)")
        assert cursor.fetchall() == [(1,), (2,), (3,)]
        assert connection.scalar(text("SELECT 'alive'")) == "alive"


@shared_task(bind=True)
def sets_a_level(self):
    with self.app.engine.connect().execution_options(isolation_level="SERIALIZABLE") as connection:
        connection.execute(text("SELECT 1"))


@pytest.mark.guarantee("rides-out-outages")
@pytest.mark.parametrize("sent", ["pg_catalog.version", "SET default_transaction_isolation"])
def test_silence_is_noticed_in_the_statements_that_the_drivers_send(
    world, cluster, proxy, configure, sent
):
    """The first comes as the watchdog connects to ask about a slow statement."""
    configure(lease_seconds=4)
    cluster.standard("--pool=solo")
    sets_a_level.delay().get(PATIENCE)
    proxy.silence_at = re.compile(sent.encode())
    assert project.sleeps_in_sql.delay(3).get(PATIENCE) == "slept"
    assert proxy.silence_at is None


@shared_task(bind=True)
async def awaits_its_sql(self):
    self.session.execute(text("SELECT pg_sleep(300)"))


def test_stopping_a_statement_blocks_no_other_job_if_the_request_gets_no_answer(
    world, cluster, proxy, configure
):
    configure(lease_seconds=4, stop_grace_seconds=1)
    cluster.standard("--pool=asyncio")
    cancel_request = re.escape((80877102).to_bytes(4))
    proxy.silence_at = re.compile(b"pg_cancel_backend|" + cancel_request)
    result = awaits_its_sql.apply_async(time_limit=2)
    until(lambda: not proxy.silence_at)
    assert add.delay(1, 2).get(PATIENCE) == 3
    world.reach(result, "failed")


def test_a_stopped_jobs_statement_ends_though_no_connection_is_free(cluster, database_url):
    cluster.standard("--pool=asyncio")
    with closing(psycopg2.connect(database_url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True

        def sleepers():
            cursor.execute(
                "SELECT FROM pg_stat_activity"
                " WHERE wait_event = 'PgSleep' AND datname = current_database()"
            )
            return cursor.rowcount

        awaits_its_sql.apply_async(time_limit=4)
        until(sleepers)
        with no_free_connection(database_url):
            until(lambda: not sleepers())


def test_a_stuck_relay_says_so_and_can_be_stopped(cli, cluster, database_url, postgres, configure):
    configure(lease_seconds=2)
    relay = cluster.relay()
    relay.wait_ready()
    with locked_jobs(database_url):
        until(lambda: "waited for a lock" in relay.output())
        with frozen(postgres):
            relay.signal_group(signal.SIGTERM)
            until(lambda: not relay.alive, patience=20)


@pytest.mark.parametrize(
    ("task", "requests", "written"),
    [
        ("tests.project.effect", [b"taskqueues.end_jobs", b"COMMIT"], {"x": 1}),
        ("tests.project.waits", [b"EXECUTE taskqueues_end"], {}),
    ],
    ids=["session", "bare"],
)
@pytest.mark.guarantee("commits-once")
def test_a_worker_finds_out_that_its_settle_went_through(
    app, world, cluster, proxy, database_url, task, requests, written
):
    cluster.role("relay", ["taskqueues", "relay"], "", {"TASKQUEUES_DATABASE_URL": database_url})
    worker = cluster.plain_worker()
    result = app.send_task(task, ["x", "gate"])
    until(world.starts)
    proxy.lose_answer_to(*requests)
    world.open("gate")
    until(lambda: "was committed, though" in worker.output())
    assert "nothing was committed" not in worker.output()
    assert (world.outcomes(result), world.effects()) == (["succeeded"], written)


def test_a_tasks_own_send_whose_answer_was_lost_is_not_repeated(app, world, cluster, proxy):
    cluster.standard()
    result = project.parent.delay("x", fail=False, gate="gate")
    until(world.starts)
    proxy.lose_answer_to(b"x delayed")
    world.open("gate")
    world.all_ended()
    assert (proxy.lost_answers, world.outcomes(result)) == (1, ["succeeded"])
    assert world.effects() == {"x child": 1, "x delayed": 1}


@pytest.mark.guarantee("rides-out-outages")
def test_restarts_cost_a_job_with_a_session_nothing(app, world, cluster, postgres, configure):
    configure(max_lost_deliveries=1)
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    cluster.standard()
    result = project.count_then_wait.apply_async(("x", "gate"), link_error=project.on_error.s())
    until(world.starts)
    restart(postgres)
    world.open("gate")
    world.all_ended()
    assert world.outcomes(result) == ["interrupted", "succeeded"]
    assert world.value("SELECT value FROM counters") == 1
    assert [start["label"] for start in world.starts()] == ["x", "x"]


def test_a_task_that_keeps_breaking_its_own_connection_fails(app, world, cluster, configure):
    configure(max_lost_deliveries=3)
    cluster.standard()
    result = project.misbehave.delay("disconnect")
    assert "broke its own connection" in world.reach(result, "failed").error
    assert (world.outcomes(result), world.effects()) == (["lost"] * 3, {})


def test_a_wrong_listen_url_is_warned_of_and_tried_ever_more_rarely(
    world, cluster, postgres, configure
):
    configure(listen_database_url=postgres.url("none_such"))
    before = postgres.output().count('"none_such"')
    cluster.standard()
    assert add.delay(1, 2).get(PATIENCE) == 3
    throughout(5, lambda: cluster.roles[0].output().count("TASKQUEUES_LISTEN_DATABASE_URL") == 1)
    assert 1 < postgres.output().count('"none_such"') - before <= 10


def test_a_connect_hook_reaches_every_connection(world, cluster, database_url):
    (world.folder / "hooked.py").write_text(
        "from sqlalchemy import event\nfrom tests.project import app\n"
        "@event.listens_for(app.engine, 'do_connect')\n"
        "def log_in(dialect, record, args, options): options['user'] = 'postgres'\n"
    )
    cluster.app_path = "hooked"
    cluster.env["PYTHONPATH"] = str(world.folder)
    cluster.env["TASKQUEUES_DATABASE_URL"] = database_url.replace("postgres@", "nobody@")
    cluster.standard()
    assert add.delay(1, 2).get(PATIENCE) == 3
    until(lambda: world.sql("SELECT FROM pg_stat_activity WHERE query = 'LISTEN taskqueues'"))
    with pytest.raises(psycopg2.OperationalError, match="nobody"):
        psycopg2.connect(cluster.env["TASKQUEUES_DATABASE_URL"])
