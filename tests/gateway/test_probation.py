"""Probation of remote bots. `test_working.py` has one that is plainly broken."""

from celery import shared_task

from tests.support import PATIENCE, until

HAS_TASKS = True
OFFICE = {"dimensions": {"pool": "office"}}


@shared_task(bind=True)
def polls_once(self, reports=False):
    try:
        return 1 / self.request.retries
    except ZeroDivisionError as error:
        raise self.retry(exc=error if reports else None, countdown=0) from error


def test_a_remote_workers_retry_is_a_failure_only_with_exc(world, gateway):
    token = gateway.client("office", "--work", "office")
    gateway.cluster.worker("mac", "--concurrency=1", env=token.env)
    assert polls_once.apply_async(**OFFICE).get(PATIENCE) == 1
    assert not world.count("streaks")
    assert polls_once.apply_async([True], **OFFICE).get(PATIENCE) == 1
    assert world.count("streaks")


def test_a_long_job_does_not_keep_a_remote_bot_from_its_trial(app, world, gateway):
    office = gateway.client("office", "--work", "office")
    for _ in range(40):
        app.send_task("resize", **OFFICE)
    assert office.claim("resize", bot="bad")

    def fail_one():
        office.on(*office.claim("resize", bot="good"), "end", result=None)
        for attempt in office.claim("resize", bot="bad", wait=0.5):
            office.on(attempt, "end", error="no disk")
        return world.count("streaks", "probation_since IS NOT NULL")

    until(fail_one)
    world.sql("UPDATE taskqueues.streaks SET trial_at = taskqueues.now()")
    assert office.claim("resize", bot="bad")
    assert office.claim("resize", bot="bad", wait=0.5) == []
