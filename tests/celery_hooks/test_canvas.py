import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError
from celery.result import GroupResult

from tests import project
from tests.project import add, boom, effect, quiet, total, where
from tests.support import PATIENCE, until


def test_chains_groups_and_chords(app, world, cluster):
    cluster.standard()
    pair = [add.s(1, 2), add.s(3, 4)]
    cases = [
        (chain(add.s(1, 2), add.s(3), add.s(4)), 10),
        (group(add.s(n, n) for n in range(3)), [0, 2, 4]),
        (chord(pair, total.s()), 10),
        (add.s(1, 1) | group(add.s(1), add.s(2)) | total.s() | add.s(1), 8),
        (chord([add.s(1, 1) | add.s(1), chord(pair, total.s())], total.s()), 13),
        (chord([quiet.s(1), quiet.s(2)], total.s()), 3),
        (chord([], total.s()), 0),
        (add.chunks([(1, 1), (2, 2), (3, 3)], 2), [[2, 4], [6]]),
        (project.replaced.s("task") | add.s(1), 4),
        (project.replaced.s("chain"), 7),
    ]
    results = [world.enqueue(signature) for signature, _ in cases]
    assert [result.get(PATIENCE) for result in results] == [expected for _, expected in cases]
    assert world.effects() == {"task": 1, "chain": 1}
    assert chord(pair)(total.s()).get(PATIENCE) == 10

    results[1].save()
    assert GroupResult.restore(results[1].id).get(PATIENCE) == [0, 2, 4]
    add.apply_async((1, 2), link=effect.si("linked"))
    until(lambda: world.effects()["linked"] == 1)


@pytest.mark.old_celery
def test_a_chord_fails_when_a_member_fails_or_is_cancelled(app, world, cluster):
    cluster.standard()
    failing = chord([add.s(1, 2), boom.s("x") | add.s(1)], effect.si("body")).delay()
    waiting = chord([add.s(1, 2), add.s(1, 2).set(queue="unserved")], effect.si("body")).delay()
    app.jobs.cancel(waiting.parent.results[1].id)
    nested = chord(
        [boom.si("x") | group(add.si(1, 2), add.si(3, 4)), add.s(1, 2)], effect.si("body")
    )
    for result in (failing, waiting, nested.delay()):
        with pytest.raises(ChordError):
            app.AsyncResult(result.id).get(PATIENCE)
    assert world.starts("body") == []


def test_a_canvass_dimensions_are_the_default_for_its_steps(world, cluster):
    cluster.standard()
    for name, pair in {"a": "os=a", "b": "os=b", "gpu": "gpu=nvidia"}.items():
        cluster.bot(name, pair)

    def steps(name):
        return chain(
            effect.si(f"{name} 1").set(dimensions={"os": "b"}),
            effect.si(f"{name} 2"),
            project.render.si(f"{name} 3"),
            group(effect.si(f"{name} 4"), effect.si(f"{name} 5").set(queue="celery")),
            where.si(),
        )

    results = [
        world.enqueue(steps("enqueue"), dimensions={"os": "a"}),
        steps("apply").apply_async(dimensions={"os": "a"}),
        steps("set").set(dimensions={"os": "a"}).delay(),
    ]
    assert [result.get(PATIENCE) for result in results] == ["a"] * 3
    ran_on = dict(world.sql("SELECT label, worker FROM effects"))
    for name in ("enqueue", "apply", "set"):
        assert [ran_on[f"{name} {n}"] for n in (1, 2, 4, 5)] == ["b", "a", "a", "w"]
    assert {row[0] for row in world.sql(RENDERED_ON)} == {"gpu@local"}


RENDERED_ON = "SELECT worker FROM all_jobs WHERE task LIKE '%render'"


def test_a_chord_survives_a_wipe_and_pruning(world, cluster):
    cluster.standard()
    result = chord([add.s(1, 2), effect.s("slow", "gate")], project.echo.s()).delay()
    done = result.parent.results[0]
    world.reach(done, "succeeded")
    world.redis.flushall()
    world.sql("UPDATE taskqueues.ended_jobs SET ended_at = ended_at - interval '30 days'")
    assert world.prune() == 0
    world.open("gate")
    assert result.get(PATIENCE) == [[[3, "slow"]], {}]
    assert world.prune() == 0
    world.advance(30 * 86_400)
    world.prune()
    assert not world.count("jobs", "task LIKE 'tests.%'")
