"""Idempotency keys, debounces, `run_now`, and the recipes of docs/keys.md."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from celery import chord, group, shared_task
from sqlalchemy import text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from taskqueues import (
    JobNotFound,
    Slice,
    TaskQueuesError,
    current_job,
    enqueue,
    enqueue_async,
    enqueue_many,
    enqueue_many_async,
)
from taskqueues.store.dispatch import lanes
from taskqueues.store.dispatch.lanes import Room
from taskqueues.testing import drain
from tests.producer.test_drivers import transaction
from tests.project import (
    add,
    echo,
    effect,
    folder,
    plain,
    raises,
    requeues,
    retries_once,
    write_effect,
)
from tests.support import PATIENCE, in_parallel, throughout, until

HAS_TASKS = True
ONCE = {"idempotency_key": "event"}
DEBOUNCE = {"key": "k", "on_key": "replace", "countdown": 20, "max_delay": 60}


@shared_task(bind=True)
def goes_on(self, how):
    match how:
        case "child":
            return enqueue(self.session, goes_on.s("stop")).id
        case "replace":
            return self.replace(add.s(1, 2))
        case "chain":
            return self.replace(add.s(1, 2) | add.s(3))
        case "group":
            return self.replace(group(add.s(1, 2)))
        case "chunks":
            return self.replace(add.chunks([(1, 2)], 1))
        case "keyed replacement":
            return self.replace(add.s(1, 2).set(**ONCE))
        case "keyed member":
            self.add_to_chord(add.s(1, 2).set(**ONCE))
    return None


@shared_task(bind=True)
def push_given(self, value):
    if value == "old" and not self.request.retries:
        raise self.retry(countdown=3600)
    write_effect(self, value)


@shared_task(bind=True)
def push_or_fail(self, value):
    if (folder() / f"fail {value}").exists():
        raise OSError(value)
    write_effect(self, value)


def test_a_repeat_returns_the_job_in_every_state_until_it_is_pruned(app, world):
    first = world.enqueue(effect.s("first"), **ONCE)
    assert effect.apply_async(["waiting"], **ONCE).id == first.id
    drain()
    assert app.send_task(effect.name, ["ended"], **ONCE).get(5) == "first"
    assert effect.s("same id").set(task_id=first.id, **ONCE).delay().get(5) == "first"
    failed = world.enqueue(raises.s("another task"), **ONCE)
    drain(propagate=False)
    assert world.enqueue(raises.s("again"), **ONCE).id == failed.id != first.id
    assert (world.count("live_jobs"), world.count("payloads")) == (0, 2)

    world.advance(86_401)
    world.prune()
    assert world.enqueue(raises.s("again"), **ONCE).id == failed.id
    app.jobs.retry(failed.id)
    app.jobs.cancel(failed.id)
    assert world.enqueue(raises.s("again"), **ONCE).id == failed.id
    world.enqueue(effect.s("later"), **ONCE)
    drain()
    assert world.effects() == {"first": 1, "later": 1}


def test_racing_producers_add_one_job(world):
    signature = echo.s()
    racing = in_parallel(*[lambda: world.enqueue(signature, **ONCE)] * 8)
    assert len({result.id for result in racing}) == world.count("jobs") == 1


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_repeat_waits_for_an_uncommitted_first(app, world, ending):
    with ThreadPoolExecutor(1) as pool, Session(app.engine) as session:
        first = enqueue(session, effect.s("commit"), **ONCE)
        with pytest.raises(TaskQueuesError, match="would wait for itself"):
            effect.apply_async(["own thread"], **ONCE)
        second = pool.submit(world.enqueue, effect.s("rollback"), **ONCE)
        until(world.blocked_backends)
        getattr(session, ending)()
        assert (second.result().id == first.id) == (ending == "commit")
    drain()
    assert world.effects() == {ending: 1}


def test_a_repeat_that_its_snapshot_cannot_see_is_a_serialisation_failure(app, world):
    with app.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        connection.execute(text("SELECT 1"))
        world.enqueue(echo.s(), **ONCE)
        with pytest.raises(OperationalError, match="could not serialize"):
            enqueue(connection, echo.s(), **ONCE)


def test_every_way_to_send_takes_an_idempotency_key(app, world, cli, database_url, scratch):
    def keyed(*keys):
        return [effect.s(f"{key} {n}").set(idempotency_key=key) for n, key in enumerate(keys)]

    async def send():
        async with transaction("asyncpg", database_url) as session:
            one = await enqueue_async(session, effect.s("async"), idempotency_key="a")
            return [one, *await enqueue_many_async(session, keyed("b"))]

    with app.engine.begin() as connection:
        a, b, again, free = enqueue_many(connection, [*keyed(*"aba"), effect.s("free")])
        with pytest.raises(TaskQueuesError, match="each needs its own"):
            enqueue_many(connection, [echo.s()], **ONCE)
    assert again.id == a.id != free.id
    assert [result.id for result in asyncio.run(send())] == [a.id, b.id]
    assert cli("submit", effect.name, "--args", '["x"]', "--idempotency-key=a").strip() == a.id
    (file := scratch / "jobs").write_text(json.dumps({"args": ["x"], "idempotency_key": "b"}))
    assert cli("submit", effect.name, "--file", file, "--json") == {"ids": [b.id]}
    assert "its own" in cli("submit", effect.name, "--file", file, "--idempotency-key=a", code=1)
    drain()
    assert world.effects() == {"a 0": 1, "b 1": 1, "free": 1}


def test_an_idempotency_key_stays_with_its_own_job(app, world):
    calls = [retries_once.s(1), goes_on.s("child"), goes_on.s("replace")]
    calls = [call.set(idempotency_key=str(n)) for n, call in enumerate(calls)]
    results = world.enqueue_all(calls, link=echo.si())
    drain()
    assert [result.id for result in world.enqueue_all(calls)] == [each.id for each in results]
    assert app.jobs.get(results[1].get(5)).id != results[1].id
    assert world.count("payloads", "idempotency_digest IS NOT NULL") == 3
    assert world.count("ended_jobs") == world.count("payloads") == 7


@pytest.mark.parametrize("option", ["key", "idempotency_key"])
@pytest.mark.parametrize("key", [7, UUID(int=7)])
def test_an_integer_or_a_uuid_is_the_same_key_as_its_text(world, option, key):
    first = world.enqueue(echo.s(), **{option: key})
    assert world.enqueue(echo.s(), **{option: str(key)}).id == first.id


def test_keys_are_refused_where_they_cannot_be_kept(app, world):
    keyed = echo.s().set(**ONCE)
    for complaint, signature, options in [
        ("both key= and idempotency_key=", keyed, {"key": "k"}),
        ("never changes a job", keyed, {"on_key": "replace"}),
        ("idempotency_key is True", echo.s(), {"idempotency_key": True}),
        ("idempotency_key is ''", echo.s(), {"idempotency_key": ""}),
        ("idempotency_key= merges single", echo.s() | echo.s(), ONCE),
        ("idempotency_key= merges single", echo.s() | keyed, {}),
        ("idempotency_key= merges single", group(keyed, echo.s()), {}),
        ("idempotency_key= merges single", chord([echo.s()], keyed), {}),
        ("idempotency_key= merges single", add.chunks([(1, 2)], 1).set(**ONCE), {}),
        ("cannot take idempotency_key=", plain.s("x"), ONCE),
        ("bounds a debounce", echo.s(), {"key": "k", "max_delay": 5}),
        ("bounds a debounce", echo.s() | echo.s().set(max_delay=5), {}),
        ("max_delay is -1", echo.s(), {**DEBOUNCE, "max_delay": -1}),
    ]:
        with pytest.raises(TaskQueuesError, match=complaint):
            world.enqueue(signature, **options)
    with pytest.raises(TaskQueuesError, match="sets idempotency_key"):
        app.crons.start("c", "@daily", keyed)
    assert not world.count("jobs")

    goes_on.delay("keyed replacement")
    chord([goes_on.s("keyed member")], echo.s()).delay()
    replaced, member = drain(propagate=False)
    assert "cannot take an idempotency_key=" in replaced.error
    assert "idempotency_key= merges single" in member.error


def test_a_refused_call_leaves_its_idempotency_key_free(app, world):
    taken = world.enqueue(echo.s())
    with app.engine.begin() as connection:
        with pytest.raises(TaskQueuesError, match="has not ended"):
            enqueue_many(connection, [effect.s("no").set(**ONCE), echo.s().set(task_id=taken.id)])
        enqueue(connection, effect.s("yes"), **ONCE)
    drain()
    assert world.effects() == {"yes": 1}


def test_a_debounce_is_due_by_its_max_delay(app, world, cli):
    start = datetime(2040, 1, 1, tzinfo=UTC)
    dues = []
    for seconds in (0, 15, 30, 45, 59, 70):
        world.stop_clock_at(start + timedelta(seconds=seconds))
        result = world.enqueue(effect.s(str(seconds)), **DEBOUNCE)
        dues.append((world.job(result).due_at - start).total_seconds())
    assert dues == [20, 35, 50, 60, 60, 60]
    unbounded = world.enqueue(effect.s("last"), **{**DEBOUNCE, "max_delay": None})
    assert world.job(unbounded).due_at == start + timedelta(seconds=90)
    world.enqueue(effect.s("70"), **DEBOUNCE)
    drain()
    assert world.effects() == {"70": 1}

    flags = ["--key=k", "--on-key=replace", "--countdown=1h", "--max-delay=1m"]
    job = app.jobs.get(cli("submit", echo.name, *flags).strip())
    assert job.due_at - job.created_at == timedelta(minutes=1)


def test_a_published_job_is_replaced_only_until_its_max_delay(world):
    def publish_then_replace(seconds, label):
        world.advance(seconds)
        assert lanes.take(world.db, [Room("celery", 0, 1)])
        return world.enqueue(effect.s(label), **DEBOUNCE)

    first = world.enqueue(effect.s("first"), **DEBOUNCE)
    assert publish_then_replace(30, "early").id == first.id
    late = publish_then_replace(31, "late")
    assert world.enqueue(effect.s("later"), **DEBOUNCE).id == late.id != first.id
    assert (world.job(first).state, world.job(late).state) == ("queued", "pending")


def test_run_now_ends_every_kind_of_delay(app, world, cli):
    slices = [Slice({"os": "a"}, 60, wait_for_capacity=True)]
    delayed = [
        push_given.delay("old"),
        world.enqueue(echo.s(), countdown=3600),
        world.enqueue(echo.s(), eta=datetime(2100, 1, 1, tzinfo=UTC), slices=slices),
        requeues.delay(2),
    ]
    world.stop_clock_at(datetime.now(UTC) + timedelta(seconds=1))
    drain({"os": "a"})
    assert [app.jobs.run_now(result.id) for result in delayed] == [True] * 4
    assert [app.jobs.run_now(result.id) for result in delayed] == [False] * 4
    assert [job.state for job in drain({"os": "a"})] == ["succeeded"] * 4
    assert not app.jobs.run_now(delayed[0].id)
    with pytest.raises(JobNotFound):
        app.jobs.run_now("nothing")

    app.jobs.pause(task=echo)
    paused = world.enqueue(echo.s(), countdown=3600)
    assert "is due now" in cli("jobs", "run-now", paused.id)
    assert "was already due" in cli("jobs", "run-now", paused.id)
    assert "already ended as succeeded" in cli("jobs", "run-now", delayed[0].id, code=1)
    assert drain() == []


def labels(world):
    return [row.label for row in world.sql("SELECT label FROM effects")]


@pytest.mark.guarantee("keys-in-order")
@pytest.mark.parametrize("on_key", ["keep", "replace"])
def test_a_later_job_waits_for_the_retry_of_an_earlier_one_with_its_key(app, world, cli, on_key):
    old = world.enqueue(push_given.s("old"), key="k")
    drain()
    new = world.enqueue(push_given.s("new"), key="k", on_key=on_key)
    world.enqueue(push_given.s("other"), key="other")
    for _ in range(3):
        drain()
        world.advance(40)
    drain()
    assert (labels(world), world.job(new).attempts) == (["other"], 0)
    assert f"It starts after the job {old.id}" in cli("explain", new.id, code=3)
    assert world.enqueue(push_given.s("new"), key="k").id == new.id
    app.jobs.run_now(old.id)
    drain()
    assert labels(world) == ["other", "old", "new"]


def test_a_job_does_not_sleep_behind_one_that_is_being_cancelled(app, world):
    old = world.enqueue(push_given.s("old"), key="k")
    drain()
    new = world.enqueue(push_given.s("new"), key="k")
    with app.engine.begin() as cancelling:
        cancelling.execute(text(f"DELETE FROM taskqueues.live_jobs WHERE id = '{old.id}'"))
        world.sql(f"SELECT taskqueues.not_behind(ARRAY['{new.id}'])")
    world.advance(3)
    drain()
    assert labels(world) == ["new"]


def test_the_call_of_a_superseded_function_is_not_retried_either(app, world):
    @app.task(shared=False)
    def syncs(value):
        current_job().call("push", push_or_fail.s(value))

    world.open("fail old")
    for value in ("old", "new"):
        world.enqueue(syncs.s(value), key="k")
        drain(propagate=False)
    (world.folder / "fail old").unlink()
    [called] = app.jobs.list(state="failed", task=push_or_fail.name)
    with pytest.raises(TaskQueuesError, match="could overwrite"):
        app.jobs.retry(called.id)
    assert (app.jobs.retry_many(state="failed"), drain(), labels(world)) == (0, [], ["new"])


def test_slices_do_not_run_out_while_a_job_waits_behind_its_key(app, world):
    old = world.enqueue(push_given.s("old"), key="k")
    drain()
    world.enqueue(push_given.s("new"), key="k", slices=[Slice({"os": "a"}, 30)])
    for _ in range(4):
        drain({"os": "a"})
        world.advance(40)
    app.jobs.run_now(old.id)
    drain({"os": "a"})
    assert labels(world) == ["old", "new"]


@pytest.mark.guarantee("keys-in-order")
def test_a_later_job_waits_until_a_cancelled_one_has_stopped(app, world, cluster):
    cluster.standard()
    old = world.enqueue(effect.s("old", "gate"), key="k")
    until(world.starts)
    app.jobs.cancel(old.id)
    new = world.enqueue(effect.s("new"), key="k")
    until(lambda: world.count("live_jobs", "is_behind"))
    throughout(1.5, lambda: not world.starts("new"))
    world.open("gate")
    assert new.get(PATIENCE) == "new"


def test_the_end_of_an_earlier_job_does_not_cut_a_debounce_short(app, world):
    old = world.enqueue(push_given.s("old"), key="k")
    drain()
    world.enqueue(push_given.s("new"), key="k")
    drain()
    world.enqueue(push_given.s("newer"), **DEBOUNCE)
    app.jobs.cancel(old.id)
    assert drain() == []
    world.advance(21)
    drain()
    assert labels(world) == ["newer"]


@pytest.mark.guarantee("keys-in-order")
def test_an_operators_retry_cannot_overwrite_a_later_job_with_the_key(app, world, cli):
    world.open("fail old")
    stale, alone, in_time = (world.enqueue(push_or_fail.s("old"), key=key) for key in "abc")
    drain(propagate=False)
    later = world.enqueue(push_or_fail.s("new a"), key="a")
    drain()
    (world.folder / "fail old").unlink()
    with pytest.raises(TaskQueuesError, match="could overwrite the work of a later job"):
        app.jobs.retry(stale.id)
    assert f"The later job {later.id} has its key" in cli("explain", stale.id)
    world.enqueue(push_or_fail.s("new c"), key="c")
    assert app.jobs.retry_many(state="failed") == 2
    drain()
    assert labels(world) == ["new a", "old", "old", "new c"]
    assert [world.job(x).state for x in (stale, alone, in_time)] == ["failed", *["succeeded"] * 2]


@pytest.mark.guarantee("keys-in-order")
def test_the_recipes_on_a_real_worker(app, world, cluster):
    cluster.standard()
    old = world.enqueue(effect.s("old", "gate"), key=7)
    until(world.starts)
    new = world.enqueue(effect.s("new"), key=7)
    until(lambda: world.count("live_jobs", "is_behind"))
    throughout(0.5, lambda: len(world.starts()) == 1)

    # With both processes busy, a published job waits in Redis while it is replaced.
    running = world.enqueue(effect.s("busy", "gate"), **ONCE)
    world.reach(running, "running")
    assert world.enqueue(effect.s("repeat"), **ONCE).id == running.id
    debounce = {**DEBOUNCE, "countdown": 0.1, "max_delay": 0.3}
    first = world.enqueue(echo.s(), **debounce)
    until(lambda: world.enqueue(echo.s(), **debounce).id != first.id)

    world.open("gate")
    for result in (old, new, first):
        result.get(PATIENCE)
    assert [label for label in labels(world) if label in ("old", "new")] == ["old", "new"]


@pytest.mark.parametrize("canvas", ["chain", "group", "chunks"])
def test_a_keyed_job_cannot_replace_itself_with_a_canvas(app, world, canvas):
    allowed = [
        world.enqueue(goes_on.s("replace"), key="single"),
        world.enqueue(goes_on.s("chain"), **ONCE),
    ]
    drain()
    assert [each.get(5) for each in allowed] == [3, 6]
    world.enqueue(goes_on.s(canvas), key="k")
    with pytest.raises(TaskQueuesError, match="the next job with that key"):
        drain()
    assert app.jobs.count() == 4


@pytest.mark.parametrize("on_key", ["keep", "replace"])
@pytest.mark.parametrize(
    "change",
    [
        lambda app, job: app.jobs.cancel(job.id),
        lambda app, job: app.jobs.cancel(job.id, workflow=True),
        lambda app, job: app.jobs.cancel_many(task=echo.name),
        lambda app, job: app.jobs.run_now(job.id),
        lambda app, job: app.control.revoke(job.id),
    ],
)
def test_a_change_that_would_wait_for_the_callers_own_repeat_of_a_key_is_refused(
    app, world, change, on_key
):
    job, other = (world.enqueue(echo.s(), key=key, countdown=60) for key in "ab")
    with ThreadPoolExecutor() as pool, Session(app.engine) as session:
        enqueue(session, echo.s(), key="a", on_key=on_key, countdown=60)
        # The thread stands in for this one, so that a failing test does not hang.
        with pytest.raises(TaskQueuesError, match="would wait for itself"):
            pool.submit(copy_context().run, change, app, job).result(5)
        assert app.jobs.cancel(other.id)
        session.commit()
    change(app, job)
    assert world.job(job).state == "cancelled" or [each.id for each in drain()] == [job.id]
