"""An attempt commits only what is its own, and leaves nothing behind."""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
from celery import Task, shared_task
from sqlalchemy import text
from sqlalchemy.orm import Session

from taskqueues import TaskQueuesError, enqueue
from taskqueues.local.child import Child
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import Result
from taskqueues.store.dispatch import lanes
from tests import project
from tests.project import add, effect, note_start, wait_at, write_effect
from tests.support import PATIENCE, delivery_of, throughout, until

HAS_TASKS = True


@shared_task(bind=True)
def announced(self, label, gate=None, hook_gate=None):
    note_start(self, label)
    wait_at(gate)
    self.after_commit(lambda: (wait_at(hook_gate), note_start(self, f"after {label}")))


@shared_task(bind=True, outbox=False)
def plainly_announced(self):
    self.after_commit(lambda: note_start(self, "after plain"))


class NotesFailure(Task):
    def on_failure(self, error, task_id, args, kwargs, info):
        write_effect(self, f"failed {args[0]}")


@shared_task(bind=True, base=NotesFailure, time_limit=1)
def overruns(self, where):
    self.after_commit(lambda: wait_at("never"))
    if where == "in its body":
        wait_at("never")


@shared_task(batch_size=10, time_limit=1)
def naps(seconds):
    time.sleep(seconds)


@shared_task(bind=True)
def repeats_own_key(self, option):
    enqueue(self.session, add.s(1, 2), **{option: "k"})
    add.apply_async((1, 2), **{option: "k"})


@shared_task(time_limit=1)
def waits_for_a_key():
    add.apply_async((1, 2), key="k")


@shared_task(bind=True)
async def leaves_a_coroutine(self, how):
    async def slow():
        try:
            await asyncio.sleep(0.3)
        except asyncio.CancelledError:
            if how == "ignores":
                await ignores()
            if how != "restarts":
                raise
            self.kept = asyncio.create_task(sends())
        else:
            await sends()

    async def ignores():
        while not (project.folder() / "ended").exists():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)
        await sends()

    async def sends():
        await asyncio.sleep(0.1)
        effect.delay("leaked")

    async def failing():
        raise ValueError

    if how == "gather":
        await asyncio.gather(slow(), failing())
    self.kept = asyncio.create_task(slow())
    await asyncio.sleep(0)


@shared_task(bind=True)
def forks(self, how):
    write_effect(self, how)
    session = self.session
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if how == "write":
        write_effect(self, "the child's")
    if how == "rollback":
        session.rollback()
    if how == "raise":
        raise ValueError
    return sys.exit(3) if how == "exit" else "the child's"


@shared_task
def notes_tags(request, error, traceback):
    note_start(notes_tags, json.dumps(request.tags))


@shared_task(bind=True)
def notes_own_tags(self, job_id):
    note_start(self, json.dumps(self.request.tags))


@shared_task(bind=True)
def tags_and_headers(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    return self.request.tags, self.request.devices, self.request.headers


@shared_task(bind=True)
def blocks(self, seconds, holding_the_gil=False):
    note_start(self, "blocks")
    (ctypes.PyDLL if holding_the_gil else ctypes.CDLL)(None).sleep(seconds)


def test_a_settle_that_is_asked_again_tells_whether_this_run_committed(app, world):
    def claimed():
        [job] = lanes.take(world.db, [lanes.Room("celery", 0, 1)])
        delivery = delivery_of(job.id, job.generation)
        assert app._servers.claim(delivery) == app._servers.claim(delivery) != []
        return delivery

    def settle(delivery, outcome):
        ending = Ending("x", outcome, result=Result("SUCCESS"), traced=True)
        return app._servers.settle(delivery, [ending])

    add.apply_async((1, 2), task_id="x")
    first = claimed()
    assert settle(first, Outcome.REQUEUED) == settle(first, Outcome.REQUEUED) == {"x"}
    second = claimed()
    assert settle(first, Outcome.SUCCEEDED) == set()
    assert settle(second, Outcome.SUCCEEDED) == settle(second, Outcome.SUCCEEDED) == {"x"}
    assert (settle(first, Outcome.SUCCEEDED), settle(first, Outcome.REQUEUED)) == (set(), {"x"})
    assert [attempt.outcome for attempt in app.jobs.history("x")] == ["requeued", "succeeded"]


def test_a_cancelled_run_does_not_take_its_ids_next_job_for_itself(app, world, cluster):
    worker = cluster.standard("--pool=threads")
    announced.apply_async(("old", "gate"), task_id="x")
    until(world.starts)
    app.jobs.cancel("x")
    announced.apply_async(["new"], task_id="x")
    until(lambda: world.starts("after new"))
    world.open("gate")
    until(lambda: "nothing was committed" in worker.output())
    assert not world.starts("after old")


@pytest.mark.guarantee("after-commit")
def test_a_long_hook_after_the_commit_is_not_taken_for_a_lost_lease(world, cluster, configure):
    configure(lease_seconds=1)
    worker = cluster.standard()
    world.reach(announced.delay("x", None, "gate"), "succeeded")
    throughout(1.5, lambda: "stopping it" not in worker.output())
    world.open("gate")
    until(lambda: world.starts("after x"))


def test_a_plain_message_has_functions_after_its_commit_too(world, cluster):
    cluster.standard()
    plainly_announced.delay()
    until(lambda: world.starts("after plain"))


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_hard_time_limit_is_each_jobs_own_and_fails_none_that_has_ended(world, cluster, pool):
    batch = world.enqueue_all([naps.s(0.3)] * 5)
    worker = cluster.standard(f"--pool={pool}", "--concurrency=1", "--time-limit=1")
    late, early = overruns.delay("afterwards"), overruns.delay("in its body")
    assert world.reach(early, "failed").error.startswith("TimeLimitExceeded")
    assert until(world.effects) == {"failed in its body": 1}
    assert "overran the time limit" in worker.output()
    assert [world.outcomes(each) for each in (late, *batch)] == [["succeeded"]] * 6


def test_a_task_that_would_wait_for_its_own_lock_is_told_so(app, world, cluster):
    cluster.standard()
    for option in ("key", "task_id"):
        assert "wait for itself" in world.reach(repeats_own_key.delay(option), "failed").error
    with Session(app.engine) as session:
        enqueue(session, add.s(1, 2), key="k", countdown=100)
        with pytest.raises(TaskQueuesError, match="wait for itself"):
            add.apply_async((1, 2), key="k")
        assert "TimeLimitExceeded" in world.reach(waits_for_a_key.delay(), "failed").error
        session.commit()
        twin = enqueue(session, add.s(1, 2), key="k")
        assert add.apply_async((1, 2), key="k").id == twin.id  # these two only share a lock


def test_a_producer_waits_for_a_key_of_another_thread_that_it_once_used_itself(app, world):
    first = world.enqueue(add.s(1, 2), key="k")
    with app.engine.connect() as other:
        other.execute(text("SELECT FROM taskqueues.live_jobs FOR UPDATE"))
        threading.Timer(0.5, other.rollback).start()
        assert add.apply_async((1, 2), key="k").id == first.id


def test_an_async_jobs_coroutines_end_with_it(world, cluster):
    cluster.standard("--concurrency=1")
    for how in ("ignores", "gather", "forgets", "restarts"):
        leaves_a_coroutine.delay(how).get(PATIENCE, propagate=False)
        world.open("ended")
        project.asynchronous.delay(how, 0.5).get(PATIENCE)
    assert not world.count("jobs", "task = :task", task=effect.name)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
@pytest.mark.guarantee("one-settler")
def test_only_the_process_that_claimed_a_job_settles_it(world, cluster, pool):
    cluster.standard(f"--pool={pool}", "--concurrency=1")
    expected = {"exit": 3, "raise": 1, "return": 0, "write": 1, "rollback": 1}
    codes = {how: forks.delay(how).get(PATIENCE) for how in expected}
    assert codes == expected
    assert world.effects() == dict.fromkeys(codes, 1)


def test_errbacks_have_the_tags_of_a_job_whose_process_died(world, cluster, configure):
    configure(max_lost_deliveries=1)
    cluster.standard()
    errbacks = [notes_tags.s(), notes_own_tags.s()]
    project.suicide.apply_async(["x"], tags={"tenant": "a"}, link_error=errbacks)
    until(lambda: len(world.starts()) == 3)
    assert len(world.starts('{"tenant": "a"}')) == 2


def test_a_header_does_not_hide_a_jobs_tags_or_devices(cluster):
    cluster.standard()
    headers = {"tags": ["apm"], "devices": 7}
    result = tags_and_headers.apply_async(tags={"tenant": "a"}, headers=headers)
    assert result.get(PATIENCE) == [{"tenant": "a"}, {}, headers]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_time_limits_need_no_file_and_hold_while_a_task_holds_the_gil(world, cluster, start):
    cluster.env["PROJECT_CONF"] = json.dumps({"worker_pool_start_method": start})
    cluster.child_class = Child
    worker = cluster.standard("--concurrency=1")
    assert add.apply_async((1, 2), time_limit=30).get(PATIENCE) == 3
    names = [file.path for file in psutil.Process(worker.pid).open_files()]
    assert [name for name in names if name != str(worker.log)] == []
    soft = effect.apply_async(("x", "never"), soft_time_limit=0.3, time_limit=30)
    assert "SoftTimeLimitExceeded" in world.reach(soft, "failed").error
    hard = blocks.apply_async((1000, True), time_limit=0.3)
    assert world.reach(hard, "failed").error.startswith("TimeLimitExceeded")


def test_a_gevent_job_that_does_not_yield_keeps_its_lease(world, cluster, configure):
    configure(lease_seconds=1.5)
    cluster.standard("--pool=gevent")
    time.sleep(1.5)  # a relay takes no lease back during its own first one
    result = blocks.delay(4)
    world.reach(result, "succeeded")
    assert world.outcomes(result) == ["succeeded"]


@pytest.mark.guarantee("on-disk-first")
def test_each_claim_and_each_end_waits_for_the_disk(world, cluster):
    world.sql("""
        CREATE TABLE commits (what text, waits text);
        CREATE FUNCTION note_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO commits VALUES (TG_TABLE_NAME, current_setting('synchronous_commit'));
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER claimed AFTER INSERT OR UPDATE OF token ON taskqueues.live_jobs
            INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.token IS NOT NULL)
            EXECUTE FUNCTION note_commit();
        CREATE CONSTRAINT TRIGGER ended AFTER INSERT ON taskqueues.ended_jobs
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_commit()
    """)
    steps = add.s(1, 2) | add.s(3) | effect.si("last")
    world.enqueue_all([steps, *(add.s(n, n) for n in range(200))])
    cluster.standard()
    world.all_ended()
    found = world.sql("SELECT what, waits, count(*) >= 203 FROM commits GROUP BY 1, 2 ORDER BY 1")
    assert found == [("ended_jobs", "on", True), ("live_jobs", "on", True)]


@shared_task(bind=True)
def uses_its_session(self, script):
    for number, action in enumerate(script.split()):
        if action == "write":
            write_effect(self, f"{script}: {number}")
        elif action == "raise":
            raise ValueError
        elif action in ("helper", "stranger"):
            bind = self.session.connection() if action == "helper" else self.session.get_bind()
            with Session(bind) as other:
                other.execute(text("INSERT INTO effects VALUES ('the other session')"))
                other.rollback()
        else:
            getattr(self.session, action)()


def test_a_sessions_rollback_goes_back_to_its_last_commit_which_commits_nothing_yet(world, cluster):
    kept = {
        "write rollback": [],
        "write rollback write": [2],
        "write close write": [2],
        "write reset write": [2],
        "write begin_nested write close write": [4],
        "write commit write close write": [0, 4],
        "rollback write": [1],
        "write commit write rollback": [0],
        "write commit write rollback write": [0, 4],
        "write rollback write commit write rollback": [2],
        "write helper write": [0, 2],
        "write helper rollback write": [3],
        "write helper commit write helper rollback": [0],
        "write stranger": [],
        "write commit raise": [],
        "write rollback write commit raise": [],
    }
    results = world.enqueue_all([uses_its_session.s(script) for script in kept])
    cluster.standard()
    world.all_ended()
    assert world.effects() == {f"{script}: {n}": 1 for script in kept for n in kept[script]}
    failing = [script.endswith(("raise", "stranger")) for script in kept]
    assert [world.job(each).state == "failed" for each in results] == failing
