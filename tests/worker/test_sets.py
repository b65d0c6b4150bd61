"""Jobs that a pool process takes by itself, several at a time, keep every guarantee."""

import ctypes
import json
import os
import signal
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest
from celery import chain, shared_task, signals, signature
from celery.worker.request import Request
from kombu.utils.json import register_type

from taskqueues import Limit, TaskQueuesError, enqueue, enqueue_many
from taskqueues.model.attempts import Delivery
from taskqueues.running.slot import SharedSlot
from taskqueues.worker.pool.timings import TaskTimings
from tests.celery_hooks.test_workers import events_of
from tests.project import add, batched, folder, note_start, sleeps, wait_at, write_effect
from tests.support import PATIENCE, until

HAS_TASKS = True
FULL_SETS = "tests.worker.full_sets"
LEAKED = []


@signals.task_postrun.connect
def note_postrun(sender, task_id, **_):
    if sender.name == does.name:
        with (folder() / "postruns").open("a") as file:
            file.write(f"{task_id}\n")


class Row(SimpleNamespace):
    """An argument whose decoder fails once it has been deleted."""


def load_row(name):
    (folder() / name).read_text()
    return Row(name=name)


register_type(Row, "row", lambda row: row.name, load_row)


def act(task, label, how=None):
    note_start(task, label)
    match how:
        case "session":
            write_effect(task, label)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "wait":
            wait_at("gate")
        case "gil":
            ctypes.PyDLL(None).sleep(3600)
        case "program" | "program and wait":
            (folder() / label).write_text(str(subprocess.Popen(["sleep", "300"]).pid))
            wait_at("wait" in how and "gate")
        case Row():
            (folder() / how.name).unlink()
            wait_at("gate")
        case "leak":
            LEAKED.append(b"x" * 60 * 2**20)
        case "429":
            task.app.limits.pause("roomy", 600)
        case float():
            time.sleep(how)
    return label


@shared_task(bind=True)
def does(self, label, how=None):
    return act(self, label, how)


def ruled(name, **rules):
    """Declare a task for the relay and workers only, or every other test's app would have it."""
    name = f"{__name__}.{name}"
    if __name__ in os.environ.get("PROJECT_INCLUDES", ""):
        shared_task(act, name=name, bind=True, **rules)
    return SimpleNamespace(name=name, s=lambda *args: signature(name, args))


by_tenant = ruled("by_tenant", fair_by="tenant")
with_room = ruled("with_room", limits=[Limit("roomy", concurrency=100, per="tenant")])
one_at_a_time = ruled("one_at_a_time", limits=[Limit("tight", concurrency=1)])
paced = ruled("paced", limits=[Limit("paced", rate="1000/s")])


@shared_task(batch_size=1)
def by_itself(label):
    pass


@shared_task(max_lost_deliveries=1)
def never_twice(label):
    pass


class OwnRequest(Request):
    pass


@shared_task(Request=OwnRequest)
def has_own_request(label):
    pass


@shared_task(rate_limit="1000/s")
def has_rate_limit(label):
    pass


@pytest.fixture
def serve(world, cluster):
    """Start a worker with one process, once all jobs are in Redis.

    It runs the first job by itself, and takes those behind it as one set.
    """
    cluster.app_path = FULL_SETS

    def start(*options):
        cluster.relay()
        until(lambda: not world.count("live_jobs", "task LIKE 'tests.%' AND queued_at IS NULL"))
        return cluster.plain_worker("w", "--concurrency=1", *options)

    return start


def send(world, calls, **options):
    with world.app.engine.begin() as connection:
        return enqueue_many(connection, calls, **options)


def fill(world, hows, task=does, **options):
    """Send one ordinary job, and then one for each of `hows`. Return the results of those."""
    calls = [task.s(str(n), how) for n, how in enumerate(hows)]
    return send(world, [task.s("first"), *calls], **options)[1:]


def labels(world):
    return [start["label"] for start in world.starts() if start["label"] != "first"]


def states(world, results):
    return [world.job(result).state for result in results]


def largest_set_with(world, task):
    """The jobs of a set share their attempt's token."""
    query = """
        SELECT max(jobs) FROM (
            SELECT count(*) AS jobs FROM taskqueues.ended_jobs
            GROUP BY attempt_token HAVING bool_or(task = :task)) AS sets
    """
    return world.value(query, task=task.name)


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_short_jobs_of_any_task_key_or_tenant_share_sets(app, world, cluster, pool):
    calls = []
    for n in range(200):
        tags = {"tenant": n % 5}
        calls += [add.s(n, 1), does.s(n).set(key=str(n))]
        calls += [by_tenant.s(n).set(tags=tags), with_room.s(n).set(tags=tags)]
    results = send(world, calls)
    worker = cluster.standard(f"--pool={pool}", "--task-events")
    world.all_ended()
    assert min(largest_set_with(world, task) for task in (add, does, by_tenant, with_room)) > 1
    assert world.count("ended_jobs", "attempts = 1 AND state = 'succeeded'") == 800
    assert (results[-4].get(), world.count("permits")) == (200, 0)
    assert worker.output().count(f"{add.name}[{results[-4].id}] received") == 1
    postruns = (world.folder / "postruns").read_text().split()
    assert sorted(postruns) == sorted(result.id for result in results[1::4])
    inspect = app.control.inspect(limit=1, timeout=PATIENCE)
    until(lambda: [each["total"][add.name] for each in inspect.stats().values()] == [200])


def test_a_job_goes_alone_if_it_is_long_or_company_would_change_it(world, cluster):
    tasks = (by_itself, never_twice, has_own_request, has_rate_limit, one_at_a_time, paced)
    send(world, [sleeps.s(0.025)] * 20)
    for task in tasks:
        send(world, [task.s(n) for n in range(40)])
    cluster.standard()
    world.all_ended()
    assert [largest_set_with(world, task) for task in (sleeps, *tasks)] == [1] * 7


def test_each_job_of_a_set_keeps_its_own_state(app, world, cluster):
    cluster.app_path = FULL_SETS
    hows = [None, "session", "fail", "retry", None, None, None] + [None] * 18
    results = fill(world, hows, batched, headers={"tenant": "a"}, dimensions={"os": "a"})
    app.matcher.assert_bot({"id": "not a worker", "os": "a"})
    cluster.relay()
    queue = world.reach(results[-1], "queued").queue
    until(lambda: world.redis.llen(queue) == 26)
    world.redis.lpush(queue, *world.redis.lrange(queue, 0, -1))
    app.jobs.cancel(results[4].id)
    world.sql("UPDATE taskqueues.payloads SET body = '?' WHERE id = :id", id=results[5].id)
    cluster.bot("b", "os=a")
    world.all_ended()

    found = states(world, results)
    assert found[:6] == ["succeeded", "succeeded", "failed", "succeeded", "cancelled", "failed"]
    assert set(found[6:]) == {"succeeded"}
    assert results[0].get() == ["0", results[0].id, {"tenant": "a"}]
    assert world.effects() == {"1": 1}
    assert len(labels(world)) == 25 - 2 + 1
    assert 1 < largest_set_with(world, batched) <= batched.batch_size


def test_a_death_in_a_set_costs_only_the_culprit(world, serve, configure):
    configure(max_lost_deliveries=2)
    results = fill(world, ["session", None, "die", "session", None])
    serve()
    world.all_ended()
    assert [state == "failed" for state in states(world, results)] == [0, 0, 1, 0, 0]
    assert world.effects() == {"0": 1, "3": 1}
    assert [world.job(result).attempts for result in results] == [1, 1, 2, 1, 1]
    assert sorted(labels(world)) == ["0", "1", "2", "2", "3", "4"]


def test_a_set_outlives_a_wipe_and_its_worker(world, cluster, serve, configure):
    configure(lease_seconds=2)
    done, long, *rest = fill(world, [None, "wait", *["session"] * 8])
    first = serve()
    world.reach(done, "succeeded")
    given_back = {("queued", 0, None)}
    until(lambda: {(x.state, x.attempts, x.worker) for x in map(world.job, rest)} == given_back)
    world.redis.flushall()
    first.signal_group(signal.SIGKILL)
    world.open("gate")
    cluster.plain_worker("second")
    world.all_ended()
    assert world.effects() == {str(n): 1 for n in range(2, 10)}
    assert world.outcomes(long) == ["lost", "succeeded"]


def test_a_long_job_of_a_set_keeps_its_lease(world, serve, configure):
    configure(lease_seconds=2)
    results = fill(world, [None, 5.0, None])
    serve()
    world.all_ended()
    assert [world.outcomes(result) for result in results] == [["succeeded"]] * 3


@pytest.mark.parametrize("limit", ["--time-limit=1", "--soft-time-limit=1"])
def test_a_time_limit_fails_only_the_job_that_overruns_it(world, serve, limit):
    results = fill(world, [None, 0.6, 0.6, None, "wait", "session"])
    serve(limit)
    world.all_ended()
    assert [state == "failed" for state in states(world, results)] == [0, 0, 0, 0, 1, 0]
    assert "TimeLimitExceeded" in world.job(results[4]).error
    assert (world.effects(), sorted(labels(world))) == ({"5": 1}, list("012345"))


def test_an_argument_that_cannot_be_decoded_costs_only_its_own_job(world, serve):
    world.open("row"), world.open("missing")
    results = fill(world, [None, Row(name="missing"), None, Row(name="row"), None])
    (world.folder / "missing").unlink()
    serve("--time-limit=1", "--task-events")
    world.all_ended()
    assert [state == "failed" for state in states(world, results)] == [0, 1, 0, 1, 0]
    assert "FileNotFoundError" in world.job(results[1]).error
    assert "TimeLimitExceeded" in world.job(results[3]).error
    assert labels(world) == ["0", "2", "3", "4"]


def test_a_producers_open_transaction_does_not_hold_up_a_cut(app, world, cluster, serve):
    *_, before, _, after = fill(world, [None] * 8 + ["wait", None], batched)
    keyed = world.enqueue(batched.s("keyed"), key="k")
    cluster.relay("early")
    world.reach(keyed, "queued")
    with app.engine.begin() as connection:
        enqueue(connection, batched.s("twin"), key="k")
        serve()
        world.reach(before, "succeeded")
        world.open("gate")
        world.reach(after, "succeeded")
    assert keyed.get(PATIENCE)[0] == "keyed"
    assert labels(world) == [*"0123456789", "keyed"]


def test_max_tasks_per_child_counts_jobs(world, serve):
    fill(world, [None] * 19)
    serve("--max-tasks-per-child=5")
    world.all_ended()
    pids = [start["pid"] for start in world.starts()]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [5] * 4


def test_a_new_process_takes_the_tasks_that_others_have_run(world, serve):
    send(world, [add.s(1, 2)] * 4 + [does.s(0), does.s(1), add.s(1, 2), does.s(2)])
    serve("--max-tasks-per-child=4")
    world.all_ended()
    query = "SELECT count(DISTINCT task) FROM taskqueues.ended_jobs GROUP BY attempt_token"
    assert (2,) in world.sql(query)


def test_max_memory_per_child_is_checked_after_each_job(world, serve):
    fill(world, ["leak"] * 8)
    serve("--max-memory-per-child=220000")
    world.all_ended()
    pids = [start["pid"] for start in world.starts()[1:]]
    assert max(map(pids.count, pids)) <= 4


def test_events_outlast_an_idle_timeout_and_a_stall_of_redis(app, world, cluster):
    cluster.standard("--task-events", "--concurrency=1")

    def all_have_events(results):
        until(lambda: all(x.id in state.tasks and state.tasks[x.id].ready for x in results))

    def idle_connections():
        return sum(int(client["idle"]) > 1 for client in world.redis.client_list("normal"))

    with events_of(app) as state:
        all_have_events([add.delay(1, 1)])
        until(idle_connections)
        for client in world.redis.client_list("normal"):
            if client["cmd"] == "eval":
                world.redis.client_kill_filter(_id=client["id"])
        results = fill(world, ["wait", None, None])
        until(lambda: world.starts("0"))
        world.redis.client_pause(700)
        world.open("gate")
        all_have_events(results)


def test_a_slot_stays_readable_if_its_process_dies_while_writing(monkeypatch):
    def write_and_die(*args):
        write(*args)
        raise SystemExit

    slot, write = SharedSlot.empty([]), SharedSlot._write
    slot.hold(Delivery(["a"], "token", "w"), [], None)
    monkeypatch.setattr(SharedSlot, "_write", write_and_die)
    with pytest.raises(SystemExit):
        slot.hold(Delivery(["a much longer id"], "token", "w"), [], None)
    assert slot.progress().delivery is None


@pytest.mark.parametrize("size", [0, 501, "10", 2.5, True])
def test_a_bad_batch_size_is_refused_at_the_declaration(app, size):
    with pytest.raises(TaskQueuesError, match=r"batch_size of .bad. is .*; give 1 to 500"):
        app.task(add.run, name="bad", batch_size=size, shared=False)


def test_a_long_job_keeps_no_other_from_its_end_or_its_start(app, world, cluster, serve):
    results = fill(world, [None, None, "gil", None, None])
    long = results.pop(2)
    with events_of(app) as state:

        def shown(result):
            return result.id in state.tasks and state.tasks[result.id].state

        worker = serve("--task-events", "--prefetch-multiplier=1")
        assert [each.get(PATIENCE) for each in results[:2]] == ["0", "1"]
        until(lambda: shown(long) == "STARTED")
        inspect = app.control.inspect(limit=1, timeout=PATIENCE)
        [[active]] = inspect.active().values()
        assert (active["id"], active["args"]) == (long.id, ["2", "gil"])
        assert [list(each) for each in inspect.query_task(long.id).values()] == [[long.id]]

        cluster.plain_worker("other", "--task-events")
        assert [each.get(PATIENCE) for each in results[2:]] == ["3", "4"]
        assert {world.job(each).attempts for each in results} == {1}
        until(lambda: [shown(each) for each in results] == ["SUCCESS"] * 4)
        assert {state.tasks[each.id].name for each in results} == {does.name}
        app.jobs.cancel(long.id, terminate=True)
        until(lambda: shown(long) == "REVOKED")
    assert "was lost" not in worker.output()


def test_terminate_kills_only_the_programs_of_its_own_job(app, world, serve):
    _, long, after = fill(world, ["program", "program and wait", None])
    serve()
    until(lambda: (path := world.folder / "1").exists() and path.read_text())
    kept, killed = (psutil.Process(int((world.folder / name).read_text())) for name in "01")
    try:
        app.jobs.cancel(long.id, terminate=True)
        until(lambda: not killed.is_running() or killed.status() == psutil.STATUS_ZOMBIE)
        world.reach(after, "succeeded")
        assert kept.status() != psutil.STATUS_ZOMBIE
    finally:
        kept.kill()


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_sets_keep_the_order_through_long_jobs_and_other_tasks(world, serve, pool):
    calls = [does.s(n, 0.3 if n == 20 else 0.01 * (n > 40)) for n in range(60)]
    calls[30] = batched.s(30, "session")
    send(world, calls)
    serve(f"--pool={pool}", "--prefetch-multiplier=1")
    world.all_ended()
    assert labels(world) == list(range(60))
    assert largest_set_with(world, does) > 1


def test_a_job_of_higher_priority_passes_a_backlog(world, cluster):
    send(world, [does.s(n, 0.002) for n in range(1000)], priority=9)
    cluster.standard("--concurrency=1")
    until(world.starts)
    urgent = world.enqueue(does.s("urgent"), priority=0)
    assert urgent.get(PATIENCE) == "urgent"
    query = """
        SELECT count(*) FROM all_jobs AS job, all_jobs AS urgent
        WHERE urgent.id = :id AND job.started_at BETWEEN urgent.created_at AND urgent.started_at
    """
    assert world.value(query, id=urgent.id) < 500


def test_cancel_pause_and_a_time_limit_are_each_jobs_own(app, world, serve):
    _, slow, cancelled, paused, last = send(
        world,
        [
            does.s("first"),
            does.s("slow", "wait").set(time_limit=4),
            does.s("cancelled"),
            does.s("paused").set(tags={"tenant": "a"}),
            does.s("last"),
        ],
    )
    serve()
    until(lambda: world.starts("slow"))
    cancelled.revoke(), app.jobs.pause(tags={"tenant": "a"})
    world.reach(last, "succeeded")
    assert "TimeLimitExceeded" in world.reach(slow, "failed").error
    assert labels(world) == ["slow", "last"]
    assert states(world, (cancelled, paused)) == ["cancelled", "pending"]


def test_no_job_is_claimed_after_a_pause_has_returned(app, world, cluster):
    send(world, [does.s(n, 0.002) for n in range(2000)])
    cluster.standard()
    until(lambda: len(world.starts()) > 200)
    app.jobs.pause(task=does.name)
    returned = world.value("SELECT taskqueues.now()")
    until(lambda: not world.count("live_jobs", "queued_at IS NOT NULL"))
    assert world.count("live_jobs", "task = :task", task=does.name)
    assert not world.count("ended_jobs", "started_at > :at", at=returned)
    assert len(world.starts()) == world.count("ended_jobs", "task = :task", task=does.name)


def test_a_job_that_pauses_its_limit_holds_back_the_rest_of_its_set(world, serve):
    *_, pauses, held = fill(world, [None, "429", None], with_room, tags={"tenant": "a"})
    serve()
    world.reach(pauses, "succeeded")
    assert (world.reach(held, "pending").attempts, labels(world)) == (0, ["0", "1"])


def test_a_job_that_is_given_back_has_its_key_and_its_expiry_again(world, serve):
    fill(world, ["wait"])
    keyed = world.enqueue(does.s("old"), key="k")
    expiring = world.enqueue(does.s("expiring"), expires=600)
    serve("--prefetch-multiplier=1")
    until(lambda: world.starts("0") and states(world, [keyed, expiring]) == ["queued"] * 2)
    until(lambda: world.count("jobs", "key_digest IS NOT NULL"))
    assert world.enqueue(does.s("twin"), key="k").id == keyed.id
    world.advance(601)
    until(lambda: not world.count("live_jobs", "id = :id", id=expiring.id))
    assert labels(world) == ["0"]


def test_a_chain_goes_on_in_its_process_but_lets_other_jobs_pass(world, cluster):
    cluster.standard("--concurrency=1")
    whole = chain(does.si(n, 0.005) for n in range(200)).delay()
    until(world.starts)
    other = does.delay("other")
    assert (whole.get(PATIENCE), other.get(PATIENCE)) == (199, "other")
    assert [label for label in labels(world) if label != "other"] == list(range(200))
    assert labels(world)[-1] == 199


def test_a_chain_needs_no_relay_between_short_steps(world, cluster):
    cluster.app_path = FULL_SETS
    cluster.plain_worker("w", "--concurrency=1")
    cluster.relay()
    cluster.wait_ready()

    def messages_for_a_chain():
        before = pushes()
        assert chain(add.s(0, 1), *[add.s(1)] * 49).delay().get(PATIENCE) == 50
        return pushes() - before

    def pushes():
        return world.redis.info("commandstats").get("cmdstat_lpush", {}).get("calls", 0)

    until(lambda: 0 < messages_for_a_chain() < 25)


def test_each_step_of_a_chain_has_its_sent_event(app, cluster, monkeypatch):
    monkeypatch.setenv("PROJECT_CONF", '{"task_send_sent_event": true}')
    app.conf.task_send_sent_event, cluster.app_path = True, FULL_SETS
    with events_of(app) as state:
        cluster.standard()
        assert chain(add.s(0, 1), *[add.s(1)] * 9).delay().get(PATIENCE) == 10
        until(lambda: len([task for task in state.tasks.values() if task.sent]) == 10)


@pytest.mark.parametrize("rule", ["cancelled", "paused", "later", "elsewhere"])
def test_a_chains_next_step_obeys_its_own_rules(app, world, serve, rule):
    options = {"later": {"countdown": 600}, "elsewhere": {"queue": "unserved"}}.get(rule, {})
    step = does.si("held back").set(tags={"tenant": "a"}, **options)
    result = world.enqueue(chain(does.si("first"), does.si("second"), step))
    if rule == "cancelled":
        app.jobs.cancel(result.id)
    if rule == "paused":
        app.jobs.pause(tags={"tenant": "a"})
    serve()
    world.reach(result.parent, "succeeded")
    assert does.delay("last").get(PATIENCE)
    assert labels(world) == ["second", "last"]
    assert world.job(result).attempts == 0


def test_a_ticket_holds_no_arguments(world, cluster):
    does.delay("s3cret" * 10_000)
    cluster.relay()
    [message] = until(lambda: world.redis.lrange("celery", 0, -1))
    assert (len(message) < 1000, json.loads(message)["body"]) == (True, "")


def test_sets_start_small_and_follow_a_tasks_recent_times():
    timings = TaskTimings()

    def after(jobs, seconds):
        for _ in range(jobs):
            timings.note("t", seconds)
        return timings.milliseconds("t")

    assert after(0, 0) == after(1, 0.0001) == 20
    assert after(3, 0.0001) == pytest.approx(5, rel=0.01)
    assert after(2000, 0.001) == pytest.approx(1, rel=0.1)
    assert after(1, 3600) > 20
    assert after(2000, 0.001) < 2
