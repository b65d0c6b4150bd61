"""A function's `across_waits` limit and its clean-up, while its work is retried or is stopping."""

import pytest

from taskqueues import Limit, current_job
from tests import project
from tests.project import effect, folder, note_start, wait_at
from tests.support import PATIENCE, throughout, until

HAS_TASKS = True


@project.app.task(bind=True, name="push", shared=False)
def push(self, version):
    note_start(self, version)
    if (folder() / f"{version} fails").exists():
        raise OSError(version)
    wait_at(version)


@project.app.task(
    name="ship", shared=False, limits=[Limit("prod", concurrency=1, across_waits=True)]
)
def ship(version):
    current_job().call("push", push.s(version))


@project.app.task(name="syncs", shared=False)
def syncs(version):
    current_job().call("push", push.s(version))


@project.app.task(bind=True, name="boots", shared=False)
def boots(self):
    current_job().defer("destroy", effect.s("destroyed"))
    note_start(self, "booting")
    current_job().step("boot", wait_at, "booted")


@pytest.fixture
def send(app, cluster):
    cluster.standard("--concurrency=3")
    return lambda name, *args, **options: app.send_task(name, args, **options)


def test_a_retried_call_waits_until_its_caller_has_its_place_again(app, world, send, cli):
    world.open("a fails")
    first = send("ship", "a")
    world.reach(first, "failed")
    (world.folder / "a fails").unlink()
    second = send("ship", "b")
    until(lambda: world.starts("b"))
    app.jobs.retry(first.id)
    [(held,)] = until(lambda: world.sql("SELECT id FROM taskqueues.live_jobs WHERE is_behind"))
    assert f"its function {first.id} has its place" in cli("explain", held)
    throughout(0.5, lambda: len(world.starts("a")) == 1)
    world.open("a")
    world.open("b")
    assert world.reach(second, "succeeded").ended_at < world.reach(first, "succeeded").ended_at


def test_a_cancelled_function_keeps_its_place_until_its_call_has_stopped(world, send, cli):
    first = send("ship", "a")
    until(world.starts)
    second = send("ship", "b")
    assert "--terminate stops it now" in cli("jobs", "cancel", first.id)
    throughout(1, lambda: not world.job(second).attempts)
    world.open("b")
    world.open("a")
    second.get(PATIENCE)


@pytest.mark.guarantee("keys-in-order")
def test_a_cancelled_function_keeps_its_key_until_its_call_has_stopped(app, world, send, cli):
    first = send("syncs", "a", key="k")
    until(world.starts)
    app.jobs.cancel(first.id)
    second = send("syncs", "b", key="k")
    until(lambda: world.count("live_jobs", "is_behind"))
    assert "It starts after the job" in cli("explain", second.id)
    throughout(1.5, lambda: not world.job(second).attempts)
    world.open("b")
    world.open("a")
    second.get(PATIENCE)


def test_a_deferred_job_waits_for_the_step_that_a_cancelled_function_is_in(app, world, send):
    result = send("boots")
    until(world.starts)
    app.jobs.cancel(result.id)
    until(lambda: world.count("live_jobs", "is_behind"))
    assert not world.effects()
    world.open("booted")
    until(world.effects)
