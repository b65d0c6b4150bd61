"""Tags, and what a key does to its twin."""

from datetime import timedelta
from uuid import UUID

import pytest
from celery import chord, group

from taskqueues import Slice, TaskQueuesError, enqueue_many
from taskqueues.testing import drain
from tests.project import echo, effect, tagged

ACME = {"tenant": "acme"}


def test_steps_retries_and_children_inherit_tags_unless_they_give_their_own(app, world):
    own = tagged.s().set(tags={"tenant": "own"})
    steps = world.enqueue(tagged.s() | chord([tagged.s(), own], echo.s()), tags=ACME)
    retried = tagged.apply_async(kwargs={"then": "retry"}, tags=ACME)
    sender = tagged.s(then="send").set(tags=ACME).delay()
    members = group(tagged.s(), tagged.s().set(tags={})).apply_async(tags=ACME)
    drain()
    assert steps.get(5)[0] == [[ACME, {"tenant": "own"}]]
    assert world.job(steps).tags == retried.get(5) == ACME
    assert [app.jobs.get(child).tags for child in sender.get(5)] == [ACME, {"own": "1"}]
    assert members.get(5) == [ACME, {}]


def test_every_way_to_send_takes_tags(app, world, cli):
    app.send_task(tagged.name, tags={"n": 1})
    with app.engine.begin() as connection:
        enqueue_many(connection, [tagged.s().set(tags={"n": n}) for n in (2, UUID(int=3))])
    cli("submit", tagged.name, "--tag", "n = 4", "--weight", 2)
    cli("cron", "start", "c", "0 0 1 1 *", tagged.name, "--tag", "n=5")
    app.crons.trigger("c")
    assert sorted(job.tags["n"] for job in drain()) == [str(UUID(int=3)), *"1245"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tags": {str(n): "v" for n in range(17)}}, "17 tags; a job may have 16"),
        ({"tags": {"k": "v" * 129}}, "tag 'k' is"),
        ({"tags": {"k": "a\nb"}}, "tag 'k' is"),
        ({"tags": {"k": True}}, "tag 'k' is"),
        ({"tags": {"a b": "v"}}, "a tag's key is 'a b'"),
        ({"tags": ["a"]}, "give a mapping"),
        ({"weight": 0}, "weight is 0"),
        ({"weight": float("nan")}, "weight is nan"),
        ({"on_key": "replace"}, "without a key"),
        ({"on_key": "later", "key": "k"}, "on_key is 'later'"),
    ],
)
def test_bad_options_are_refused_by_name(app, world, options, complaint):
    with pytest.raises(TaskQueuesError, match=complaint):
        world.enqueue(echo.s(), **options)
    assert not world.count("jobs")


@pytest.mark.parametrize(
    ("on_key", "ran"), [(None, []), ("keep", []), ("sooner", ["old"]), ("replace", ["new"])]
)
def test_a_keyed_call_for_now_meets_a_twin_for_tomorrow(app, world, on_key, ran):
    twin = world.enqueue(effect.s("old"), key="k", countdown=timedelta(days=1))
    assert world.enqueue(effect.s("new"), key="k", on_key=on_key).id == twin.id
    drain()
    assert list(world.effects()) == ran


def test_sooner_keeps_the_later_expiry(app, world):
    twin = world.enqueue(echo.s(), key="k", countdown=50, expires=60)
    world.enqueue(echo.s(), key="k", on_key="sooner", countdown=70, expires=100)
    world.advance(65)
    assert [job.id for job in drain()] == [twin.id]


def test_replace_debounces_and_takes_the_new_route(app, world):
    for number in range(3):
        options = {"key": "k", "on_key": "replace", "dimensions": {"os": str(number)}}
        world.enqueue(effect.s(str(number)), countdown=10, **options)
        world.advance(6)
        assert drain({"os": list("012")}) == []
    world.advance(6)
    assert drain({"os": "0"}) == []
    drain({"os": "2"})
    assert world.effects() == {"2": 1}


def test_replace_outdates_a_message_that_is_in_redis(app, world, cluster):
    cluster.relay()
    world.reach(world.enqueue(effect.s("old"), key="k"), "queued")
    result = world.enqueue(effect.s("new"), key="k", on_key="replace")
    cluster.plain_worker()
    assert result.get(60) == "new"
    assert [start["label"] for start in world.starts()] == ["new"]


def test_sooner_gives_the_later_expiry_to_a_job_in_a_slice(app, world):
    options = {"key": "k", "slices": [Slice({"os": "a"}, 300, wait_for_capacity=True)]}
    twin = world.enqueue(echo.s(), expires=60, **options)
    drain()
    world.enqueue(echo.s(), on_key="sooner", expires=600, **options)
    for seconds, state in ((200, "pending"), (200, "expired")):
        world.advance(seconds)
        drain()
        assert world.job(twin).state == state


def test_a_job_that_is_sent_after_the_commit_inherits_tags_too(app):
    @app.task(bind=True, shared=False)
    def announces(self):
        self.after_commit(echo.delay)

    announces.apply_async(tags={"tenant": "a"})
    assert [job.tags for job in drain()] == [{"tenant": "a"}] * 2
