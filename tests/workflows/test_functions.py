"""Workflows as functions, under `drain()` and the test clock."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from celery import chord, group
from celery.exceptions import ChordError, TaskRevokedError
from sqlalchemy import text
from sqlalchemy.orm import Session

from taskqueues import JobNotFound, Limit, Slice, TaskQueuesError, WaitTimeout, current_job, enqueue
from taskqueues.running.functions import parts as named_parts
from taskqueues.testing import Clock, drain
from tests.project import add, effect, plain
from tests.workflows.bodies import (
    BODIES,
    EVENTS,
    MENDED,
    becomes,
    fails_until_mended,
    function,
    go_on,
    ignores,
    note,
    runs,
    same,
    start,
    tells_nothing,
    write,
)


def test_each_part_is_done_once_and_a_waiting_job_is_pending_at_no_cost(app, world):
    def release(job):
        image = job.step("build", note, "build", "image")
        reports = job.call("test", group(add.s(image, model) for model in "ab"))
        job.sleep("soak", timedelta(hours=2))
        approval = job.wait_for("approve", timeout=86400)
        return job.step("deploy", note, "deploy", value=[reports, approval["by"]])

    result, clock = start(release, expires=60), Clock(app)
    clock.advance(7190)
    assert drain() == []
    clock.advance(10)
    assert [job.state for job in drain()] == ["pending"]
    assert (result.state, world.job(result).error) == ("PENDING", None)
    assert not world.count("live_jobs", "lost + setbacks > 0")
    assert app.jobs.emit("approve", {"by": "ops"})
    drain()
    assert result.get(5) == [["imagea", "imageb"], "ops"]
    assert EVENTS == ["build", "deploy"]
    assert world.outcomes(result) == ["suspended"] * 3 + ["succeeded"]

    clock.advance(timedelta(days=15))
    for _ in range(2):
        world.prune()
    tables = "saved", "events", "wakeups", "chords", "chord_parts", "workflows", "steps", "payloads"
    assert [name for name in tables if world.count(name)] == []


def test_a_value_is_the_same_when_computed_and_when_read_back(app):
    value = {"1": (UUID(int=1), datetime(2030, 1, 1, tzinfo=UTC), "\0\ud800")}

    def body(job):
        for got in (job.step("s", lambda: value), job.call("c", same.s(value)), job.wait_for("e")):
            EVENTS.append(got)
        job.sleep("z", 60)

    app.jobs.emit("e", value)
    start(body)
    Clock(app).advance(60)
    drain()
    assert [{"1": list(value["1"])}] * 6 == EVENTS


def test_a_step_commits_what_it_wrote_and_sent_and_a_failed_one_leaves_nothing(world):
    def sends():
        enqueue(current_job().session, effect.s("sent"))
        runs.after_commit(lambda: note("told"))
        write("kept")

    def fails():
        runs.after_commit(lambda: note("not to be told"))
        enqueue(current_job().session, effect.s("not to be sent"))
        current_job().session.execute(text("SELECT 1 / 0"))

    def body(job):
        for before in (None, "before"):  # with the session closed, and then open
            if before and job.attempt == 1:
                write(before)
            with pytest.raises(Exception, match="division by zero"):
                job.step("fails", fails)
        job.step("sends", sends)
        if job.attempt == 1:
            raise runs.retry(countdown=0)
        job.step("raises", write, "undone", KeyError())

    result = start(body)
    assert world.outcomes(result) == ["retried", "failed"]
    assert world.effects() == {"before": 1, "kept": 1, "sent": 1}
    assert EVENTS == ["told"]


def test_a_checkpoint_inside_a_step_stands_if_the_step_fails(world):
    def trains():
        write("epoch")
        current_job().save_checkpoint(1)
        write("undone", KeyError())

    def body(job):
        write("before")
        with pytest.raises(KeyError):
            job.step("train", trains)
        return job.step("train", lambda: job.checkpoint)

    assert start(body).get(5) == 1
    assert world.effects() == {"before": 1, "epoch": 1}


@pytest.mark.parametrize(
    ("signature", "value"),
    [
        (lambda: add.s(1, 2) | add.s(3), 6),
        (lambda: chord([add.s(1, 2), add.s(3, 4)], same.s()), [3, 7]),
        (lambda: add.s(1, 2) | group(add.s(1), add.s(2) | add.s(3)), [4, 8]),
        (lambda: group([same.s(1)]), [1]),
        (lambda: group([]), []),
        (lambda: becomes.s(add.s(1, 2) | add.s(3)), 6),
        (lambda: tells_nothing.s(), None),
        (lambda: function(lambda job: job.call("inner", add.s(1, 2))), 3),
    ],
)
def test_a_call_returns_what_get_would(app, signature, value):
    assert start(lambda job: job.call("c", signature())).get(5) == value


def test_a_called_job_has_its_own_needs_and_the_callers_tags(app, world):
    on_mac = same.s(1).set(dimensions={"os": "Mac"})
    result = start(lambda job: job.call("c", on_mac), tags={"tenant": "a"})
    assert world.job(result).state == "pending"
    assert [job.tags for job in drain({"os": "Mac"})] == [{"tenant": "a"}] * 2
    assert result.get(5) == 1


def test_a_waiting_job_holds_no_permit_and_its_slices_do_not_run_out(app, world):
    @app.task(limits=[Limit("one", concurrency=1)], shared=False, lazy=False)
    def alone(depth):
        job = current_job()
        job.sleep("z", 3600 * depth)
        return job.call("c", alone.s(depth - 1)) + 1 if depth else 0

    result = alone.apply_async([1], slices=[Slice({"os": "Mac"}, 60)])
    drain({"os": "Mac"})
    Clock(app).advance(3600)
    drain({"os": "Mac"})
    assert result.get(5) == 1


def test_a_half_done_job_outwaits_its_slices(app, world):
    slices = [Slice({"os": "Mac"}, 60, wait_for_capacity=True), Slice({"os": "Linux"}, 60)]
    result = function(lambda job: job.sleep("z", 10)).apply_async(slices=slices)
    drain({"os": "Mac"})
    for _ in range(3):
        Clock(app).advance(100)
        assert drain() == []
    assert [job.state for job in drain({"os": "Mac"})] == ["succeeded"]
    assert world.outcomes(result) == ["suspended", "succeeded"]


@pytest.mark.parametrize("first", ["the caller", "the failed job"])
@pytest.mark.parametrize(
    ("around", "error"),
    [
        (lambda bad: bad, KeyError),
        (lambda bad: bad | same.s(), KeyError),
        (lambda bad: group(same.s(1), bad), KeyError),
        (lambda bad: chord([same.s(1), bad], same.s()), ChordError),
        (lambda bad: function(lambda job: job.call("inner", bad)), KeyError),
    ],
)
def test_a_call_raises_its_error_and_goes_on_after_a_retry(app, world, around, error, first):
    result = start(lambda job: job.call("c", around(fails_until_mended.si("x"))))
    with pytest.raises(error):
        result.get(5)
    assert "It came from the call 'c'" in world.job(result).error
    Clock(app).advance(timedelta(days=3))
    world.prune()
    MENDED.add("x")
    if first == "the failed job":
        assert app.jobs.retry_many(task=fails_until_mended.name) == 1
    else:
        app.jobs.retry(result.id)
    drain()
    assert "x" in app.AsyncResult(result.id).get(5)
    assert EVENTS == ["x", "x"]


def test_an_error_that_the_job_has_handled_stands(app):
    def body(job):
        with pytest.raises(KeyError):
            job.call("c", fails_until_mended.s("x"))
        try:
            return job.wait_for("late", timeout=0)
        except WaitTimeout:
            job.step("last", fails_until_mended, "y")
        return "done"

    result = start(body)
    MENDED.update("xy")
    app.jobs.retry_many(task=fails_until_mended.name)
    app.jobs.emit("late")
    app.jobs.retry(result.id)
    drain()
    assert result.get(5) == "done"


def test_an_error_that_the_job_passes_on_is_forgotten_by_a_retry(app, world):
    def body(job):
        try:
            job.wait_for("go", timeout=0)
        except WaitTimeout:
            raise runs.retry(countdown=60) from None
        try:
            return job.call("c", fails_until_mended.s("x"))
        except KeyError as error:
            note("told")
            raise ValueError from error

    result = start(body)
    assert app.jobs.run_now(result.id)
    app.jobs.emit("go")
    drain(propagate=False)
    assert world.job(result).state == "failed"
    MENDED.add("x")
    app.jobs.retry(result.id)
    drain()
    assert (result.get(5), EVENTS) == ("x", ["x", "told", "x"])


def test_a_cancelled_or_expired_callee_raises_in_its_caller(app):
    options = {"dimensions": {"os": "Mac"}, "expires": 60}
    results = [start(lambda job: job.call("c", same.s(1).set(**options))) for _ in range(2)]
    app.jobs.cancel(app.jobs.list(task=same.name)[0].id)
    Clock(app).advance(60)
    drain(propagate=False)
    for result in results:
        with pytest.raises(TaskRevokedError):
            result.get(5)


def test_every_waiter_gets_the_first_value_whenever_it_comes(app, world, monkeypatch):
    waits = function(lambda job: job.wait_for("go"))
    results = world.enqueue_all([waits] * 230)
    drain()
    with Session(app.engine) as session:
        assert app.jobs.emit("go", "rolled back", session)
    assert drain() == []
    with Session(app.engine) as session, session.begin():
        assert app.jobs.emit("go", "first", session=session)
    assert not app.jobs.emit("go", "second")
    results.append(late := waits.delay())
    drain()
    assert {result.get(5) for result in results} == {"first"}
    assert world.outcomes(late) == ["succeeded"]


def test_an_event_between_a_wait_and_its_suspension_is_not_missed(app, world):
    def body(job):
        try:
            return job.wait_for("go")
        finally:
            if job.attempt == 1:
                app.jobs.emit("go", 1)
                assert drain() == []  # it delivers the wake-up, while this job is still running

    assert start(body).get(5) == 1


def test_a_wait_times_out_and_begins_anew_after_a_retry(app, world):
    result, clock = start(lambda job: job.wait_for("go", timeout=60)), Clock(app)
    clock.advance(60)
    drain(propagate=False)
    with pytest.raises(WaitTimeout, match="'go' was not emitted in time"):
        result.get(5)
    app.jobs.retry(result.id)
    assert [job.state for job in drain()] == ["pending"]
    clock.advance(61)
    app.jobs.emit("go", "late")
    assert [job.state for job in drain(propagate=False)] == ["failed"]


def test_nothing_is_pruned_that_a_paused_job_has_yet_to_read(app, world):
    on_mac = same.s(1).set(dimensions={"os": "Mac"})
    results = [start(lambda job: job.wait_for("go")), start(lambda job: job.call("c", on_mac))]
    app.jobs.pause(task=runs)
    app.jobs.emit("go", 1), app.jobs.emit("unwanted")
    drain({"os": "Mac"})
    Clock(app).advance(timedelta(days=15))
    world.prune()
    app.jobs.resume(task=runs)
    drain()
    assert [result.get(5) for result in results] == [1, 1]


def test_run_now_ends_a_sleep_and_no_other_wait(app, world):
    result = start(lambda job: (job.sleep("z", 3600), job.wait_for("go", timeout=3600)))
    assert app.jobs.run_now(result.id)
    drain()
    assert not app.jobs.run_now(result.id)
    assert world.outcomes(result) == ["suspended"] * 2


@pytest.mark.parametrize("kind", [Exception, BaseException])
def test_a_task_cannot_swallow_a_suspension(app, world, kind):
    def body(job):
        for name in ("z", "next"):
            try:
                job.sleep(name, 60) if name == "z" else job.step(name, note, name)
            except kind:
                write("swallowed")
        return "done"

    result = start(body)
    assert (world.job(result).state, EVENTS, world.effects()) == ("pending", [], {})
    Clock(app).advance(60)
    drain()
    assert result.get(5) == "done"


def test_an_async_task_has_all_the_parts(app, world):
    async def fetch(label):
        await asyncio.sleep(0)
        return note(label, (label,))

    async def body(job):
        both = await asyncio.gather(*(job.step(label, fetch, label) for label in "ab"))
        async with asyncio.TaskGroup():
            job.sleep("z", 60)
        return both, job.step("s", note, "s", 1), job.call("c", same.s(2)), job.wait_for("e")

    result = start(body)
    Clock(app).advance(60)
    app.jobs.emit("e", 3)
    drain()
    assert result.get(5) == [[["a"], ["b"]], 1, 2, 3]
    assert EVENTS == ["a", "b", "s"]


def test_a_waiting_job_goes_on_in_a_changed_function(app, world):
    result = start(
        lambda job: (job.step("kept", note, "old", 1), job.sleep("z", 60), job.wait_for("gone"))
    )
    BODIES[0] = lambda job: (
        job.step("added", note, "added"),
        job.sleep("z", 6000),
        job.step("kept", note, "new", 2),
    )
    Clock(app).advance(60)
    drain()
    assert (result.get(5), EVENTS) == ([None, None, 1], ["old", "added"])


def test_a_call_is_refused_with_another_result_backend(app):
    app.conf.result_backend = "cache+memory://"
    assert (
        "unset Celery's result_backend"
        in app.jobs.get(start(lambda job: job.call("c", same.s(1))).id).error
    )


REFUSALS = {
    "'a' is used twice": lambda job: (job.step("a", int), job.sleep("a", 0)),
    "value of the step 'a' cannot be serialised": lambda job: job.step("a", object),
    "step 'a' would take 100,002 bytes": lambda job: job.step("a", lambda: "x" * 100_000),
    "result of the call 'a' is over": lambda job: job.call("a", group([same.s("x" * 60_000)] * 2)),
    "would come back as {'1': 'a'}": lambda job: job.step("a", lambda: {1: "a"}),
    "give a list of calls or events": lambda job: job.first("a", "abort"),
    "give what job.start has returned": lambda job: job.first("a", [same.s(1)]),
    "timeout is 'soon'": lambda job: job.call("a", same.s(1), timeout="soon"),
    "defer was given": lambda job: job.defer("a", same),
    "over the limit of 3 parts": lambda job: [job.step(name, int) for name in "abcd"],
    "'b' is inside the step 'a'": lambda job: job.step("a", job.sleep, "b", 1),
    "name of the step is ''": lambda job: job.step("", int),
    "returned a coroutine": lambda job: job.step("a", lambda: asyncio.sleep(0)),
    "the duration is 'soon'": lambda job: job.sleep("a", "soon"),
    "or raised Ignore": lambda job: job.call("a", group(ignores.s(), same.s(1))),
    "give a signature": lambda job: job.call("a", same),
    "has a key": lambda job: job.call("a", same.s(1).set(key="k")),
    "outbox=False": lambda job: job.call("a", plain.s("x")),
    "of the kind sleep, not step": lambda job: (
        job.step("a", int) if job.attempt > 1 else (job.sleep("a", 0), job.hand_back())
    ),
}


def test_mistakes_are_refused_by_their_cause(configure, request, monkeypatch):
    configure(max_result_bytes=100_000)
    app = request.getfixturevalue("app")
    monkeypatch.setattr(named_parts, "MOST_PARTS", 3)
    for complaint, body in REFUSALS.items():
        with pytest.raises(TaskQueuesError, match=complaint):
            start(body).get(5)
    with pytest.raises(TaskQueuesError, match="value of the event 'e' cannot be serialised"):
        app.jobs.emit("e", object())
    with pytest.raises(TaskQueuesError, match="name of the event is 7"):
        app.jobs.emit(7)


def test_a_direct_call_runs_steps_and_refuses_to_wait(app):
    assert function(lambda job: job.step("a", lambda: (1,)))() == [1]
    with pytest.raises(TaskQueuesError, match="call drain"):
        function(lambda job: job.sleep("a", 1))()


@pytest.mark.parametrize("by", ["caller", "callee", "future step", "last step"])
def test_any_id_cancels_all_of_a_workflow_and_a_retry_goes_on(app, world, by):
    on_mac = same.s(1).set(dimensions={"os": "Mac"})
    inner = function(lambda job: job.call("inner", becomes.s(chord([on_mac] * 2, same.s()))))
    outer = function(
        lambda job: job.call("outer", group(inner, on_mac | same.s().set(task_id="f")))
    )
    result = (outer | same.s()).delay()
    other = start(lambda job: job.wait_for("never"))
    callee = app.jobs.list(task=same.name)[0].id
    ids = {"caller": result.parent.id, "callee": callee, "future step": "f", "last step": result.id}

    assert app.jobs.cancel(ids[by], workflow=True)
    assert drain({"os": "Mac"}) == []
    assert [job.id for job in app.jobs.list(state="pending", task=runs.name)] == [other.id]
    assert result.state == "REVOKED"
    assert not app.jobs.cancel(ids[by], workflow=True)

    app.jobs.retry(result.id)
    drain({"os": "Mac"})
    assert app.AsyncResult(result.id).get(5) == [[1, 1], 1]


def test_cancelling_the_workflow_of_a_lone_job_or_of_no_job(app):
    assert app.jobs.cancel(same.delay(1).id, workflow=True)
    with pytest.raises(JobNotFound):
        app.jobs.cancel("nothing", workflow=True)


def test_each_step_has_a_checkpoint_of_its_own(app):
    def install(hosts):
        job = current_job()
        for done in range(job.checkpoint or 0, len(hosts)):
            if hosts[done] == "d" and job.attempt == 1:
                job.hand_back()
            note(hosts[done])
            job.save_checkpoint(done + 1)

    def body(job):
        job.step("canary", install, "ab")
        job.step("rest", install, "cde")
        before = job.checkpoint
        job.save_checkpoint("outside")
        return before, job.checkpoint

    assert start(body).get(5) == [None, "outside"]
    assert "".join(EVENTS) == "abcde"


def install_from(start, hosts):
    job = current_job()
    for done in range(start or 0, len(hosts)):
        if hosts[done] == "d" and job.attempt == 1:
            job.hand_back()
        note(hosts[done])
        job.save_checkpoint(done + 1)


def install(hosts):
    install_from(current_job().checkpoint, hosts)


@pytest.mark.parametrize(
    "body",
    [
        lambda job: [job.step("canary", install, "ab"), install("cde")],
        lambda job: [install("abc"), job.step("rest", install, "de")],
        lambda job: job.step("all", install_from, job.checkpoint, "abcde"),
    ],
)
def test_checkpoints_inside_and_outside_of_steps_skip_and_repeat_nothing(app, body):
    start(body).get(5)
    assert "".join(EVENTS) == "abcde"


def test_a_step_goes_on_from_a_checkpoint_that_has_no_owner(app, world):
    result = start(lambda job: [job.wait_for("go"), job.step("all", install, "abcde")])
    world.sql(
        "INSERT INTO taskqueues.saved (job_id, name, kind, value, number, started_at, ended_at) "
        f"VALUES ('{result.id}', '', 'checkpoint', '3', 0, now(), now()) RETURNING 1"
    )
    app.jobs.emit("go", to=result.id)
    go_on(app)
    assert "".join(EVENTS) == "de"
