"""Checkpoints, being told to stop, and handing a job back."""

import os
import signal
import time

import pytest
from celery import shared_task
from sqlalchemy import Column, Text, text
from sqlalchemy.orm import DeclarativeBase

from taskqueues import TaskQueuesError, current_job, enqueue
from taskqueues.testing import drain
from tests.project import add, effect, note_start, train, wait_at, write_effect
from tests.support import PATIENCE, until

HAS_TASKS = True


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effects"
    label = Column(Text, primary_key=True)


@shared_task(bind=True, max_lost_deliveries=50)
def epochs(self, count, gate=None):
    job, session = current_job(), self.session
    for epoch in range(job.checkpoint or 0, count):
        session.add(Effect(label=str(epoch)))
        note_start(self, str(epoch))
        if epoch == 2:
            wait_at(gate)
        job.save_checkpoint(epoch + 1)
    session.add(Effect(label="end"))
    return job.attempt


@shared_task(bind=True)
def goes_on_after(self, how):
    job = current_job()
    if job.checkpoint:
        return job.checkpoint
    enqueue(self.session, effect.s("sent"))
    job.save_checkpoint({"at": (1, 2)})
    write_effect(self, "unsaved")
    if how == "retry":
        raise self.retry(countdown=0)
    if how == "replace":
        return self.replace(checkpoint_of.s())
    if how == "hand back":
        try:
            job.hand_back()
        except BaseException:  # noqa: BLE001
            return "swallowed"
    raise ValueError(how)


@shared_task
def checkpoint_of():
    return current_job().checkpoint


@shared_task(bind=True)
def until_stopping(self):
    job = current_job()
    note_start(self, f"from {job.checkpoint}")
    while not (job.stopping or job.checkpoint):
        time.sleep(0.02)
    if job.stopping:
        note_start(self, job.stopping)
        job.save_checkpoint("here")
        note_start(self, "saved")
        job.hand_back()


@shared_task(bind=True, max_lost_deliveries=1)
def deploys(self):
    note_start(self, "deploy")
    wait_at("never")


@shared_task(bind=True)
def saves_badly(self):
    job, errors = current_job(), []
    for value in ({1}, "x" * 2**20):
        try:
            job.save_checkpoint(value)
        except TaskQueuesError as error:
            errors.append(str(error))
    self.session.execute(text("INSERT INTO deferred VALUES (1), (1)"))
    try:
        job.save_checkpoint(1)
    except Exception as error:  # noqa: BLE001
        errors.append(type(error).__name__)
    return errors, job.checkpoint


def labels(world):
    return [each["label"] for each in world.starts()]


def test_a_job_goes_on_from_its_checkpoint_as_often_as_its_task_allows(world, cluster, configure):
    configure(max_lost_deliveries=1)
    cluster.standard()
    result = epochs.delay(4, "gate")
    for deaths in (1, 2):
        until(lambda: len(world.starts("2")) == deaths)  # noqa: B023
        assert world.effects() == {"0": 1, "1": 1}
        os.kill(world.starts()[-1]["pid"], signal.SIGKILL)
    world.open("gate")
    assert result.get(PATIENCE) == 3
    assert labels(world) == list("012223")
    assert world.effects() == dict.fromkeys([*"0123", "end"], 1)


def test_after_a_checkpoint_a_job_holds_no_transaction(world, cluster):
    cluster.standard()
    epochs.delay(4, "gate")
    until(lambda: world.starts("2"))
    assert not world.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2")


@pytest.mark.parametrize(
    ("how", "outcome"),
    [("retry", "retried"), ("hand back", "handed_back"), ("fail", "failed")],
)
def test_every_later_attempt_has_the_checkpoint(app, world, how, outcome):
    result = goes_on_after.delay(how)
    if how == "fail":
        with pytest.raises(ValueError, match="fail"):
            drain()
        app.jobs.retry(result.id)
    drain()
    assert result.get(PATIENCE) == {"at": [1, 2]}
    assert world.outcomes(result) == [outcome, "succeeded"]
    assert world.effects() == {"sent": 1}


def test_a_checkpoint_belongs_to_one_job_and_goes_with_it(app, world):
    replaced = goes_on_after.delay("replace")
    goes_on_after.apply_async(["retry"], task_id="x")
    drain()
    reused = checkpoint_of.apply_async(task_id="x")
    epochs.delay(1)
    drain()
    assert (replaced.get(PATIENCE), reused.get(PATIENCE), world.count("saved")) == (None, None, 1)
    world.advance(2 * 86_400)
    world.prune()
    assert not world.count("saved")


def test_a_checkpoint_that_cannot_be_saved_says_why_and_saves_nothing(world):
    result = saves_badly.delay()
    drain()
    [not_json, too_large, deferred], checkpoint = result.get(PATIENCE)
    assert "the checkpoint cannot be serialised" in not_json
    assert "over the limit of 1,048,576" in too_large
    assert (deferred, checkpoint, world.count("saved")) == ("IntegrityError", None, 0)


def test_a_direct_call_keeps_its_checkpoint_in_memory(world):
    assert (epochs(2), checkpoint_of(), world.count("saved")) == (1, None, 0)
    with pytest.raises(TaskQueuesError, match="no task is running"):
        current_job()


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo", "gevent"])
def test_a_job_hears_of_a_cancel_and_of_a_shutdown(app, world, cluster, configure, pool):
    configure(lease_seconds=600)
    first = cluster.standard(f"--pool={pool}")
    cancelled = until_stopping.delay()
    until(world.starts)
    app.jobs.cancel(cancelled.id)
    until(
        lambda: (
            world.starts("cancelled") and not world.count("ended_jobs", "runs_until IS NOT NULL")
        )
    )

    result = until_stopping.apply_async(expires=3600)
    until(lambda: len(world.starts("from None")) == 2)
    os.kill(first.pid, signal.SIGTERM)
    until(lambda: not first.alive)
    world.advance(7200)
    cluster.plain_worker("second")
    world.reach(result, "succeeded")
    assert labels(world)[1:] == ["cancelled", "from None", "shutdown", "saved", "from here"]
    assert world.outcomes(result) == ["handed_back", "succeeded"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGQUIT])
def test_a_task_that_allows_one_loss_never_starts_twice(world, cluster, how):
    worker = cluster.standard()
    result = deploys.delay()
    [started] = until(world.starts)
    os.kill(started["pid"] if how == signal.SIGKILL else worker.pid, how)
    assert "gave up after 1 lost" in world.reach(result, "failed").error


def test_a_bad_max_lost_deliveries_is_refused(app):
    with pytest.raises(TaskQueuesError, match="max_lost_deliveries=0"):
        app.task(add.run, name="t", max_lost_deliveries=0, shared=False, lazy=False)


def test_each_attempt_records_its_units(app, world, cluster):
    cluster.relay(), cluster.bot("box", "os=gpu", options=["--device=gpu=7"])
    result = train.delay("x", "gate", "retry")
    until(world.starts)
    assert [each.devices for each in app.jobs.history(result.id)] == [{"gpu": ["7"]}]
    world.open("gate")
    world.reach(result, "succeeded")
    assert [each.devices for each in app.jobs.history(result.id)] == [{"gpu": ["7"]}] * 2
