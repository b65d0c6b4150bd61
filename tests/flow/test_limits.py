"""Declaring and overriding limits, and what real workers do under them."""

import os
import signal
from itertools import accumulate

import pytest

from taskqueues import App, Limit, TaskQueuesError
from taskqueues.testing import drain
from tests.project import effect
from tests.support import declare, throughout, until

LIMITED = {"PROJECT_HAS_LIMITS": "1"}


def most_at_once(world, prefix=""):
    steps = [
        -1 if start["label"].startswith("end ") else 1
        for start in world.starts()
        if start["label"].removeprefix("end ").startswith(prefix)
    ]
    return max(accumulate(steps))


@pytest.mark.parametrize(
    ("rate", "per_second"),
    [("100/m", 100 / 60), (" 2 / Hour ", 2 / 3600), ("5/10m", 5 / 600), (3, 3), (0.5, 0.5)],
)
def test_rates_as_people_write_them(rate, per_second):
    assert Limit("a", rate=rate)._per_second == pytest.approx(per_second)


@pytest.mark.parametrize(
    "terms",
    [
        *({"rate": bad} for bad in ("fast", "10/w", "0/s", "1/0s", -1, True, float("inf"), [])),
        *({}, {"concurrency": 0}, {"concurrency": 1.5}, {"concurrency": 1, "burst": 2}),
    ],
)
def test_a_bad_limit_is_refused_by_name(terms):
    with pytest.raises(TaskQueuesError, match="limit 'vendor'"):
        Limit("vendor", **terms)


def test_two_definitions_of_one_limit_are_refused():
    with App(set_as_current=False) as app:
        declare(app, "a", Limit("vendor", rate="60/m"))
        declare(app, "b", Limit("vendor", rate="1/s"))
        with pytest.raises(TaskQueuesError, match=r"'vendor' has two definitions.*'c'.*'a'"):
            declare(app, "c", Limit("vendor", rate="2/s"))


def test_an_override_outlasts_a_deploy_until_it_is_reset(app, world, cli):
    task = declare(app, "t", Limit("vendor", rate="1/h"))
    cli("limits", "set", "vendor", "--rate", "2/h", "--burst", 3)
    assert "did you mean 'vendor'" in cli("limits", "reset", "vendr", code=1)
    assert "rate is 'soon'" in cli("limits", "set", "vendor", "--rate", "soon", code=1)
    task.limits = [Limit("vendor", rate="1/d")]
    results = [task.delay() for _ in range(5)]
    assert len(drain()) == 3
    [listed] = cli("limits", "list", "--json")
    assert (listed["rate"], listed["waiting"], listed["tasks"]) == ("2/h", 2, ["t"])
    assert listed["overridden_from"] == {"rate": "1/d", "burst": None}
    assert "1/d" in cli("limits", "list")
    assert "The limit 'vendor' (rate 2/h) has no room" in cli("explain", results[-1].id, code=3)
    assert "The limit 'vendor' holds back 2 jobs" in cli("status", code=3)

    cli("limits", "reset", "vendor")
    world.advance(3600)
    assert drain() == []
    world.advance(86_400)
    assert len(drain()) == 1


def test_a_job_takes_all_of_its_limits_or_none_and_holds_up_no_other(app, world):
    scarce, ample = Limit("scarce", rate="1/h"), Limit("ample", rate="1/h", burst=2)
    both, one = declare(app, "both", scarce, ample), declare(app, "one", ample)
    world.enqueue_all([both.s(), both.s(), both.s(), one.s(), one.s(), effect.s("free")])
    assert [job.task for job in drain()] == ["both", "one", effect.name]


def test_concurrency_holds_across_relays_and_workers_for_jobs_sent_before_it(app, world, cluster):
    """This process does not know the tasks, and the relays do not know their limits."""
    for number in range(8):
        for tenant in ("a", "b", None):
            app.send_task("two", [f"{tenant} {number}", 0.15], tags={"tenant": tenant})
    order = [f"o{number}" for number in range(12)]
    world.enqueue_all([app.signature("ordered", [label, 0.02]) for label in order])
    cluster.relay("one"), cluster.relay("two")
    until(lambda: world.count("jobs", "state = 'queued'"))
    for name in ("w1", "w2"):
        cluster.worker(name, "--concurrency=4", "--pool=threads", env=LIMITED)
    until(lambda: not world.count("live_jobs", "queue = 'celery'"))

    assert [most_at_once(world, whose) for whose in ("a ", "b ", "None ", "o")] == [2, 2, 2, 1]
    assert [start["label"] for start in world.starts() if start["label"] in order] == order
    assert world.value("SELECT max(attempts) FROM taskqueues.ended_jobs") == 1
    assert not world.count("permits")


def test_a_permit_comes_back_when_its_holder_is_killed_or_cancelled(app, world, cluster):
    cluster.relay()
    cluster.worker("w", "--concurrency=2", env=LIMITED).wait_ready()
    first, second = (app.send_task("ordered", [label, 0, "gate"]) for label in "ab")
    [start] = until(lambda: world.starts("a"))
    throughout(0.7, lambda: world.job(second).state == "pending")
    os.kill(start["pid"], signal.SIGKILL)
    until(lambda: len(world.starts("a")) == 2)
    assert not world.starts("b")
    app.jobs.cancel(first.id, terminate=True)
    until(lambda: world.starts("b"))


def test_a_job_that_no_worker_takes_ties_up_no_permit(app, world, cluster):
    cluster.relay()
    cluster.worker("w", "--concurrency=1", env=LIMITED).wait_ready()
    world.reach(app.send_task("ordered", ["stranded"], queue="nobody"), "queued")
    world.reach(app.send_task("ordered", ["served"]), "succeeded")


def test_a_rate_counts_real_starts_when_workers_return_to_a_backlog(app, world, cluster):
    world.enqueue_all([app.signature("paced", [str(number)]) for number in range(35)])
    cluster.relay()
    until(lambda: world.count("jobs", "state = 'queued'"))
    cluster.worker("w", "--concurrency=4", "--pool=threads", env=LIMITED)
    until(lambda: not world.count("live_jobs", "task = 'paced'"))
    rows = world.sql("SELECT started_at FROM taskqueues.ended_jobs WHERE task = 'paced' ORDER BY 1")
    times = [row.started_at.timestamp() for row in rows]
    assert max(sum(start <= other < start + 1 for other in times) for start in times) <= 10 + 1


def test_a_map_cannot_pass_a_limit_by(app):
    task = declare(app, "t", Limit("vendor", rate="1/h"))
    with pytest.raises(TaskQueuesError, match="'t' has limits"):
        task.chunks([()] * 4, 2).delay()


def test_a_job_in_a_back_off_holds_up_none_behind_it(app, world):
    task = declare(app, "t", Limit("vendor", concurrency=5))
    [first, *others] = world.enqueue_all([task.s()] * 4)
    later = "UPDATE taskqueues.live_jobs SET resume_at = now() + '1 hour' WHERE id = :id"
    world.sql(later, id=first.id)
    assert [job.id for job in drain()] == [each.id for each in others]
