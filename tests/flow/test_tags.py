"""Tags, and what a key does to its twin."""

from datetime import timedelta
from uuid import UUID

import pytest
from celery import chain, chord, group

from taskqueues import Slice, TaskQueuesError, current_job, enqueue_many
from taskqueues.servers.remote_calls import call_of
from taskqueues.testing import drain
from tests.project import echo, effect, tagged

ACME = {"tenant": "acme"}


def test_steps_retries_and_children_inherit_tags(app, world):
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


def sent_by_a_job(app, send, after_commit=False, **options):
    """Run `send` in a job that has these options, and return what it returns."""
    sent = []

    @app.task(shared=False, name=f"sender {id(sent)}")
    def sender():
        if after_commit:  # Celery has no current task then, so `enqueue_many` copies jobs
            return sender.after_commit(lambda: sent.append(send()))
        return sent.append(send())

    result = sender.apply_async(**options)
    drain()
    result.get(5)
    return sent[0]


@pytest.mark.parametrize(
    ("own", "expected", "weight"),
    [
        ({"doc": 7}, {"tenant": "acme", "site": "eu", "doc": "7"}, 3),
        ({"tenant": "zeta"}, {"tenant": "zeta", "site": "eu"}, None),
        ({"tenant": None}, {"site": "eu"}, None),
        ({}, {}, None),
    ],
)
def test_own_tags_merge_over_the_senders(app, world, own, expected, weight):
    def send():
        return [
            tagged.apply_async(tags=own),
            (tagged.s() | tagged.s()).apply_async(tags=own),
            chord([tagged.s().set(tags={"member": 1})], tagged.s().set(tags=own)).delay(),
        ]

    for result in sent_by_a_job(app, send, tags=ACME | {"site": "eu"}, weight=3):
        assert result.get(5) == expected
    alone = "SELECT weight FROM taskqueues.payloads WHERE task = :task ORDER BY created_at, id"
    assert world.value(f"{alone} LIMIT 1", task=tagged.name) == weight


def test_a_called_job_and_a_retry_add_their_own_tags(app):
    @app.task(bind=True, shared=False)
    def calls(self):
        if not self.request.retries:
            raise self.retry(countdown=0, tags={"again": 1})
        return current_job().call("call", tagged.s().set(tags={"doc": 7}))

    result = calls.apply_async(tags=ACME)
    drain()
    assert result.get(5) == ACME | {"again": "1", "doc": "7"}


def test_a_steps_tags_merge_over_those_of_the_canvases_around_it(app):
    inner = group(tagged.s().set(tags={"doc": 7}), tagged.s(), tags={"part": 1})
    outer = chain(echo.s(), inner).set(tags={"tenant": "old", "stale": 1})
    result = outer.apply_async(tags=ACME)
    drain()
    assert result.get(5) == [ACME | {"part": "1", "doc": "7"}, ACME | {"part": "1"}]


@pytest.mark.usefixtures("own_backend")
def test_a_chords_body_gets_no_tags_of_a_member_with_another_result_backend(app):
    result = chord([tagged.s().set(tags={"member": 1})], tagged.s()).apply_async(tags=ACME)
    drain()
    assert app.jobs.get(result.id).tags == ACME


def test_a_remote_call_has_a_steps_tags_merged_over_its_canvass(app):
    call = call_of(app, group([tagged.s().set(tags={"doc": 7})], tags=ACME))
    assert call["group"][0]["tags"] == ACME | {"doc": 7}


def test_copies_of_a_job_keep_the_inherited_tags(app):
    each = [{"n": 1}, {"n": 2}, {"m": 3}, {"tenant": None}, {"tenant": "z"}, {}]
    signatures = [tagged.s().set(tags=tags) for tags in each]

    def send():
        with app.engine.begin() as connection:
            return enqueue_many(connection, signatures)

    results = sent_by_a_job(app, send, after_commit=True, tags=ACME)
    assert [each.get(5) for each in results] == [
        *(ACME | own for own in ({"n": "1"}, {"n": "2"}, {"m": "3"})),
        *({}, {"tenant": "z"}, {}),
    ]


def test_a_copy_for_another_tenant_does_not_get_the_inherited_weight(app, world):
    def send():
        with app.engine.begin() as connection:
            tenants = [ACME, {"tenant": "zeta"}]
            return enqueue_many(connection, [tagged.s().set(tags=each) for each in tenants])

    results = sent_by_a_job(app, send, after_commit=True, tags=ACME, weight=100)
    weight_of = "SELECT weight FROM taskqueues.payloads WHERE id = :id"
    assert [world.value(weight_of, id=each.id) for each in results] == [100, None]


def test_a_step_with_tags_gets_its_senders_and_not_the_previous_steps(app):
    first, body = tagged.si().set(tags={"customer": 7}), tagged.si().set(tags={"report": "all"})
    for flow in (first | body, chain(echo.s(), group([first]), body)):
        assert sent_by_a_job(app, flow.delay, tags=ACME).get(5) == ACME | {"report": "all"}


def test_inherited_tags_count_toward_the_most_that_a_job_may_have(app):
    def send():
        with pytest.raises(TaskQueuesError, match="17 tags, with the inherited ones"):
            tagged.apply_async(tags={"more": 1})
        return tagged.apply_async(tags=dict.fromkeys(full) | {"more": 1})

    full = {str(n): "v" for n in range(16)}
    assert sent_by_a_job(app, send, tags=full).get(5) == {"more": "1"}


def test_a_cron_run_does_not_inherit_from_the_job_that_triggers_it(app):
    app.crons.start("c", "0 0 1 1 *", tagged.s(), tags={"n": 1})
    assert sent_by_a_job(app, lambda: app.crons.trigger("c"), tags=ACME).get(5) == {"n": "1"}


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
