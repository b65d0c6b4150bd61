"""A worker behaves as Celery's own does."""

import json
import threading
from contextlib import contextmanager
from itertools import pairwise

import psutil
import pytest
from sqlalchemy.orm import Session

from taskqueues import enqueue, enqueue_many
from taskqueues.matching.identity import Needs
from tests import project
from tests.project import add, batched, effect
from tests.support import PATIENCE, command, effects, throughout, until


@pytest.mark.parametrize(("options", "held"), [([], 0), (["--prefetch-multiplier=2"], 2)])
@pytest.mark.old_celery
def test_a_busy_worker_holds_no_second_job_unless_it_is_told_to(world, cluster, options, held):
    cluster.standard("--concurrency=1", *options)
    world.enqueue_all(effects(3, "never"))
    until(lambda: world.starts() and world.redis.llen("celery") == 2 - held)
    inspect = world.app.control.inspect(timeout=PATIENCE, limit=1)
    throughout(1.5, lambda: len(inspect.reserved()["w@local"]) == held)


def test_a_worker_that_has_prefetched_keeps_no_idle_one_from_work(world, cluster, configure):
    configure(broker_audit_seconds=1000)
    cluster.standard("--concurrency=1", "--prefetch-multiplier=20")
    world.enqueue_all(effects(30, "never"))
    inspect = world.app.control.inspect(timeout=PATIENCE, limit=1)
    until(lambda: world.starts() and len(inspect.reserved()["w@local"]) == 20)
    cluster.plain_worker("idle")
    until(lambda: len(world.starts()) == 3)


def test_a_rate_limit_spends_no_token_on_a_copy(world, cluster, cli):
    relay, worker = cluster.relay(), cluster.plain_worker("w", "--concurrency=4")
    results = world.enqueue_all([project.limited.s()] * 5)
    until(lambda: world.starts() and world.count("presence") == 2)
    until(lambda: any("task's rate_limit" in cli("explain", each.id) for each in results))
    world.all_ended()
    times = [start["at"] for start in world.starts()]
    assert all(later - earlier > 0.5 for earlier, later in pairwise(times))
    assert worker.output().count("] received") == 5
    assert "resending" not in relay.output()


def test_gevent_jobs_that_wait_for_each_others_locks(world, cluster):
    world.sql("INSERT INTO counters VALUES ('n', 0)")
    cluster.standard("--pool=gevent", "--concurrency=4")
    results = [project.count_then_wait.delay(str(n), "gate") for n in range(3)]
    until(lambda: world.blocked_backends() == 2)
    overrun = effect.apply_async(("x", "never"), time_limit=0.5)
    assert "TimeLimitExceeded" in world.reach(overrun, "failed").error
    world.open("gate")
    world.all_ended()
    assert [world.outcomes(result) for result in results] == [["succeeded"]] * 3
    assert (world.value("SELECT value FROM counters"), world.outcomes(overrun)) == (3, ["failed"])


@pytest.mark.processes
def test_eventlet_is_refused_in_one_line(app):
    done = command("-A", "workers", "worker", "-P", "eventlet", module="celery")
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: the eventlet pool is not supported")


def test_terminate_kills_a_job_during_a_warm_shutdown(app, world, cluster):
    worker = cluster.standard()
    result = effect.delay("x", "never")
    [start] = until(world.starts)
    worker.ask_to_stop()
    until(lambda: world.count("live_jobs", "worker_stopping"))
    app.jobs.cancel(result.id, terminate=True)
    until(lambda: not worker.alive)
    assert not psutil.pid_exists(start["pid"])


@pytest.mark.old_celery
def test_each_end_sends_its_signal_once_on_a_worker(world, cluster, configure):
    configure(max_lost_deliveries=1)
    cluster.env["PROJECT_NOTES_SIGNALS"] = "1"
    cluster.standard()
    died, expired = project.suicide.delay("x"), effect.apply_async(["x"], expires=-1)
    overran, raised = effect.apply_async(("x", "never"), time_limit=0.5), project.raises.delay("x")
    world.all_ended()
    until(lambda: not world.count("live_jobs"))
    until(lambda: sum(start["label"] != "x" for start in world.starts()) >= 4)
    noted = [start["label"] for start in world.starts() if start["label"] != "x"]
    assert sorted(noted) == sorted(
        [
            f"{project.suicide.name} {died.id} failure TaskQueuesError",
            f"{effect.name} {expired.id} revoked, expired=True",
            f"{effect.name} {overran.id} failure TimeLimitExceeded",
            f"{project.raises.name} {raised.id} failure ValueError",
        ]
    )


@pytest.mark.guarantee("after-commit")
def test_after_commit_sees_the_result_and_shares_the_sessions_fate(app, world, cluster):
    cluster.standard()
    with app.engine.begin() as connection:
        signatures = [project.announces.s(how) for how in ("session", "bare", "fail", "retry")]
        enqueue_many(connection, signatures)
    world.all_ended()
    until(lambda: len(world.starts()) == 3)
    assert project.announces("direct") == "direct"
    assert sorted(start["label"] for start in world.starts()) == [
        "bare SUCCESS 0",
        "direct None 0",
        "retry SUCCESS 0",
        "session SUCCESS 1",
    ]


def test_a_requeued_job_is_marked_as_redelivered(cluster):
    cluster.standard()
    assert [project.requeues.delay(times).get(PATIENCE) for times in (0, 1)] == [False, True]


def test_cancel_consumer_on_a_bots_queue_says_what_to_use(app, cluster):
    cluster.bot("b", "os=a", options=["-Q", "celery"]).wait_ready()

    def cancel(queue):
        return app.control.cancel_consumer(queue, reply=True, timeout=PATIENCE, limit=1)[0][
            "b@local"
        ]

    assert "bots quarantine" in cancel(Needs.of({"os": "a"}).name)["error"]
    assert "ok" in cancel("celery")


@contextmanager
def events_of(app):
    state, listening = app.events.State(), threading.Event()
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": state.event})
        receiver.on_iteration = listening.set
        thread = threading.Thread(target=receiver.capture, kwargs={"wakeup": False})
        thread.start()
        assert listening.wait(PATIENCE)
        try:
            yield state
        finally:
            receiver.should_stop = True
            thread.join()


def test_each_job_of_a_batch_has_its_own_events_and_task_sent_is_honoured(app, world, cluster):
    unannounced = add.apply_async((1, 2), queue="unserved")
    app.conf.task_send_sent_event = True
    with Session(app.engine) as session:
        enqueue(session, add.s(1, 2))
        session.rollback()
        results = enqueue_many(
            session, [batched.s(str(n), "fail" if n == 2 else None) for n in range(4)]
        )
        waiting = enqueue(session, add.s(3, 4), queue="unserved")
        session.commit()
    with events_of(app) as state:
        cluster.standard("--task-events", "-Q", "celery")
        world.reach(unannounced, "queued")
        until(lambda: sum(task.ready for task in list(state.tasks.values())) == 4)
    assert state.tasks.keys() == {result.id for result in (*results, waiting)}
    tasks = [state.tasks[result.id] for result in results]
    assert [task.state for task in tasks] == ["SUCCESS", "SUCCESS", "FAILURE", "SUCCESS"]
    assert (tasks[2].name, tasks[2].exception) == (batched.name, "ValueError('2')")
    sent = state.tasks[waiting.id]
    assert (sent.name, sent.args, sent.routing_key) == (add.name, "(3, 4)", "unserved")


@pytest.mark.old_celery
def test_inspect_stats_shows_no_password(app, cluster, redis, monkeypatch):
    monkeypatch.setenv("TASKQUEUES_BROKER_URL", f"redis+socket://default:s3cret@{redis.socket}")
    options = {"sentinel_kwargs": {"password": "s3cret"}}
    monkeypatch.setenv("PROJECT_CONF", json.dumps({"broker_transport_options": options}))
    cluster.plain_worker().wait_ready()
    [stats] = app.control.inspect(timeout=PATIENCE, limit=1).stats().values()
    assert "default:**@" in stats["broker"]["hostname"]
    assert "s3cret" not in json.dumps(stats)
