"""Pauses."""

import shlex

import pytest

from taskqueues import TaskQueuesError
from taskqueues.testing import drain
from tests.project import echo, effect
from tests.support import effects, once_each, throughout, until


@pytest.mark.parametrize(
    "flags",
    [
        f"--task {effect.name}",
        "--dimension os=Mac",
        """--tag "tenant=a'; --" """,
        f"--task {effect.name} --dimension gpu=m1",
    ],
)
def test_a_pause_holds_back_its_jobs_and_no_others(app, world, cli, flags):
    def send(label):
        dimensions = {"os": "Mac", "gpu": "m1"}
        return world.enqueue(effect.s(label), dimensions=dimensions, tags={"tenant": "a'; --"})

    bot = {"os": ["Mac", "Linux"], "gpu": "m1"}
    before = send("before")
    assert cli("pause", *shlex.split(flags)).startswith("Paused")
    assert cli("pause", *shlex.split(flags)).startswith("Already")
    send("after")
    other = world.enqueue(echo.s(), dimensions={"os": "Linux", "gpu": "m1"}, tags={"tenant": "b"})
    assert [job.id for job in drain(bot)] == [other.id]

    status = cli("status", "--json", code=3)
    assert (status["held"], status["pauses"][0]["waiting"]) == (2, 2)
    assert "Paused, with 2 jobs waiting" in cli("status", code=3)
    assert cli("explain", before.id, "--json", code=3)["pause"] == status["pauses"][0]["name"]
    assert "there is no pause" in cli("resume", "--task", "other", code=1)
    cli("resume", *shlex.split(flags))
    drain(bot)
    assert world.effects() == {"before": 1, "after": 1}


def test_a_pause_must_name_something_that_can_be_paused(app, cli):
    with pytest.raises(TaskQueuesError, match="names nothing"):
        app.jobs.pause(tags={})
    with pytest.raises(TaskQueuesError, match="every value"):
        app.jobs.pause(task=effect.name, tags={"tenant": None})
    assert "system's own" in cli("pause", "--queue", "taskqueues-system", code=1)
    assert "did you mean" in cli("pause", "--task", "tests.project.efect", code=1)


def test_a_paused_job_still_expires(app, world):
    app.jobs.pause(task=echo)
    result = world.enqueue(echo.s(), expires=5)
    world.advance(6)
    drain()
    assert world.job(result).state == "expired"


def test_a_pause_stops_what_is_in_redis_and_outlasts_restarts(app, world, cluster, cli):
    relay, worker = cluster.relay(), cluster.worker("w", "--concurrency=1")
    running = world.enqueue(effect.s("running", "gate"))
    until(lambda: world.starts("running"))
    results = world.enqueue_all(effects(3))
    world.reach(results[-1], "queued")
    app.jobs.pause(queue="celery")
    world.open("gate")
    assert running.get(60) == "running"
    cluster.retire([relay, worker])
    cluster.standard()
    throughout(1, lambda: len(world.starts()) == 1)
    assert {(world.job(each).state, world.job(each).attempts) for each in results} == {
        ("pending", 0)
    }

    remedy = cli("explain", results[0].id, "--json", code=3)["remedy"]
    cli(*shlex.split(remedy)[1:])
    world.all_ended()
    assert world.effects() == {"running": 1, **once_each(3)}
