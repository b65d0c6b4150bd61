"""An error that a function has acted on stands, and any other is tried again by a retry."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from celery import chord, group, shared_task
from sqlalchemy import Column, Text, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import declarative_base

from taskqueues import TaskQueuesError, current_job
from tests.workflows.bodies import (
    BODIES,
    EVENTS,
    fails_until_mended,
    go_on,
    note,
    same,
    start,
    write,
)


class Effect(declarative_base()):
    __tablename__ = "effects"
    label = Column(Text, primary_key=True)


def once(name):
    """Fail at the first call only."""
    if EVENTS.append(name) or EVENTS.count(name) == 1:
        raise KeyError(name)
    return name


@pytest.mark.parametrize("passes_it_on", [False, True])
def test_a_booking_that_was_refunded_is_never_booked(app, passes_it_on):
    def body(job):
        try:
            return job.step("book", once, "book")
        except KeyError:
            job.step("refund", note, "refund")
            job.call("tell", same.s(1))
            if passes_it_on:
                raise
        return "refunded"

    result = start(body)
    if passes_it_on:
        app.jobs.retry(result.id)
        go_on(app)
    assert repr(result.get(5, propagate=False)) in ("KeyError('book')", "'refunded'")
    assert (result.failed(), EVENTS) == (passes_it_on, ["book", "refund"])


def test_a_name_can_be_used_again_after_an_error(app, cli):
    def body(job):
        for number in range(5):
            try:
                return job.step("x", fails_until_mended, "x")
            except KeyError:
                job.sleep(f"s{number}", 0 if number % 2 else 10)
        return "gave up"

    result = start(body)
    for _ in range(3):
        go_on(app, 10)
    assert (result.get(5), EVENTS) == ("gave up", ["x"] * 5)
    assert "step x #5  failed" in cli("jobs", "tree", result.id)


def test_an_error_that_no_part_has_followed_is_tried_again(app):
    def body(job):
        try:
            return job.step("x", once, "x")
        except KeyError:
            job.hand_back()

    assert start(body).get(5) == "x"


def test_a_constraint_that_a_step_breaks_is_that_steps_error(app, world):
    def body(job):
        def breaks():
            job.session.execute(text(f"INSERT INTO deferred VALUES (1), ({job.attempt})"))

        with suppress(IntegrityError):
            return job.step("x", breaks)
        job.sleep("z", 10)
        return "handled"

    result = start(body)
    go_on(app, 10)
    assert (result.get(5), world.sql("SELECT * FROM deferred")) == ("handled", [])


def test_retries_are_counted_since_the_last_saved_part(app):
    @app.task(autoretry_for=[KeyError], max_retries=3, default_retry_delay=0, shared=False)
    def six():
        job = current_job()
        for name in "abcdef":
            job.step(name, once, name)
        job.step("never", fails_until_mended, "never")

    result = six.delay()
    go_on(app)
    assert result.failed()
    assert [*"aabbccddeeff", *["never"] * 4] == EVENTS


def test_a_group_raises_the_failure_that_came_first(app):
    on_mac = same.s(1).set(dimensions={"os": "Mac"}, task_id="on mac")
    result = start(lambda job: job.call("c", group(on_mac, fails_until_mended.s("x"))))
    app.jobs.cancel("on mac")
    go_on(app)
    with pytest.raises(KeyError):
        result.get(5)


@pytest.mark.parametrize("by_orm", [False, True])
def test_a_write_outside_a_step_commits_once(app, world, by_orm):
    def body(job):
        def add(label):
            return job.session.add(Effect(label=label)) if by_orm else write(label)

        add("first")
        started = job.start("call", same.s(1))
        add("second")
        started.result()
        add("third")
        started.result(), started.cancel()
        for name in "abc":
            job.sleep(name, 10)
        add("last")

    result = start(body)
    for _ in range(3):
        go_on(app, 10)
    result.get(5)
    assert world.effects() == dict.fromkeys(("first", "second", "third", "last"), 1)


def test_a_write_before_a_step_that_saves_checkpoints_commits_once(app, world):
    def trains(job):
        job.save_checkpoint(job.attempt)
        if job.attempt < 3:
            job.hand_back()

    assert start(lambda job: (write("before"), job.step("train", trains, job))).successful()
    assert world.effects() == {"before": 1}


@shared_task
def waits_in_place(request, error, traceback):
    try:
        current_job().call("c", same.s(1))
    except TaskQueuesError as refusal:
        note(str(refusal))


@pytest.mark.parametrize("in_chord", [False, True])
def test_an_errback_that_is_called_in_place_cannot_wait(app, world, in_chord):
    fails, errback = fails_until_mended.s("x").set(task_id="x"), waits_in_place.s()
    (chord([fails], same.s().on_error(errback)) if in_chord else fails.on_error(errback)).delay()
    go_on(app)
    assert "the call 'c' is in" in EVENTS[-1]
    assert "errback that is called in place" in EVENTS[-1]
    assert world.outcomes(app.AsyncResult("x")) == ["failed"]


def test_a_hook_and_a_batch_cannot_wait(app, world):
    @app.task(before_start=lambda *_: current_job().sleep("z", 1), shared=False)
    def hooked():
        pass

    @app.batch_task(size=2, shared=False)
    def batch(items):
        current_job().sleep("z", 1)

    results = hooked.delay(), batch.delay(1)
    go_on(app)
    assert "the sleep 'z' is in a hook" in world.job(results[0]).error
    assert "a batch task runs for many jobs" in world.job(results[1]).error


def test_a_cursor_cannot_wait_and_is_not_held_for_trying(app, world):
    start_at = datetime.now(UTC) - timedelta(days=2)

    @app.rolling_cursor(interval=86_400, timeout=60, start=start_at, on_crash="hold", shared=False)
    def daily(run):
        current_job().call("c", same.s(1))

    for result in (daily.delay(), go_on(app) and daily.delay()):
        go_on(app)
        assert "the call 'c' is in a rolling cursor's function" in world.job(result).error


def test_a_saved_part_that_the_code_skips_is_logged(app, caplog):
    result = start(lambda job: (job.step("old name", int), job.sleep("z", 10)))
    assert "no longer reaches" not in caplog.text
    BODIES[0] = lambda job: (job.step("new name", int), job.sleep("z", 10))
    with caplog.at_level(logging.WARNING):
        go_on(app, 10)
    assert result.successful()
    assert "no longer reaches: ['old name']" in caplog.text


def test_a_return_before_the_first_saved_wait_is_logged(app, caplog):
    result = start(lambda job: job.attempt > 1 or job.sleep("z", 10))
    go_on(app, 10)
    assert (result.get(5), "no longer reaches: ['z']" in caplog.text) == (True, True)


@pytest.mark.parametrize("how", ["cancel", "result"])
def test_using_a_call_in_a_handler_acts_on_the_error(app, how):
    def body(job):
        flight = job.start("flight", same.s(1))
        try:
            job.step("hotel", once, "hotel")
        except KeyError:
            getattr(flight, how)()
            raise

    result = start(body)
    app.jobs.retry(result.id)
    go_on(app)
    assert (result.failed(), EVENTS) == (True, ["hotel"])


def test_the_log_says_what_a_job_waits_for(app, caplog):
    with caplog.at_level(logging.INFO):
        start(lambda job: job.wait_for("go"))
    assert ("waits for 'go'" in caplog.text, "ignored" in caplog.text) == (True, False)
