"""Waiting for results."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from celery import chord, group
from celery.exceptions import TimeoutError as ResultTimeout

from taskqueues.testing import drain
from tests import project
from tests.project import add, effect, total
from tests.support import PATIENCE, after_each_statement, until


def subscribed(world):
    return world.redis.pubsub_channels("taskqueues:results:*")


def test_get_is_woken_by_a_hint_and_polls_without_one(app, world, cluster, redis):
    cluster.standard()
    hinted, polled = effect.delay("hinted", "first"), effect.delay("polled", "second")
    until(lambda: len(world.starts()) == 2)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(hinted.get, 120, interval=1000)
        until(lambda: subscribed(world))
        world.open("first")
        assert waiting.result(PATIENCE) == "hinted"

        until(lambda: not subscribed(world))
        waiting = pool.submit(polled.get, PATIENCE)
        until(lambda: subscribed(world))
        redis.kill()
        world.open("second")
        assert waiting.result() == "polled"


def test_a_group_is_read_with_a_few_statements(app, world):
    joined = group(add.s(n, 0) for n in range(100)).delay()
    summed = chord([add.s(n, 0) for n in range(100)], total.s()).delay()
    seen = []
    with after_each_statement(seen.append):
        assert (joined.ready(), joined.completed_count()) == (False, 0)
    drain()
    with after_each_statement(seen.append):
        assert joined.get(PATIENCE) == list(range(100))
        assert joined.successful()
        assert summed.get(PATIENCE) == 4950
    assert 0 < len([each for each in seen if "taskqueues.results" in each]) <= 6


def test_the_native_ways_to_join(app, world, cluster):
    cluster.standard()
    slow, quick = group(effect.s("slow", "gate"), add.s(1, 2)).delay().results
    both = app.GroupResult("both", [slow, quick])
    with pytest.raises(ResultTimeout):
        app.GroupResult("nested", [both]).join_native(timeout=0.1)
    arriving = both.iter_native(PATIENCE)
    assert next(arriving)[0] == quick.id
    assert list(dict(app.backend.get_many([slow.id, quick.id], max_iterations=1))) == [quick.id]
    world.open("gate")
    assert next(arriving)[1]["result"] == "slow"
    assert app.GroupResult("nested", [both, quick]).join_native(PATIENCE) == [["slow", 3], 3]


def test_on_message_hears_each_state_in_order(world, cluster):
    cluster.standard()
    result, heard = project.counts_up.delay("gate", 20), []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(result.get, PATIENCE, on_message=heard.append)
        until(lambda: subscribed(world))
        world.open("gate")
        assert waiting.result() == "done"
    told = [(each["status"], each["result"]) for each in heard]
    assert told == [*(("PROGRESS", {"done": n}) for n in range(20)), ("SUCCESS", "done")]


@pytest.mark.parametrize(
    ("expires", "ours", "kept_for_days"),
    [(None, None, 1000), (timedelta(7), None, 6), (3600, None, 0), (None, 3 * 86_400, 2)],
)
def test_result_expires_is_honoured_unless_our_setting_is_given(
    app, world, expires, ours, kept_for_days
):
    app.conf.update(result_expires=expires, taskqueues_keep_succeeded_seconds=ours)
    add.delay(1, 2)
    drain()
    world.advance(kept_for_days * 86_400)
    assert world.prune() == 0
    world.advance(2 * 86_400)
    assert world.prune() == (kept_for_days < 1000)
