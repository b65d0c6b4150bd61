"""Deleting what has ended."""

from tests.project import add, boom
from tests.support import until


def test_beat_runs_tidy_and_prune_and_two_beats_do_no_harm(app, world, cluster, configure):
    configure(tidy_seconds=0.3, prune_seconds=0.3)
    app.matcher.assert_task({"os": "old"}, expiration=60)
    cluster.beat("beat1")
    cluster.beat("beat2")
    until(lambda: all(beat.output().count("Sending due") > 3 for beat in cluster.roles))
    assert world.count("jobs", "task = 'tidy-task-dimension-sets'") == 1
    cluster.standard()
    good, bad = add.delay(1, 2), boom.delay("x")
    world.all_ended()
    world.advance(2 * 86_400)
    until(lambda: not world.count("queues") and not world.count("jobs", "id = :id", id=good.id))
    assert world.job(bad).state == "failed"
    world.advance(13 * 86_400)
    until(lambda: not world.count("jobs", "id = :id", id=bad.id))
