"""Code outside the steps runs in every attempt. What would go wrong unnoticed is refused."""

from functools import cached_property

import pytest
from celery import group
from sqlalchemy import Column, Integer, Text, select
from sqlalchemy.orm import declarative_base

from taskqueues import enqueue
from tests.workflows.bodies import (
    EVENTS,
    MENDED,
    fails_until_mended,
    go_on,
    note,
    runs,
    same,
    start,
)


class Order(declarative_base()):
    __tablename__ = "orders"
    id = Column(Integer, primary_key=True)
    status = Column(Text)

    @cached_property
    def label(self):
        return f"order {self.status}"


@pytest.fixture
def orders(app):
    Order.metadata.create_all(app.engine)

    def read():
        with app.engine.connect() as connection:
            return [
                tuple(row)
                for row in connection.execute(select(Order.id, Order.status).order_by(Order.id))
            ]

    return read


def sends_in_finally(job):
    try:
        job.sleep("first", 10)
    finally:
        same.delay(1)


@pytest.mark.parametrize(
    "send",
    [
        lambda job: same.delay(1),
        lambda job: same.app.send_task(same.name, [1]),
        lambda job: group([same.s(1)]).delay(),
        lambda job: same.apply_async([1], key=job.id),
        sends_in_finally,
    ],
)
def test_a_function_that_would_send_a_job_again_after_a_wait_fails(app, world, send):
    result = start(lambda job: (send(job), job.sleep("z", 10)))
    go_on(app, 10)
    assert f"has sent {same.name!r} outside a step" in world.job(result).error
    assert (result.failed(), app.jobs.count(task=same)) == (True, 1)


@pytest.mark.parametrize(
    "send",
    [
        lambda job: job.step("send", lambda: same.delay(1).id),
        lambda job: job.step("send", runs.after_commit, lambda: same.delay(1)),
        lambda job: enqueue(job.session, same.s(1)),
        lambda job: same.apply_async([1], idempotency_key=job.id),
        lambda job: job.call("call", same.s(1)),
        lambda job: job.defer("defer", same.s(1)),
    ],
)
def test_a_send_that_happens_once_may_come_before_a_wait(app, send):
    result = start(lambda job: (send(job), job.sleep("z", 10), "done")[-1])
    go_on(app, 10)
    assert (result.get(5), app.jobs.count(task=same)) == ("done", 1)


def test_a_function_that_would_emit_to_a_job_again_fails(app, world):
    other = start(lambda job: [job.wait_for("say"), job.wait_for("say")])
    result = start(lambda job: (app.jobs.emit("say", 1, to=other.id), job.sleep("z", 10)))
    go_on(app, 10)
    assert "has sent 'say' outside a step" in world.job(result).error
    assert not other.ready()


def test_a_checkpoint_keeps_a_send_from_being_repeated(app):
    def body(job):
        for page in range(job.checkpoint or 0, 3):
            same.delay(page)
            job.save_checkpoint(page + 1)
            job.sleep(f"rest {page}", 10)

    result = start(body)
    for _ in range(3):
        go_on(app, 10)
    assert (result.successful(), app.jobs.count(task=same)) == (True, 3)


def test_a_function_may_send_after_its_last_wait(app):
    result = start(lambda job: (job.sleep("z", 10), same.delay(1).id)[-1])
    go_on(app, 10)
    assert app.AsyncResult(result.get(5)).get(5) == 1


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda job, order: order.id,
        lambda job, order: setattr(order, "status", "paid"),
        lambda job, order: job.step("pay", setattr, order, "status", "paid"),
        lambda job, order: job.session.add(order),
    ],
)
def test_an_object_from_outside_a_step_is_refused_after_a_wait(app, world, orders, use, flushes):
    def body(job):
        job.session.add(order := Order(status="new"))
        if flushes:
            job.session.flush()
        job.sleep("z", 10)
        return use(job, order)

    result = start(body)
    go_on(app, 10)
    assert "this Order was inserted outside a step" in world.job(result).error
    app.jobs.retry(result.id)
    go_on(app)
    assert (app.AsyncResult(result.id).failed(), orders()) == (True, [(1, "new")])


def test_such_an_object_can_be_used_before_the_wait_and_read_after_it(app, orders):
    def body(job):
        job.session.add(order := Order(status="new"))
        job.session.flush()
        charge = job.start("charge", same.s(order.id).set(countdown=10))
        order.status = "charged"
        note(order.id)
        job.session.add(own := Order(id=77))
        return charge.result(), order.label, own.id

    result = start(body)
    go_on(app, 10)
    assert (result.get(5), orders()) == ([1, "order charged", 77], [(1, "charged"), (77, None)])


def test_a_number_that_happens_to_equal_the_discarded_id_is_no_mistake(app, orders):
    def body(job):
        job.session.add(order := Order(status="new"))
        job.session.flush()
        job.sleep("z", 10)
        return [order.status, *(job.step(f"page {n}", int, n) for n in range(4))]

    result = start(body)
    go_on(app, 10)
    assert result.get(5) == ["new", 0, 1, 2, 3]


def test_no_step_runs_after_such_an_object_has_been_changed(app, orders):
    def body(job):
        job.session.add(order := Order(status="new"))
        job.sleep("z", 10)
        order.status = "paid"
        job.step("charge", note, "charged")

    result = start(body)
    go_on(app, 10)
    assert (result.failed(), EVENTS) == (True, [])


def test_a_step_that_is_retried_is_not_given_the_id_of_a_discarded_row(app, world, orders):
    def body(job):
        job.session.add(order := Order(status="new"))
        job.session.flush()
        job.step("charge", fails_until_mended, order.id)

    result = start(body)
    app.jobs.retry(result.id)
    go_on(app)
    assert "this Order was inserted outside a step" in world.job(result).error
    assert EVENTS == [1]


def test_a_guard_may_end_a_function_whose_only_step_has_failed(app):
    result = start(lambda job: "x" in MENDED or job.step("x", fails_until_mended, "x"))
    MENDED.add("x")
    app.jobs.retry(result.id)
    go_on(app)
    assert app.AsyncResult(result.id).get(5) is True


@pytest.mark.parametrize("defers", [False, True])
def test_a_guard_that_a_step_has_tripped_does_not_pass_for_success(app, world, defers):
    def body(job):
        if defers:
            job.defer("clean", same.s(1))
        if "paid" in EVENTS:
            return
        job.step("pay", note, "paid")
        job.sleep("z", 10)
        job.step("ship", note, "shipped")

    result = start(body)
    go_on(app, 10)
    assert result.failed()
    assert "has returned before its first part" in world.job(result).error
