"""A workflow is one thing: retry, cancel, deadline, clean-up, limits and retention."""

from datetime import timedelta

import pytest
from celery import chain, chord, group, shared_task
from celery.exceptions import TaskRevokedError

from taskqueues import JobNotFound, Limit, TaskQueuesError, current_job, enqueue
from taskqueues.db.schema import metadata
from taskqueues.testing import Clock, drain
from tests.project import effect, plain
from tests.workflows.bodies import (
    EVENTS,
    MENDED,
    becomes,
    fails_until_mended,
    function,
    go_on,
    note,
    runs,
    same,
    start,
)

MAC = {"os": "Mac"}


def on_mac(job_id):
    return same.si(1).set(dimensions=MAC, task_id=job_id)


def calls_twice_over(name):
    def inner(job):
        return job.call("inner", group(same.s(1).set(task_id=f"fine {name}"), bad))

    bad = fails_until_mended.s(name).set(task_id=f"bad {name}")
    return start(lambda job: job.call("outer", function(inner)), tags={"name": name})


@pytest.mark.parametrize("route", ["bulk", "bulk callees", "bulk callers", "bad", "fine"])
def test_a_retry_by_any_route_lets_all_of_it_go_on(app, cli, route):
    results = [calls_twice_over(name) for name in "ab"]
    MENDED.update("ab")
    if route == "bulk":
        assert "Retried 6 of 6 jobs" in cli("jobs", "retry", "--state=failed")
    elif route.startswith("bulk"):
        task, count = (runs, 4) if route == "bulk callers" else (fails_until_mended, 2)
        assert app.jobs.retry_many(task=task) == count
    else:
        cli("jobs", "retry", f"{route} a", f"{route} b")
    drain()
    assert [app.AsyncResult(each.id).get(5) for each in results] == [[1, "a"], [1, "b"]]
    assert app.jobs.get("fine a").attempts == 1


def test_a_bulk_retry_leaves_alone_what_a_caller_has_handled(app, cli):
    def body(job):
        with pytest.raises(KeyError):
            job.call("book", fails_until_mended.s("book").set(task_id="book"))
        job.wait_for("go")

    start(body)
    assert "handled by their callers" in cli("jobs", "retry", "--state=failed")
    assert (drain(), app.jobs.get("book").state) == ([], "failed")
    app.jobs.retry("book")
    assert app.jobs.get("book").state == "pending"


@pytest.mark.parametrize("how", ["cancel", "revoke", "bulk"])
def test_cancelling_a_function_cancels_what_it_has_called(app, how):
    inner = function(lambda job: job.call("inner", on_mac("callee") | effect.s()))
    result = start(lambda job: job.call("outer", inner))
    if how == "bulk":
        assert app.jobs.cancel_many(task=runs) == 2
    else:
        result.revoke() if how == "revoke" else app.jobs.cancel(result.id)
    assert (drain(MAC), app.jobs.get("callee").state) == ([], "cancelled")


@pytest.mark.parametrize("given", ["on the task", "by name", "in the call", "as a time"])
def test_a_deadline_ends_a_function_and_its_calls(app, cli, world, given):
    own = timedelta(minutes=1) if given in ("on the task", "by name") else 10**6

    @app.task(deadline=own, shared=False, lazy=False)
    def release():
        current_job().sleep("z", 30)
        current_job().call("c", on_mac("callee"))

    at = Clock(app).now() + timedelta(minutes=1)
    options = {"in the call": {"deadline": 60}, "as a time": {"deadline": at}}.get(given, {})
    if given == "by name":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(release, "deadline", None)
            result = app.send_task(release.name)
    else:
        result = world.enqueue(release.s(), **options)
    clock = Clock(app)
    for seconds in (0, 31):
        clock.advance(seconds), drain()
    assert "Its deadline is at" in cli("explain", result.id, code=3)
    clock.advance(30), drain()
    assert [app.jobs.get(each).state for each in (result.id, "callee")] == ["expired"] * 2
    with pytest.raises(TaskRevokedError, match="its deadline has passed"):
        result.get(5)
    app.jobs.retry(result.id)
    drain(MAC)
    assert world.job(result).state == "succeeded"


@pytest.mark.parametrize("is_set", [False, True])
def test_a_deadline_bounds_a_whole_canvas(app, is_set):
    canvas = same.s(1) | chord([on_mac("member"), same.s()], same.s()) | effect.si("last")
    minute = timedelta(minutes=1)
    result = canvas.set(deadline=minute).delay() if is_set else canvas.apply_async(deadline=minute)
    drain()
    go_on(app, 60)
    assert app.jobs.get("member").state == "expired"
    assert (drain(MAC), result.ready(), result.successful()) == ([], True, False)


def test_a_step_of_a_canvas_can_have_its_own_deadline(app):
    (same.s(1) | on_mac("step").set(deadline=timedelta(minutes=1))).delay()
    drain()
    go_on(app, 60)
    assert app.jobs.get("step").state == "expired"


def test_a_deadline_that_would_do_nothing_is_refused(app):
    inner = chain(same.s(1), same.s()).set(deadline=5)
    for canvas in (inner | same.s(), group(inner, same.s(1))):
        with pytest.raises(TaskQueuesError, match="give it to the whole canvas"):
            canvas.delay()
    with pytest.raises(TaskQueuesError, match="cannot take deadline="):
        plain.apply_async(["x"], deadline=5)
    with pytest.raises(TaskQueuesError, match="deadline is -1"):
        same.apply_async([1], deadline=-1)


@pytest.mark.parametrize("end", ["succeeded", "failed", "cancelled", "expired"])
def test_deferred_jobs_are_sent_once_however_the_function_ends(app, world, cli, end):
    def body(job):
        job.defer("destroy", effect.s("destroy") | effect.si("tell"))
        job.defer("roll back", effect.s("roll back"), only_on_failure=True)
        job.sleep("z", 10)
        assert job.wait_for("go")

    result = start(body, deadline=100, tags={"release": "1"})
    go_on(app, 10)
    assert not world.effects()
    assert "defer destroy  future" in cli("jobs", "tree", result.id)
    if end == "cancelled":
        app.jobs.cancel(result.id)
    elif end != "expired":
        app.jobs.emit("go", end == "succeeded")
    go_on(app, 100 if end == "expired" else 0)
    expected = ["destroy", "tell"] if end == "succeeded" else ["roll back", "destroy", "tell"]
    assert ([each["label"] for each in world.starts()], world.job(result).state) == (expected, end)
    assert app.jobs.count(task=effect, tags={"release": "1"}) == len(expected)
    if end != "succeeded":
        with pytest.raises(TaskQueuesError, match="has sent its deferred jobs"):
            app.jobs.retry(result.id)
        assert app.jobs.retry_many(task=runs) == 0
        assert "jobs retry" not in cli("explain", result.id)


def test_a_function_that_has_succeeded_and_cleaned_up_hinders_no_retry(app):
    build = function(lambda job: job.defer("d", effect.s("cleaned")))
    result = start(lambda job: job.call("c", build | fails_until_mended.si("deploy")))
    MENDED.add("deploy")
    app.jobs.retry(result.id)
    drain()
    assert app.AsyncResult(result.id).get(5) == "deploy"


def test_a_function_that_has_deferred_a_job_cannot_replace_itself(app):
    result = start(lambda job: (job.defer("d", same.s(1)), runs.replace(same.s(2))))
    with pytest.raises(TaskQueuesError, match=r"use job\.call instead"):
        result.get(5)


def test_a_retry_does_not_bring_a_started_job_forward(app):
    def body(job):
        reminder = job.start("remind", same.s(1).set(countdown=100))
        job.step("x", fails_until_mended, "x")
        return reminder.result()

    result = start(body)
    MENDED.add("x")
    app.jobs.retry(result.id)
    assert [job.task for job in go_on(app)] == [runs.name]
    go_on(app, 100)
    assert app.AsyncResult(result.id).get(5) == 1


def test_a_job_that_a_producer_has_locked_holds_up_no_other_deadline(app, world):
    results = [world.enqueue(same.s(1), key=key, countdown=600, deadline=10) for key in "ab"]
    with app.engine.begin() as connection:
        enqueue(connection, same.s(1), key="a")
        go_on(app, 10)
        assert [world.job(each).state for each in results] == ["pending", "expired"]
    go_on(app, 2)
    assert world.job(results[0]).state == "expired"


def test_a_job_that_defers_and_ends_in_its_first_attempt_sends(app, world):
    start(lambda job: job.defer("d", effect.s("sent")))
    assert world.effects() == {"sent": 1}


def test_a_limit_across_waits_gives_one_at_a_time(app, cli):
    @app.task(limits=[Limit("release", concurrency=1, across_waits=True)], shared=False, lazy=False)
    def release(name):
        job = current_job()
        job.step("begin", note, name)
        job.call(
            "c",
            function(lambda job: job.call("c", release.s("inner")))
            if name == "nested"
            else same.s(1),
        )
        job.wait_for("go")

    first, second, third = (release.delay(name) for name in ("first", "second", "nested"))
    drain()
    assert EVENTS == ["first"]
    assert f"The job {first.id} keeps a place" in cli("explain", second.id, code=3)
    assert "keeps its place in the limit 'release'" in cli("explain", first.id)
    app.jobs.emit("go", to=first.id)
    drain()
    assert EVENTS == ["first", "second"]
    app.jobs.cancel(second.id)
    go_on(app)
    with pytest.raises(TaskQueuesError, match="would wait for ever"):
        third.get(5)


@shared_task(keep_log=True)
def prints(turns):
    job = current_job()
    job.step("first", print, "the first step")
    if turns:
        job.call("build", prints.s(0).set(task_id="build"))
    for _ in range(turns):
        job.wait_for("go")


def test_jobs_and_logs_are_kept_while_any_of_the_workflow_is_unfinished(app, world):
    result, clock = prints.delay(31), Clock(app)
    for _ in range(30):
        drain()
        app.jobs.emit("go", to=result.id)
    drain()
    clock.advance(timedelta(days=40))
    world.prune(), world.prune()
    assert [app.jobs.log(each) for each in (result.id, "build")] == ["the first step\n"] * 2
    app.jobs.emit("go", to=result.id)
    drain()
    clock.advance(timedelta(days=2))
    world.prune(), world.prune()
    assert not world.count("payloads")


def tables_with(world, text):
    return [
        name
        for name in metadata.tables
        if world.value(f"SELECT count(*) FROM {name} AS t WHERE CAST(t AS text) ~ :x", x=text)
    ]


def test_delete_many_erases_all_that_is_stored_of_the_jobs(app, world, cli):
    def body(job):
        job.step("step", str, "s3cret"), job.save_checkpoint("s3cret")
        untagged = same.s("s3cret").set(tags={"customer": None, "other": "1"})
        job.call("call", chord([untagged], same.si("s3cret")))
        job.wait_for("for all"), job.wait_for("own"), job.wait_for("never")

    tags = {"customer": "7"}
    result, other = start(body, tags=tags), start(lambda job: job.step("step", str, "kept"))
    cut_off = (fails_until_mended.s("s3cret") | same.si("s3cret")).apply_async(tags=tags)
    app.jobs.emit("for all", "s3cret")
    for name in ("own", "unread"):
        app.jobs.emit(name, "s3cret", to=result.id)
    go_on(app)
    before = tables_with(world, "s3cret")
    with pytest.raises(TaskQueuesError, match="cancel the unfinished jobs first"):
        app.jobs.delete_many(tags=tags)
    assert tables_with(world, "s3cret") == before != []
    app.jobs.cancel_many(tags=tags)
    drain()
    assert "Deleted 3 of 3 jobs" in cli("jobs", "delete", "--tag=customer=7")
    assert tables_with(world, f"s3cret|{cut_off.id}") == []
    assert other.get(5) == "kept"
    assert "is deleted" in cli("jobs", "delete", other.id)
    with pytest.raises(JobNotFound):
        world.job(other)
    with pytest.raises(TaskQueuesError, match="with no filter"):
        app.jobs.delete_many()


def test_values_are_hidden_where_the_arguments_are(app, cli):
    def body(job):
        if job.attempt == 1:
            raise runs.retry(countdown=0)
        job.step("step", str, "s3cret"), job.save_checkpoint("s3cret")
        job.call("call", same.s("s3cret").set(task_id="called"))
        job.wait_for("go"), job.wait_for("never")

    app.jobs.emit("go", "s3cret")
    result = start(body, argsrepr="(...)")
    shown = [cli("jobs", verb, each) for verb in ("tree", "show") for each in (result.id, "called")]
    assert all("(hidden)" in each and "s3cret" not in each for each in shown)
    assert cli("jobs", "show", result.id, "--json")["args"] == "(...)"


def test_hiding_reaches_callbacks_replacements_later_steps_and_the_log(app, cli, caplog):
    def body(job):
        job.call("linked", same.s("s3cret").set(link=same.s()))
        job.call("replaced", becomes.s(same.s("s3cret") | same.s()))
        job.call("replaced by one", becomes.s(same.s("s3cret")))
        job.defer("deferred", same.s("s3cret"))

    with caplog.at_level("INFO", "celery.app.trace"):
        assert start(body, argsrepr="(...)").successful()
    assert "(hidden)" in caplog.text
    assert "s3cret" not in caplog.text
    (same.s(1) | same.si("s3cret")).apply_async(argsrepr="(...)")
    drain()
    shown = [cli("jobs", "show", job.id) for job in app.jobs.list(task=same.name)]
    assert (len(shown), [each for each in shown if "s3cret" in each]) == (8, [])
