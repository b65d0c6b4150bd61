"""Jobs that move from slice to slice."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import shared_task

from taskqueues import Slice, TaskQueuesError
from taskqueues.matching.identity import Needs
from taskqueues.matching.routes import route_by_slices
from taskqueues.relay.expiry import decide
from taskqueues.store.dispatch.expiry import Overdue
from taskqueues.testing import drain
from tests.project import where
from tests.support import PATIENCE, until

HAS_TASKS = True


@shared_task(bind=True, autoretry_for=[OSError], max_retries=1, default_retry_delay=0)
def fails_on_broken(self):
    if "broken" in self.request.hostname:
        raise OSError("no space left")
    return self.request.hostname


def test_slices(app, world, cluster):
    warm, cold, nobody = {"cache": "warm"}, {"os": "a"}, {"os": "none"}
    cluster.standard()
    cluster.bot("cold", "os=a").wait_ready()

    def offer(*slices, **options):
        return world.enqueue(where.s(), slices=slices, **options)

    assert offer(Slice(warm, 3600), Slice(cold, 3600)).get(PATIENCE) == "cold"
    refused = offer(Slice(warm, 60), Slice(nobody, 60))
    assert world.reach(refused, "no_resource").attempts == 0
    with pytest.raises(TaskQueuesError, match="no live bot"):
        refused.get()

    app.matcher.assert_bot({"id": "busy", **warm})
    falls_back = offer(Slice(warm, 100), Slice(cold, 100))
    runs_out = offer(Slice(nobody, 100, wait_for_capacity=True))
    later = offer(Slice(cold, 100), countdown=150)
    chained = world.enqueue(where.s() | where.s(), slices=[Slice(cold, timedelta(hours=1))])
    assert chained.get(PATIENCE) == "cold"
    assert world.reach(falls_back, "queued").queue == Needs.of(warm).name
    assert world.job(runs_out).state == "pending"
    world.advance(160)
    assert falls_back.get(PATIENCE) == later.get(PATIENCE) == "cold"
    world.reach(runs_out, "expired")

    until(lambda: not world.redis.llen(Needs.of(warm).name))  # the first slice's message is dead
    assert world.job(falls_back).attempts == 1


@pytest.mark.parametrize(
    ("current", "elapsed", "served", "expected"),
    [
        (-1, 0, "abc", (0, 10)),
        (-1, 0, "bc", (1, 30)),
        (-1, 0, "", "no_resource"),
        (0, 10, "ac", (2, 70)),
        (0, 10, "a", "expired"),
        (0, 35, "abc", (2, 70)),
        (-1, 70, "abc", "expired"),
        (2, 70, "abc", "expired"),
    ],
)
def test_deadlines_add_up_from_the_due_time(current, elapsed, served, expected):
    slices = [Slice({"os": os}, wait) for os, wait in zip("abc", (10, 20, 40), strict=True)]
    due = datetime(2030, 1, 1, tzinfo=UTC)
    now, plan = due + timedelta(seconds=elapsed), route_by_slices(slices).plan
    verdict = decide(
        Overdue("id", 1, current, due, now, False, plan),
        lambda needs: needs.dimensions["os"][0] in served,
    )
    if isinstance(expected, str):
        assert verdict.outcome == expected
    else:
        assert (verdict.slice, (verdict.deadline - due).seconds) == expected


def test_slices_keep_the_dimensions_of_their_task_unless_they_name_them(app, world):
    own = {"pool": "farm", "os": "Mac", "vram": {">=": 8}}

    @app.task(name="build", dimensions=own, shared=False)
    def build(*_):
        pass

    slices = [Slice({"cache": "warm", "vram": {"<": 4}}, 60), Slice({"os": None, "pool": "b"}, 60)]
    world.enqueue(build.s(), slices=slices)
    # A worker that lacks the task sends these two.
    world.enqueue(where.s() | build.s().set(slices=slices))
    app.crons.start("nightly", "triggered", build.s(), slices=slices)
    del app.tasks["build"]
    drain()
    app.crons.trigger("nightly")
    routes = world.sql("SELECT route FROM taskqueues.payloads WHERE task = 'build'")
    expected = [
        {"cache": ["warm"], "os": ["Mac"], "pool": ["farm"], "vram<": ["4"]},
        {"pool": ["b"], "vram>=": ["8"]},
    ]
    assert [[x["dimensions"] for x in route["slices"]] for (route,) in routes] == [expected] * 3


def test_a_retry_passes_over_a_slice_that_only_the_failed_bot_serves(world, cluster):
    cluster.relay()
    for name, has in (("broken", "cache=warm"), ("sound", "cache=cold")):
        cluster.bot(name, "os=a", has)
    cluster.wait_ready()
    slices = [Slice({"cache": "warm"}, 60, wait_for_capacity=True), Slice({"os": "a"}, 60)]
    assert "sound" in world.enqueue(fails_on_broken.s(), slices=slices).get(PATIENCE)
