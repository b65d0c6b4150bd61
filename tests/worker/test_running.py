"""A job's way through a relay and real workers, when no process or server fails."""

import json
import os
import signal
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from celery.exceptions import TimeLimitExceeded
from sqlalchemy import text
from sqlalchemy.orm import Session

from taskqueues import JobState, TaskQueuesError, enqueue
from taskqueues.testing import drain
from tests import project
from tests.project import add, boom, echo, effect, flaky, misbehave, suicide
from tests.support import PATIENCE, effects, once_each, throughout, until

TEXTS = ["a\0b", "'; DROP TABLE jobs; --", '"\\', "%s %(id)s :id", "🦀 \ud800", "\x1b[2J\r\n"]


@pytest.mark.parametrize("pool", ["prefork", "spawn", "threads", "solo"])
def test_every_pool(app, world, cluster, configure, monkeypatch, pool):
    configure(lease_seconds=2)
    if pool == "spawn":
        conf = {"worker_pool_start_method": "spawn", "worker_proc_alive_timeout": 60}
        monkeypatch.setenv("PROJECT_CONF", json.dumps(conf))
    cluster.relay()
    cluster.bot("b", "gpu=nvidia", options=["--pool", pool.replace("spawn", "prefork")])
    with Session(app.engine) as session:
        enqueue(session, project.render.s("rolled back"))
        session.rollback()
        steps = effect.si("first") | project.own_base.si("second") | flaky.si("third", 1)
        result = enqueue(session, steps, dimensions={"gpu": "nvidia|amd"})
        session.commit()
    assert result.get(PATIENCE) == "b"
    job = world.job(result)
    assert (job.state, job.attempts, job.worker, job.error) == ("succeeded", 2, "b@local", None)
    assert job.state is JobState.SUCCEEDED

    long = world.enqueue(effect.s("long", "gate"), dimensions={})
    world.reach(long, "running")
    throughout(5, lambda: world.job(long).state == "running")  # over two leases
    world.open("gate")
    assert world.reach(long, "succeeded").attempts == 1
    assert world.effects() == {"first": 1, "second": 1, "third": 1, "long": 1}


def test_arguments_results_and_options_arrive_unchanged(world, cluster):
    cluster.standard("-Q", "celery,other")
    values = [*TEXTS, {text: text for text in TEXTS}, Decimal("1.10"), datetime.now(UTC), b"\xff"]
    assert echo.delay(*values, key=TEXTS).get(PATIENCE) == [values, {"key": TEXTS}]
    described = project.describe.apply_async(
        headers={"tenant": "a\0b"}, priority=7, queue="other", task_id="my id %s", countdown=0.1
    )
    assert described.id == "my id %s"
    assert described.get(PATIENCE) == {
        "headers": {"tenant": "a\0b"},
        "priority": 7,
        "queue": "other",
        "eta": None,
    }
    assert add.apply_async((1, 2), compression="gzip").get(PATIENCE) == 3


@pytest.mark.guarantee("commits-once")
def test_a_failure_commits_nothing_and_can_be_retried(app, world, cluster):
    cluster.standard()
    result = world.enqueue(boom.s("x", "mended") | effect.s(), link_error=project.on_error.s())
    with pytest.raises(ValueError, match="x"):
        app.AsyncResult(result.id).get(PATIENCE)
    job = world.job(result.parent)
    assert job.state == "failed"
    assert "Traceback" in job.error
    assert "ValueError: x" in job.error
    assert world.effects() == {}
    assert len(world.starts("errback ValueError")) == 1

    world.open("mended")
    app.jobs.retry(job.id)
    assert app.AsyncResult(result.id).get(PATIENCE) == "x"
    assert world.effects() == {"x": 2}
    with pytest.raises(TaskQueuesError, match="is succeeded"):
        app.jobs.retry(job.id)


@pytest.mark.old_celery
def test_tasks_that_misbehave_fail_alone_and_commit_nothing(world, cluster):
    cluster.standard()
    expected = {
        "unserialisable": "cannot be serialised",
        "deferred": "UniqueViolation",
        "commit": "commits together with the job",
        "reject": "Reject",
        "nul": "a\\x00b \\ud800",
    }
    results = {how: (misbehave.s(how) | effect.si("next")).delay() for how in expected}
    for how, words in expected.items():
        assert words in world.reach(results[how].parent, "failed").error
        assert results[how].state == "FAILURE"
    world.all_ended()
    assert world.effects() == {}


def test_a_broken_errback_does_not_make_its_job_run_again(world, cluster):
    cluster.standard()
    result = boom.apply_async(["x"], link_error=flaky.s())
    job = world.reach(result, "failed")
    assert (job.attempts, "missing 1 required" in job.error) == (1, True)


@pytest.mark.guarantee("commits-once")
def test_jobs_enqueued_on_the_session_share_its_fate_and_delay_does_not(world, cluster):
    cluster.standard()
    project.parent.delay("good", fail=False)
    project.parent.delay("bad", fail=True)
    world.all_ended()
    assert world.effects() == {"good child": 1, "good delayed": 1, "bad delayed": 1}


def test_celerys_retries_reschedule_the_same_row(world, cluster):
    cluster.standard()
    recovers, gives_up = flaky.delay("recovers", 2), flaky.delay("gives up", 9)
    assert project.auto.delay().get(PATIENCE) == 2
    assert world.reach(recovers, "succeeded").attempts == 3
    assert world.reach(gives_up, "failed").attempts == 4
    with pytest.raises(KeyError):
        gives_up.get()
    assert world.effects() == {"recovers": 1}
    assert world.count("jobs") == 3
    first, second, _ = (start["at"] for start in world.starts("recovers"))
    assert second - first >= 0.2


def test_progress_and_results_stored_by_hand(app, world, cluster):
    cluster.standard()
    result = project.progress.delay("gate")
    until(lambda: result.state == "PROGRESS")
    assert result.info == {"done": 1}
    world.open("gate")
    assert result.get(PATIENCE) == "by hand"
    result.forget()
    assert app.AsyncResult(result.id).state == "PENDING"


def test_time_limits_end_the_job(world, cluster):
    cluster.standard()
    errback = project.on_error.s()
    soft = effect.apply_async(("soft", "never"), soft_time_limit=0.5)
    hard = (effect.s("hard", "never").set(time_limit=1) | effect.s()).delay()
    told = effect.apply_async(("told", "never"), time_limit=1, link_error=errback)
    assert "SoftTimeLimitExceeded" in world.reach(soft, "failed").error
    with pytest.raises(TimeLimitExceeded):
        hard.get(PATIENCE)
    assert world.reach(told, "failed").attempts == 1
    until(lambda: world.starts("errback TimeLimitExceeded"))
    assert add.delay(1, 2).get(PATIENCE) == 3
    assert len(world.starts()) == 4


def test_a_keyed_job_waits_for_whoever_repeated_its_key_and_then_gives_it_up(app, world, cluster):
    cluster.relay()
    first = world.enqueue(effect.s("first", "gate"), key="k")
    world.reach(first, "queued")
    with Session(app.engine) as session, session.begin():
        assert enqueue(session, effect.s("merged"), key="k").id == first.id
        cluster.plain_worker("w", "--concurrency=1")
        assert add.delay(1, 2).get(PATIENCE) == 3
        assert world.starts() == []
    world.reach(first, "running")
    second = world.enqueue(effect.s("second"), key="k")
    world.open("gate")
    assert second.get(PATIENCE) == "second"
    assert world.effects() == {"first": 1, "second": 1}


@pytest.mark.guarantee("safe-deploys")
def test_a_task_that_only_new_workers_know_survives_a_rolling_deploy(app, world, cluster):
    cluster.standard()
    new, typo = app.send_task("only_in_new"), app.send_task("typo")
    until(lambda: "does not know" in (world.job(new).error or ""))
    assert (new.state, world.job(new).attempts) == ("PENDING", 0)
    cluster.plain_worker("new", env={"PROJECT_IS_NEW": "1"})
    assert new.get(PATIENCE) == "new"
    world.advance(3700)
    assert "NotRegistered: 'typo'" in world.reach(typo, "failed").error


def test_a_worker_holds_one_connection_a_process_and_no_transaction(world, cluster, configure):
    cluster.relay().wait_ready()
    url = world.parts.settings.database_url + "&application_name=counted"
    cluster.bot("b", "os=a", options=["-c", "3"], env={"TASKQUEUES_DATABASE_URL": url})
    world.enqueue_all([effect.s(str(n), "gate") for n in range(3)], dimensions={"os": "a"})
    until(lambda: len(world.starts()) == 3)
    backends = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'"
    assert 3 + 1 <= world.value(backends) <= 3 + 3
    assert world.value(f"{backends} AND state = 'idle in transaction'") == 0


def test_a_direct_call_commits_its_own_session(world):
    assert effect("direct") == "direct"
    with pytest.raises(ValueError, match="undone"):
        boom("undone")
    assert world.effects() == {"direct": 1}
    with pytest.raises(TaskQueuesError, match="not running"):
        effect.session  # noqa: B018


def test_a_warm_shutdown_keeps_the_lease_until_the_job_is_done(world, cluster, configure):
    configure(lease_seconds=2)
    worker = cluster.standard()
    result = effect.delay("x", "gate")
    until(world.starts)
    worker.ask_to_stop()
    throughout(5, lambda: world.job(result).state == "running")
    world.open("gate")
    assert world.reach(result, "succeeded").attempts == 1
    until(lambda: not worker.alive)


def test_what_hooks_and_a_base_class_write_and_send(world, cluster):
    cluster.standard()
    assert world.reach(project.hooked.delay(), "failed").attempts == 2
    world.all_ended()
    assert world.effects() == {"sent before the start": 2, "on_failure": 1}


def test_progress_from_outside_the_tasks_thread(world, cluster):
    cluster.standard()
    result = effect.delay("x", "never")
    until(world.starts)
    effect.update_state(result.id, "HALFWAY", {"done": 1})
    assert (result.state, result.info) == ("HALFWAY", {"done": 1})


def test_short_jobs_are_not_repeated_whatever_the_next_one_does(app, world, cluster):
    results = world.enqueue_all([add.s(1, 2)] * 30)
    world.enqueue(suicide.s("x"))
    results += world.enqueue_all([add.s(1, 2)] * 30)
    cluster.relay(), cluster.worker("w", "--concurrency=1")
    assert [result.get(60) for result in results] == [3] * 60
    assert {world.job(result).attempts for result in results} == {1}


def test_a_warm_shutdown_waits_for_an_end_that_is_not_yet_settled(app, world, cluster):
    cluster.relay()
    worker = cluster.worker("w", "--concurrency=1")
    add.delay(1, 1).get(60)
    with app.engine.begin() as connection:
        connection.exec_driver_sql("LOCK taskqueues.ended_jobs IN SHARE MODE")
        result = add.delay(1, 2)
        until(lambda: f"{result.id}] succeeded" in worker.output())
        until(world.blocked_backends)
        os.kill(worker.pid, signal.SIGTERM)
        throughout(2, lambda: worker.alive)
        assert result.state == "PENDING"
    until(lambda: not worker.alive)
    assert world.outcomes(result) == ["succeeded"]


def test_a_process_gives_its_connection_back_during_a_long_job(
    app, world, cluster, database_url, configure
):
    def connections():
        return len(world.sql("SELECT FROM pg_stat_activity WHERE application_name = 'wide'"))

    configure(lease_seconds=6)
    cluster.relay()
    env = {"TASKQUEUES_DATABASE_URL": f"{database_url}&application_name=wide"}
    cluster.worker("w", "--concurrency=6", env=env)
    world.enqueue_all(effects(6, "gate"))
    until(lambda: len(world.starts()) == 6)
    until(lambda: connections() <= 2)
    world.open("gate")
    until(lambda: world.effects() == once_each(6))


@pytest.mark.guarantee("commits-once")
@pytest.mark.parametrize(
    "sql",
    ["COMMIT", "BEGIN; SELECT 1; end; ", "/* a */ commit and chain -- b", "ROLLBACK; SELECT 1"],
)
def test_a_tasks_sql_cannot_end_its_transaction(app, world, sql):
    @app.task(bind=True, shared=False)
    def ends_it(self):
        self.session.execute(text("DO $$ BEGIN PERFORM '; COMMIT'; END; $$"))
        self.session.execute(text(r"SELECT E'it\'s over; end of story'"))
        if self.session.scalar(text("SELECT current_setting('server_version_num')")) >= "14":
            self.session.execute(text("CREATE PROCEDURE p() BEGIN ATOMIC SELECT 1; END"))
        project.write_effect(self, "x")
        world.open("reached")
        self.session.execute(text(sql))

    ends_it.delay()
    with pytest.raises(TaskQueuesError, match="its SQL cannot end the transaction"):
        drain()
    assert (world.folder / "reached").exists()
    assert not world.effects()
