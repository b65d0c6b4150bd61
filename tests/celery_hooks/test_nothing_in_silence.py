"""What Celery allows works as a job, or says what to do instead."""

import warnings

import pytest
from celery import chord, shared_task, signals
from celery.exceptions import ChordError, Ignore, Retry, TaskRevokedError
from pydantic import BaseModel

from taskqueues import App, TaskIdInUse, TaskQueuesError, enqueue_many
from taskqueues.testing import drain
from tests.project import add, counted, echo, folder, note_start, total
from tests.support import PATIENCE, until

HAS_TASKS = True


class Point(BaseModel):
    x: int


@shared_task(bind=True)
def retries_each(self, items, then_raises=False):
    if self.request.retries:
        return note_start(self, *items)
    for item in items[: -1 if then_raises else None]:
        self.retry([[item]], countdown=0, throw=False)
    if then_raises:
        raise self.retry([items[-1:]], countdown=0)
    return None


@shared_task(bind=True)
def declines(self, state=None, unless="accepted"):
    if (folder() / unless).exists():
        return 1
    if state:
        error = ValueError("card")
        self.update_state(state=state, meta=error if state == "FAILURE" else {"why": "card"})
    raise Ignore


@shared_task(pydantic=True)
async def moved(point: Point) -> Point:
    return Point(x=point.x + 1)


@signals.task_received.connect
def note_errbacks(request, **_):
    for errback in request.errbacks or ():
        (folder() / "received").write_text(errback["task"])


@shared_task
def sends_no_retry():
    raise Retry


@shared_task
def returns_a_set():
    return {1}


@pytest.mark.parametrize("then_raises", [False, True])
def test_each_of_several_retries_runs(world, cluster, then_raises):
    cluster.standard()
    retries_each.delay(list("abc"), then_raises)
    until(lambda: len(world.starts()) == 3)
    world.all_ended()
    assert sorted(each["label"] for each in world.starts()) == list("abc")


def test_a_state_that_a_task_stores_outlasts_its_ignore(world, cluster):
    cluster.standard()
    result = declines.delay("DECLINED")
    world.reach(result, "succeeded")
    assert (result.state, result.info) == ("DECLINED", {"why": "card"})


def test_ignore_cuts_the_rest_of_a_workflow_off_until_it_is_retried(app, world, cluster, cli):
    cluster.standard()
    states = [None, "DECLINED", "FAILURE"]
    chains = [(declines.s(state) | add.s(1) | add.s(1)).delay() for state in states]
    chords = [chord([declines.s(state), counted.s("x")], total.s()).delay() for state in states]
    errors = [TaskRevokedError, TaskRevokedError, ValueError, *[ChordError] * 3]
    for result, error in zip(chains + chords, errors, strict=True):
        with pytest.raises(error):
            app.AsyncResult(result.id).get(PATIENCE)
        assert "cut" in cli("jobs", "tree", result.id)
    assert chains[1].parent.parent.info == {"why": "card"}
    world.open("accepted")
    for result in chains + chords:
        app.jobs.retry(result.id)
    assert [app.AsyncResult(each.id).get(PATIENCE) for each in chains + chords] == [3] * 3 + [2] * 3


def test_a_chord_that_ignore_has_cut_off_is_pruned(world, cluster):
    cluster.standard()
    chord([declines.s(), counted.s("x")], total.s()).delay().get(PATIENCE, propagate=False)
    until(lambda: not world.count("live_jobs", "task NOT LIKE '%tidy%'"))
    world.advance(15 * 86_400)
    world.prune()
    assert (world.count("chords"), world.count("jobs", "task LIKE 'tests.%'")) == (0, 0)


def test_results_that_are_not_plain_data(world, cluster):
    cluster.standard()
    assert moved.delay({"x": 1}).get(PATIENCE) == {"x": 2}
    assert "set ignore_result=True" in world.reach(returns_a_set.delay(), "failed").error
    world.reach(returns_a_set.apply_async(ignore_result=True), "succeeded")


@pytest.mark.parametrize(
    ("option", "meant"),
    [("delay", "countdown="), ("run_at", "eta="), ("depends_on", "chain"), ("tag", "tags=")],
)
def test_a_likely_mistake_is_warned_of_once(app, world, option, meant):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        world.enqueue(echo.s(), **{option: 1})
        echo.apply_async(**{option: 1}, priority=1)
        with app.engine.begin() as connection:
            enqueue_many(connection, [echo.s()] * 2, **{option: 1}, app_id="billing")
    [warning] = caught
    assert f"{option}=, which does nothing" in str(warning.message)
    assert meant in str(warning.message)


def test_a_live_jobs_id_is_refused_with_an_error_of_its_own(world):
    echo.apply_async(task_id="x")
    with pytest.raises(TaskIdInUse):
        echo.apply_async(task_id="x")


def test_send_task_takes_celerys_positional_arguments(app, world):
    result = app.send_task(add.name, [1, 2], {}, None, None, "x", None, None, None, None, 60)
    assert (result.id, world.count("live_jobs", "expires_at IS NOT NULL")) == ("x", 1)
    with pytest.raises(TypeError):
        app.send_task(add.name, [1, 2], args=[3, 4])


def test_what_only_plain_celery_can_send_is_refused_with_the_remedy(world):
    other = App(broker="amqp://localhost", set_as_current=False)
    with other, pytest.raises(TaskQueuesError, match=r"only Redis.*outbox=False"):
        other.send_task("any")
    with pytest.raises(TaskQueuesError, match="outbox=False"):
        echo.apply_async(serializer="pickle")
    assert not world.count("jobs")


def test_task_received_sees_a_jobs_errbacks(world, cluster):
    cluster.standard()
    world.reach(returns_a_set.apply_async(link_error=moved.s()), "failed")
    assert (world.folder / "received").read_text() == moved.name


def test_a_retry_that_was_never_sent_fails_its_job(app):
    sends_no_retry.delay()
    [job] = drain(propagate=False)
    assert job.state == "failed"
    assert "no retry was sent" in job.error
