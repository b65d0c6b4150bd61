"""Waiting for several things: `start`, `first`, a call's options, and events for one job."""

from datetime import timedelta

import pytest
from celery import chord, group
from celery.exceptions import TaskRevokedError
from sqlalchemy.orm import Session

from taskqueues import JobNotFound, Limit, WaitTimeout, current_job
from taskqueues.testing import drain
from tests.support import after_each_statement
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


def late(value, seconds=100, **options):
    return same.si(value).set(countdown=seconds, **options)


def test_started_jobs_run_together_and_the_unfinished_are_cancelled(app):
    def body(job):
        one, two = job.start("one", late(1)), job.start("two", late(2))
        job.start("unread", late(3, 1000, task_id="unread"))
        return one.result() + two.result() + one.result()

    result = start(body)
    go_on(app, 100)
    assert (result.get(5), app.jobs.get("unread").state) == (4, "cancelled")


def test_the_winner_of_a_race_is_what_was_ready_first_and_it_stays(app, cli):
    def body(job):
        slow, quick = job.start("slow", late(1, 200)), job.start("quick", late(2))
        winner = job.first("race", ["abort", slow, quick])
        note(winner is quick)
        job.sleep("z", 1000)
        return winner.result(), job.wait_for("abort")

    result = start(body)
    explained = cli("explain", result.id, code=3)
    assert "It waits in 'race' for the first" in explained
    assert f"jobs emit --to={result.id} abort YOUR_JSON_VALUE" in explained
    app.jobs.pause(task=runs)
    go_on(app, 100), go_on(app, 100)
    app.jobs.emit("abort", "late", to=result.id)
    app.jobs.resume(task=runs)
    go_on(app), go_on(app, 1000)
    assert (result.get(5), EVENTS) == ([2, "late"], [True, True])
    assert "call quick" in cli("jobs", "tree", result.id).partition("first race  done")[2]


def test_an_event_wins_a_race_and_the_loser_is_cancelled(app):
    def body(job):
        tests = job.start("tests", late(1, task_id="tests"))
        assert job.first("race", [tests, "abort"]) == "abort"
        tests.cancel(terminate=True)
        with pytest.raises(TaskRevokedError):
            tests.result()
        job.sleep("z", 10)
        return job.wait_for("abort")

    result = start(body)
    app.jobs.emit("abort", "why", to=result.id)
    go_on(app)
    assert app.jobs.get("tests").state == "cancelled"
    go_on(app, 10)
    assert result.get(5) == "why"


def test_a_race_times_out(app):
    result = start(lambda job: job.first("race", ["a", "b"], timeout=10))
    go_on(app, 10)
    with pytest.raises(WaitTimeout, match="nothing in 'race' was ready in time"):
        result.get(5)


def test_a_call_times_out_and_a_retry_gives_it_its_time_again(app):
    on_mac = same.s(1).set(dimensions={"os": "Mac"}, task_id="on mac")
    result = start(lambda job: job.call("c", on_mac | same.s(), timeout=60))
    go_on(app, 60)
    with pytest.raises(WaitTimeout):
        result.get(5)
    assert app.jobs.get("on mac").state == "expired"
    app.jobs.retry(result.id)
    go_on(app)
    drain({"os": "Mac"})
    assert app.AsyncResult(result.id).get(5) == 1


@pytest.mark.parametrize(
    "around",
    [
        group,
        lambda members: chord(members, same.s()),
        lambda members: group(members[0], becomes.s(members[1] | same.s())),
    ],
)
def test_fail_fast_raises_at_once_and_cancels_the_rest(app, around):
    members = [late(1, task_id="slow"), fails_until_mended.s("x")]
    result = start(lambda job: job.call("c", around(members), fail_fast=True))
    with pytest.raises(KeyError):
        result.get(5)
    assert app.jobs.get("slow").state == "cancelled"
    MENDED.add("x")
    app.jobs.retry(result.id)
    go_on(app, 100)
    assert app.AsyncResult(result.id).get(5) == [1, "x"]


def talks(job):
    heard = []
    while (message := job.wait_for("say")) != "bye":
        heard.append(message)
    return heard


def test_events_for_one_job_queue_up_in_order(app, world):
    result, other = function(talks).delay(), start(talks)
    for number in range(3):
        assert app.jobs.emit("say", number, to=result.id)
    with Session(app.engine) as session:
        app.jobs.emit("say", "rolled back", session, to=result.id)
    go_on(app)
    for message in (3, "bye"):
        app.jobs.emit("say", message, to=result.id)
        go_on(app)
    assert result.get(5) == [0, 1, 2, 3]
    assert world.outcomes(other) == ["suspended"]
    assert not app.jobs.emit("say", "too late", to=result.id)
    with pytest.raises(JobNotFound):
        app.jobs.emit("say", to="nobody")


def test_a_wake_takes_as_many_statements_after_many_turns_as_after_one(app):
    def statements_for_a_turn():
        app.jobs.emit("say", 1, to=result.id)
        with after_each_statement((seen := []).append):
            go_on(app)
        return len(seen)

    result = start(talks)
    early = statements_for_a_turn()
    for _ in range(200):
        app.jobs.emit("say", 1, to=result.id)
    go_on(app)
    # A timer of the relay's may add statements to any one turn.
    assert min(statements_for_a_turn() for _ in range(3)) <= early


@pytest.mark.parametrize("is_for_all", [False, True])
def test_an_event_is_kept_through_a_long_sleep(app, world, is_for_all):
    result = start(lambda job: (job.sleep("z", timedelta(days=30)), job.wait_for("go", 1))[1])
    app.jobs.emit("go", 7, to=None if is_for_all else result.id)
    go_on(app, timedelta(days=29))
    world.prune()
    go_on(app, timedelta(days=1))
    assert result.get(5) == 7


def test_a_later_step_can_be_sent_an_event_before_it_has_a_job(app):
    result = (same.s(1) | function(talks).set(immutable=True)).delay()
    app.jobs.emit("say", "bye", to=result.id)
    drain()
    assert result.get(5) == []


def test_waking_spends_no_start_of_a_rate(app):
    @app.task(limits=[Limit("vendor", rate="1/h")], shared=False, lazy=False)
    def naps():
        for name in "abcd":
            current_job().sleep(name, 1)

    first, second = naps.delay(), naps.delay()
    for _ in range(6):
        go_on(app, 1)
    assert (first.state, app.jobs.get(second.id).attempts) == ("SUCCESS", 0)


@pytest.mark.filterwarnings("ignore:(?s).*task attribute is deprecated")
def test_a_called_job_has_its_callers_priority_unless_it_has_its_own(app, world):
    @app.task(priority=2, shared=False, lazy=False)
    def urgent(_):
        pass

    def body(job):
        job.call("c", same.s(1) | group(same.s().set(priority=0), urgent.s(), same.s()))

    start(body, priority=6).get(5)
    rows = world.sql("SELECT priority FROM all_jobs WHERE task NOT LIKE '%runs' ORDER BY 1")
    assert [priority for (priority,) in rows] == [0, 2, 6, 6]


def test_an_event_that_its_job_will_not_read_is_not_dropped_in_silence(app, cli):
    def body(job):
        job.defer("bill", same.s(1))
        job.wait_for("say")
        raise KeyError

    result = start(body)
    for text in ("one", "two"):
        assert app.jobs.emit("say", text, to=result.id)
    go_on(app)
    assert not app.jobs.emit("say", "three", to=result.id)
    assert "It has not read 1 event of the name 'say'" in cli("explain", result.id)
