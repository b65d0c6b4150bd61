"""How busy a queue's workers are, how many it needs, and which jobs are overdue."""

import pytest
from celery import shared_task

from taskqueues import current_job
from taskqueues.testing import drain
from tests.ops.conftest import metrics, put_on_probation, start
from tests.ops.past import ended, record_history
from tests.project import add, effect, train
from tests.support import fetch, until

HAS_TASKS = True


@shared_task
def awaits_approval():
    return current_job().wait_for("approval of order 7")


def queue(cli, name="celery"):
    return next(row for row in cli("queues", "--json") if row["name"].startswith(name))


@pytest.mark.parametrize(
    ("ran", "places", "workers", "takes"), [(600, 42, 21, 12_000), (30, 6, 3, 600)]
)
def test_the_workers_that_a_backlog_needs_follow_its_run_times(
    world, cluster, cli, ran, places, workers, takes
):
    ended(world, effect.name, ago=900, ran=ran)
    record_history(world)
    cluster.standard()
    world.enqueue_all([effect.s("x", "never")] * 42)
    until(lambda: len(world.starts()) == 2)
    found = until(lambda: queue(cli)["busy"] and queue(cli))
    assert (found["busy"], found["places_needed"], found["workers_needed"]) == (1, places, workers)
    assert found["backlog_seconds"] == pytest.approx(takes)
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_needed_places", "queue:celery")) == places)
    shown = fetch(f"{base}/queues").text
    assert f"behind: needs {workers}" in shown
    assert ("The queue celery is behind" in shown) == (takes > 900)


def test_a_bots_places_are_those_that_its_resources_allow(app, world, cluster, cli):
    cluster.relay()
    cluster.bot("box", "os=gpu", options=["-c", "4", "--device=gpu=0,1"])
    train.delay("x", "never")
    until(world.starts)
    assert queue(cli, "dim.")["busy"] == 0.5
    world.enqueue_all([train.s("x", "never")] * 5)
    until(lambda: len(world.starts()) == 2)
    assert queue(cli, "dim.")["workers_needed"] == 3


def test_a_queue_whose_units_are_all_quarantined_is_unserved(app, world, cluster, cli):
    cluster.relay()
    cluster.bot("box", "os=gpu", "id=box", options=["--device=gpu=0,1"]).wait_ready()
    train.delay("first").get(60)
    for unit in "01":
        app.matcher.quarantine("box", device=f"gpu={unit}", wait=True)
    train.delay("x")
    assert not queue(cli, "dim.")["served"]
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_unserved_jobs", "default")) == 1)


def test_a_job_that_runs_far_longer_than_usual_is_pointed_out(world, cluster, cli, configure):
    configure(lease_seconds=3600)
    ended(world, effect.name, 3, ran=20)
    ended(world, effect.name, 100, ran=0.2)
    ended(world, effect.name, 2, ran=9000)
    record_history(world)
    cluster.standard()
    hung = effect.delay("x", "never")
    until(world.starts)
    world.advance(60)
    assert cli("status", "--json", code=3)["long_runs"] == []
    cli("explain", hung.id)
    world.advance(60)
    said = f"The job {hung.id} of {effect.name} has run on w@local for 2m"
    assert said in cli("status", code=3)
    assert "that task's runs rarely take over" in cli("explain", hung.id, code=3)
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_long_running_jobs", effect.name)) == 1)
    assert said in fetch(f"{base}/queues").text


def test_a_job_that_has_waited_long_for_an_event_is_pointed_out(world, cluster, cli):
    oldest = awaits_approval.delay()
    drain()
    world.advance(3600)
    awaits_approval.delay()
    drain()
    assert cli("status", "--json", code=3)["long_waits"] == []
    world.advance(2 * 86_400)
    said = f"The job {oldest.id} has waited 2d 1h for the event 'approval of order 7'. In all, 2"
    assert said in cli("status", code=3)
    assert "has waited 2d 1h" in cli("explain", oldest.id, code=3)
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_long_waiting_jobs",)) == 2)
    assert "waiting_for=approval+of+order+7" in fetch(f"{base}/queues").text
    assert "order 7" not in fetch(f"{base}/metrics").text


def test_the_metrics_hold_no_tags_value_and_no_errors_text(app, world, cluster):
    for tenant in ("acme", "globex"):
        add.apply_async([1, 2], tags={"tenant": tenant})
        app.jobs.pause(tags={"tenant": tenant})
    put_on_probation(world, "remote", "acme has no credit")
    put_on_probation(world, "other", "acme: OSError")
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_paused_jobs", "tag tenant=*")) == 2)
    assert metrics(base)["taskqueues_on_probation", "remote", "", ""] == 1
    assert "acme" not in fetch(f"{base}/metrics").text


def test_a_functions_run_time_in_the_metrics_is_that_of_all_its_attempts(app, world, cluster):
    base = start(cluster)
    until(lambda: metrics(base).get(("taskqueues_up",)))
    result = awaits_approval.delay()
    drain()
    world.sql("UPDATE taskqueues.attempts SET started_at = started_at - interval '100 seconds'")
    app.jobs.emit("approval of order 7", to=result.id)
    drain()
    world.advance(5)
    series = "taskqueues_job_run_seconds_sum", awaits_approval.name
    assert 100 < until(lambda: metrics(base).get(series)) < 160


def test_a_running_batch_takes_up_one_place(world, cli):
    world.enqueue_all([add.s(1, 2)] * 32)
    world.sql("""
        UPDATE taskqueues.live_jobs SET token = CAST(md5('one') AS uuid), queued_at = now(),
            lease_expires_at = now(), started_at = now(), worker = 'w'
    """)
    assert (queue(cli)["running"], queue(cli)["places_needed"]) == (32, 1)
