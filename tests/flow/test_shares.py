"""Fair shares."""

from collections import Counter

import pytest

from taskqueues import Limit, enqueue_many
from taskqueues.testing import drain
from tests.project import echo, effect, sleeps
from tests.support import declare, until


@pytest.fixture(autouse=True)
def fair(configure, clean_environment):
    configure(fair_by="tenant")


def send(world, task, tenant, jobs, **options):
    with world.app.engine.begin() as connection:
        enqueue_many(connection, [task] * jobs, tags={"tenant": tenant}, **options)


def tenants(jobs):
    return "".join(job.tags.get("tenant", "-") for job in jobs)


@pytest.mark.guarantee("fair-shares")
def test_tenants_take_turns_by_weight_within_a_priority(app, world):
    send(world, echo.s(), "a", 20, priority=1)
    send(world, echo.s(), "b", 30, priority=1, weight=3)
    send(world, echo.s(), None, 10, priority=1)
    send(world, echo.s(), "u", 2, priority=0)
    order = tenants(drain())
    assert order[:2] == "uu"
    assert Counter(order[2:42]) == pytest.approx({"a": 8, "b": 24, "-": 8}, abs=1)
    assert order.endswith("a" * 9)


def test_an_idle_tenant_saves_up_no_credit(app, world):
    @app.task(shared=False)
    def brings_b():
        send(world, echo.s(), "b", 10)

    send(world, echo.s(), "b", 1)
    send(world, echo.s(), "a", 20)
    send(world, brings_b.s(), "a", 1)
    send(world, echo.s(), "a", 10)
    assert "bbb" not in tenants(drain())


def test_tenants_take_turns_at_a_limit_that_they_share(app, world):
    task = declare(app, "t", Limit("v", rate="1/h", burst=6))
    send(world, task.s(), "a", 20)
    send(world, task.s(), "b", 20)
    assert Counter(tenants(drain())) == {"a": 3, "b": 3}


def test_a_newcomer_does_not_wait_for_a_backlog(app, world, cluster):
    send(world, sleeps.s(0.1), "big", 2000)
    cluster.standard()
    until(lambda: world.count("ended_jobs") > 20)
    result = world.enqueue(effect.s("small"), tags={"tenant": "small"})
    job = world.reach(result, "succeeded")
    between = "started_at BETWEEN :sent AND :started"
    assert world.count("ended_jobs", between, sent=job.created_at, started=job.started_at) <= 40
