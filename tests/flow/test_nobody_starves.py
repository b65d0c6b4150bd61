"""Who goes next, on real servers. `test_who_goes_next.py` tries many more cases in a simulation."""

import os
import time
from collections import Counter

import pytest

from taskqueues import Limit, Slice
from tests.project import app as project_app
from tests.project import echo, effect, note_start, train, wait_at, waits
from tests.support import throughout, until

HAS_TASKS = True

ONE, OTHER = Limit("one", concurrency=1), Limit("other", concurrency=1)


def _step(self, label, seconds=0, gate=None, again=False):
    note_start(self, label)
    time.sleep(seconds)
    wait_at(gate)
    if again:
        self.delay(label, seconds, again=True)


def _declared(name, **options):
    return project_app.task(_step, bind=True, name=f"tests.{name}", shared=False, **options)


if os.environ.get("PROJECT_HAS_RIVALS"):
    _declared("paced", limits=[Limit("pace", rate="25/s", burst=1)], fair_by="tenant")
    _declared("fair", fair_by="tenant")
    _declared("one", limits=[ONE])
    _declared("other", limits=[OTHER])
    _declared("both", limits=[ONE, OTHER])
    if os.environ.get("PROJECT_IS_NEW"):
        _declared("new", limits=[ONE])


@pytest.fixture
def send(app, world, cluster):
    """Only the roles know these tasks, so that their limits stay out of the other tests."""
    cluster.env["PROJECT_HAS_RIVALS"] = "1"

    def send(name, *args, jobs=1, **options):
        return world.enqueue_all([app.signature(f"tests.{name}", args)] * jobs, **options)

    return send


def labels(world):
    return [each["label"] for each in world.starts()]


def test_a_backlog_gets_as_much_of_a_rate_as_tenants_that_send_one_job_at_a_time(
    world, cluster, send
):
    cluster.standard()
    send("paced", "big", jobs=200, tags={"tenant": "big"})
    for tenant in "abc":
        send("paced", tenant, 0, None, True, tags={"tenant": tenant})
    since = until(lambda: set("abc") <= set(labels(world)) and len(labels(world)))
    until(lambda: len(labels(world)) >= since + 80)
    assert Counter(labels(world)[since : since + 80])["big"] >= 16


def test_an_urgent_job_on_a_busy_queue_gets_a_limit_that_it_shares(world, cluster, send):
    cluster.plain_worker("live", "-Q", "live", "--concurrency=1")
    cluster.standard("-Q", "bulk")
    for gate in ("first", "second", "never"):
        world.enqueue(waits.s(gate, gate), queue="live", priority=6)
    send("one", "bulk", 0.05, jobs=500, queue="bulk", priority=6)
    until(lambda: {"first", "bulk"} <= set(labels(world)))
    [urgent] = send("one", "urgent", queue="live")
    world.reach(urgent, "queued")
    before = len(labels(world))
    until(lambda: len(labels(world)) > before + 3)  # its reservation has lapsed
    world.open("first")
    until(lambda: {"urgent", "second"} & set(labels(world)))
    until(lambda: world.job(urgent).state != "pending")
    world.open("second")
    world.reach(urgent, "succeeded")


def test_a_job_with_two_limits_is_passed_by_a_few_with_one(world, cluster, send):
    cluster.standard("--concurrency=3")
    send("one", "one", 0.07, jobs=100, priority=6)
    send("other", "other", 0.11, jobs=100, priority=6)
    until(lambda: {"one", "other"} <= set(labels(world)))
    [both] = send("both", "both")
    before = len(labels(world))
    world.reach(both, "succeeded")
    assert labels(world).index("both") - before <= 6


def test_jobs_that_need_nothing_run_beside_many_queues_that_do_not_fit(world, cluster):
    cluster.relay()
    cluster.bot("box", "os=gpu", options=["-c", "2", "--device=gpu=0", "--resource=memory=100"])
    train.delay("holder", "never")
    until(world.starts)
    for memory in range(1, 71):
        train.apply_async(["waiter"], resources={"gpu": 1, "memory": memory})
    until(lambda: world.count("jobs", "state = 'queued' AND task = :t", t=train.name) == 70)
    assert echo.apply_async(dimensions={"os": "gpu"}).get(60) == [[], {}]


def test_a_tenant_gains_nothing_from_asking_for_many_amounts(world, cluster, send):
    cluster.relay()
    cluster.bot("box", "os=gpu", options=["--resource=memory=10"])
    cluster.wait_ready()
    for tenant, memory in [*(("many", n) for n in range(1, 9)), *[("one", 9)] * 8]:
        terms = {"dimensions": {"os": "gpu"}, "resources": {"memory": memory}}
        send("fair", tenant, 0.02, "gate", jobs=30, tags={"tenant": tenant}, **terms)
    world.open("gate")
    until(lambda: len(labels(world)) >= 200)
    starts = Counter(labels(world)[60:200])
    assert max(starts.values()) <= 2 * min(starts["one"], starts["many"]), starts


@pytest.mark.guarantee("safe-deploys")
def test_in_a_deploy_jobs_wait_in_order_for_the_busy_worker_that_knows_their_task(
    world, cluster, send, configure
):
    configure(unknown_task_seconds=1)
    cluster.env["PROJECT_IS_NEW"] = "1"
    cluster.standard("--concurrency=1")
    effect.delay("busy", "gate")
    until(world.starts)
    del cluster.env["PROJECT_IS_NEW"]
    cluster.plain_worker("old").wait_ready()
    jobs = [send("new", str(number))[0] for number in range(4)]
    until(lambda: world.count("live_jobs", "detour IS NOT NULL"))
    assert echo.delay().get(60) == [[], {}]
    throughout(2.5, lambda: not world.count("ended_jobs", "state = 'failed'"))
    world.open("gate")
    world.reach(jobs[-1], "succeeded")
    assert [each for each in labels(world) if each != "busy"] == list("0123")


def test_a_job_whose_task_its_slices_bots_lack_reaches_its_next_slice(app, world, cluster):
    cluster.relay(), cluster.bot("old", "os=a")
    cluster.env["PROJECT_IS_NEW"] = "1"
    cluster.bot("new", "os=b"), cluster.wait_ready()
    slices = [Slice({"os": "a"}, 2, True), Slice({"os": "b"}, 60, True)]
    assert world.enqueue(app.signature("only_in_new"), slices=slices).get(60) == "new"


def test_the_other_relay_takes_over_when_the_one_that_leads_is_killed(world, cluster, send):
    first = cluster.relay("first")
    cluster.plain_worker(), cluster.wait_ready()
    world.reach(*send("one", "led"), "succeeded")
    cluster.relay("second").wait_ready()
    first.kill()
    world.reach(*send("one", "taken over"), "succeeded")
