"""Damaged messages and rows."""

import json
from functools import partial

from tests.project import effect
from tests.support import effects, once_each, until


def test_garbled_messages_are_dropped_and_their_jobs_sent_again(world, cluster):
    def changed(message, change):
        found = json.loads(message)
        change(found)
        return json.dumps(found)

    damage = [
        lambda _: b"\xff not JSON",
        lambda _: "[]",
        lambda m: changed(m, lambda found: found.update(body="bm90IEpTT04=")),
        lambda m: changed(m, lambda found: found.update(body="WzFd")),
        lambda m: changed(m, lambda found: found.update(headers=None)),
        lambda m: changed(m, lambda found: found["headers"].pop("id")),
        lambda m: changed(m, lambda found: found["headers"].update(taskqueues="?")),
        lambda m: changed(m, lambda found: found["headers"].update(timelimit=5)),
        lambda m: changed(m, lambda found: found["properties"].pop("delivery_tag")),
    ]
    cluster.relay()
    queues = [f"q{n}" for n in range(len(damage))]
    for signature, queue, garble in zip(effects(len(damage)), queues, damage, strict=True):
        world.enqueue(signature, queue=queue)
        world.redis.lset(queue, 0, garble(until(partial(world.redis.lindex, queue, 0))))
    worker = cluster.plain_worker("w", "-Q", ",".join(queues))
    world.all_ended()
    assert world.effects() == once_each(len(damage))
    assert len(world.starts()) == len(damage)
    assert worker.alive


def test_a_garbled_row_fails_alone(world, cluster, configure):
    configure(max_lost_deliveries=2)
    routed = "queue = 'dim.x', routed = true"
    damage = [
        ("envelope = 'not JSON'", None),
        ("envelope = '[]'", None),
        ("""envelope = '{"headers": {}, "properties": 7}'""", None),
        ("body = 'not JSON'", None),
        ("body = '[1, 2]'", None),
        ("body = repeat('not JSON', 100)", None),
        ("route = '7'", routed),
        ("""route = '{"dimensions": {"pool": ["other"]}}'""", routed),
        ("""route = '{"slices": 1}'""", "queue = '', slice = -1, deadline_at = now()"),
    ]
    bad = world.enqueue_all([effect.s("bad")] * len(damage))
    for result, changes in zip(bad, damage, strict=True):
        for table, change in zip(("payloads", "live_jobs"), changes, strict=True):
            if change:
                world.sql(f"UPDATE taskqueues.{table} SET {change} WHERE id = :id", id=result.id)
    world.enqueue_all(effects(10))
    cluster.standard()
    for result in bad:
        assert "garbled" in world.reach(result, "failed").error
    world.all_ended()
    assert world.effects() == once_each(10)
