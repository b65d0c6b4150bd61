"""Limits for single keys, and pausing a limit."""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import UUID

import psutil
import pytest

from taskqueues import Limit, TaskQueuesError
from taskqueues.testing import drain
from tests import project
from tests.flow.test_limits import LIMITED
from tests.support import declare, throughout, until

HAS_TASKS = True
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
EXPORTS = Limit("exports", rate="1/d", per="tenant")

# Only the workers declare it, so that other tests' apps do not get its limit.
if os.environ.get("PROJECT_INCLUDES") == __name__:

    @project.app.task(bind=True, name="call", limits=[Limit("api", concurrency=10)])
    def call(self, label, gate=None, retry_after=None, crash=False):
        project.note_start(self, label)
        project.wait_at(gate)
        if retry_after and not self.request.retries:
            project.write_effect(self, label)
            self.app.limits.pause("api", retry_after)
            if crash:
                os._exit(1)
            raise self.retry(countdown=0)


def send(world, task, jobs, *tenants):
    for tenant in tenants:
        world.enqueue_all([task.s()] * jobs, tags={"tenant": tenant})


def drained():
    return Counter(job.tags.get("tenant") for job in drain())


def listed(cli):
    [limit] = cli("limits", "list", "--json")
    return limit


def terms(cli):
    return {x["key"]: (x["concurrency"], x["rate"], x["burst"]) for x in listed(cli)["keys"]}


def test_a_key_has_its_own_limit_until_it_is_reset(app, world):
    task, uuid = declare(app, "t", EXPORTS), UUID(int=1)
    for key, burst in (("a'; --", 3), (7, 2), (uuid, 4)):
        app.limits.set("exports", key=key, burst=burst)
    send(world, task, 9, "a'; --", 7, uuid, "other", None)
    assert drained() == {"a'; --": 3, "7": 2, str(uuid): 4, "other": 1, None: 1}
    app.limits.reset("exports", key="7")
    app.limits.reset("exports", key="never set")
    world.advance(9 * 86_400)
    assert drained() == {"a'; --": 3, "7": 1, str(uuid): 4, "other": 1, None: 1}


def test_a_key_follows_the_limit_in_all_that_it_does_not_override(app, world, cli):
    task = declare(app, "t", EXPORTS)
    app.limits.set("exports", key="acme", concurrency=5)
    app.limits.set("exports", key="acme", burst=2)
    app.limits.set("exports", rate="2/d", concurrency=1)
    assert terms(cli) == {"acme": (5, "2/d", 2)}
    app.limits.reset("exports")
    assert terms(cli) == {"acme": (5, "1/d", 2)}

    task.limits = [Limit("exports", rate="1/h", per="tenant")]
    send(world, task, 4, "acme")
    assert drained() == {"acme": 2}
    world.advance(3600)
    assert drained() == {"acme": 1}


def test_a_key_that_a_deploy_has_left_behind_can_be_reset(app, world, cli):
    task = declare(app, "t", EXPORTS)
    app.limits.set("exports", key="acme", burst=5)
    task.limits = [Limit("exports", concurrency=1)]
    drain()
    assert terms(cli) == {"acme": (1, None, None)}
    task.limits = []
    drain()
    app.limits.reset("exports", key="acme")
    assert cli("limits", "list", "--json") == []


def test_bad_calls_are_refused_by_their_cause_and_change_nothing(app, world):
    declare(app, "t", Limit("vendor", rate="1/s"), Limit("slots", concurrency=1, per="tenant"))
    limits = app.limits
    calls = [
        lambda name, key: limits.set(name, key=key, concurrency=2),
        lambda name, key: limits.reset(name, key=key),
        lambda name, key: limits.pause(name, 5, key=key),
        lambda name, key: limits.resume(name, key=key),
    ]
    cases = [("vendor", "acme", "'vendor' has no `per` tag"), ("slot", "a", "did you mean 'slots'")]
    cases += [("slots", key, "the key for tag 'tenant'") for key in ("", "a\n", "x" * 129, 1.5, [])]
    for each in calls:
        for name, key, cause in cases:
            with pytest.raises(TaskQueuesError, match=cause):
                each(name, key)
    for values, cause in (({"concurrency": 0}, "is 0"), ({"burst": 2}, "no rate"), ({}, "nothing")):
        with pytest.raises(TaskQueuesError, match=cause):
            limits.set("slots", key="acme", **values)
    for seconds in (None, True, -1, "-1", "", "soon", "nan", "²", float("nan"), "1900000000", b"1"):
        with pytest.raises(TaskQueuesError, match="the pause is"):
            limits.pause("vendor", seconds)
    assert [world.count(table) for table in ("limits", "key_limits", "limit_pauses")] == [0, 0, 0]


def test_seconds_as_people_have_them(app, world, cli):
    declare(app, "t", EXPORTS)
    world.stop_clock_at(NOON)
    for given, seconds in (
        *((90, 90), (0.5, 0.5), (timedelta(minutes=2), 120), (" 120 ", 120), ("1.5", 1.5)),
        *(("10m", 600), ("Tue, 01 Jan 2030 12:00:45 GMT", 45), ("Tue Jan  1 12:01:00 2030", 60)),
        *(("0", None), ("Tue, 01 Jan 2030 11:00:00 GMT", None)),
    ):
        app.limits.pause("exports", given)
        assert listed(cli)["paused_seconds"] == seconds
        assert app.limits.resume("exports") == bool(seconds)


def test_a_pause_ends_by_itself_and_a_shorter_one_does_not_cut_it(app, world):
    task = declare(app, "t", EXPORTS)
    for seconds in (100, 1000, 10):
        app.limits.pause("exports", seconds)
    send(world, task, 1, "a", None)
    world.enqueue(project.echo.s(), tags={"tenant": "unlimited"})
    world.advance(900)
    assert drained() == {"unlimited": 1}
    world.advance(100)
    assert drained() == {"a": 1, None: 1}
    world.prune()
    assert not world.count("limit_pauses")


def test_the_pauses_of_a_key_and_of_the_whole_limit_are_apart(app, world):
    task = declare(app, "t", EXPORTS)
    send(world, task, 1, "a", "b", "c", None)
    for key in ("a", "b", None):
        app.limits.pause("exports", 600, key=key)
    assert app.limits.resume("exports", key="b")
    assert drained() == {}
    assert app.limits.resume("exports")
    assert drained() == {"b": 1, "c": 1, None: 1}
    assert app.limits.resume("exports", key="a")
    assert drained() == {"a": 1}


def test_a_running_relay_follows_a_change_of_plan(app, world, cluster):
    def running():
        return Counter(job.tags["tenant"] for job in app.jobs.list(task="two", state="running"))

    cluster.relay()
    cluster.worker("w", "--concurrency=9", "--pool=threads", env=LIMITED).wait_ready()
    app.limits.set("slots", key="small", concurrency=1)
    send_args = ["label", 0, "gate"]
    for tenant in ("big", "small", "usual"):
        world.enqueue_all([app.signature("two", send_args)] * 5, tags={"tenant": tenant})
    until(lambda: running() == {"big": 2, "small": 1, "usual": 2})
    app.limits.set("slots", key="big", concurrency=4)
    until(lambda: running() == {"big": 4, "small": 1, "usual": 2})
    app.limits.reset("slots", key="small")
    until(lambda: running() == {"big": 4, "small": 2, "usual": 2})


def test_a_task_that_meets_a_429_stops_the_jobs_in_redis_and_those_prefetched(app, world, cluster):
    cluster.relay(), cluster.worker("w", "--concurrency=1", "--prefetch-multiplier=2").wait_ready()
    app.send_task("call", ["first", "gate", "600"])
    until(world.starts)
    others = world.enqueue_all([app.signature("call", [str(number)]) for number in range(4)])
    until(lambda: world.count("jobs", "task = 'call' AND state = 'queued'") == len(others))
    until(lambda: 0 < world.redis.llen("celery") < len(others))  # the others are prefetched
    world.advance(5)  # their reservations lapse
    world.open("gate")
    until(lambda: world.count("jobs", "task = 'call' AND state = 'pending'") == 5)
    throughout(0.3, lambda: len(world.starts()) == 1)
    assert not world.effects()
    assert [world.job(each).attempts for each in others] == [0] * 4
    assert not world.count("live_jobs", "refused")

    world.advance(600)
    until(lambda: not world.count("live_jobs", "task = 'call'"))
    assert len(world.starts()) == 6

    app.send_task("call", ["crashes", None, "600", True])
    [started] = until(lambda: world.starts("crashes"))
    until(lambda: has_exited(started["pid"]))
    assert app.limits.resume("api")


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_pause_takes_back_the_messages_of_its_own_jobs_only(app, world, cluster):
    def queued():
        return {job.tags["tenant"] for job in app.jobs.list(task="t", state="queued")}

    task = declare(app, "t", EXPORTS)
    drain()  # stores the task's rules
    send(world, task, 1, "a", "ab")
    cluster.relay()
    until(lambda: queued() == {"a", "ab"})
    app.limits.pause("exports", 600, key="a")
    assert queued() == {"ab"}
