"""Finding the jobs that wait or run for long, and what they wait for."""

import re
from datetime import timedelta

import pytest
from celery import group, shared_task
from playwright.sync_api import expect

from taskqueues import Slice, TaskQueuesError
from taskqueues.store.queries import longest
from taskqueues.testing import drain
from tests.cli.test_workflows import later
from tests.ops.conftest import start
from tests.ops.test_pages import MARKUP, press
from tests.ops.workflows import function, started
from tests.project import add, auto, echo, effect
from tests.support import fetch, until


@shared_task(bind=True)
def retries_later(self):
    raise self.retry(exc=KeyError("k"), countdown=600)


def ids(app, **filters):
    return {job.id for job in app.jobs.list(**filters)}


def test_the_list_says_what_each_job_waits_for(app, cli, world):
    waiting = {
        "event ok '%": function(("wait_for", "ok '%", None)),
        "event other": function(("wait_for", "other", 600)),
        "sleep soak": function(("sleep", "soak", 600)),
        "call test": function(("call", "test", group(later("a"), later("b")))),
        "its due time": app.AsyncResult("a"),
        "a retry": started(retries_later.s()),
        "a worker": echo.delay(),
        "the end of a pause": echo.apply_async(queue="paused"),
    }
    app.jobs.pause(queue="paused")
    world.advance(60)
    listed = {job["id"]: job for job in cli("jobs", "list", "--json")}
    assert [listed[result.id]["waits_for"] for result in waiting.values()] == list(waiting)
    assert listed[waiting["a worker"].id]["waited_seconds"] >= 60
    assert (listed["a"]["waited_seconds"], listed["a"]["ran_seconds"]) == (None, None)
    assert "event ok '%" in cli("jobs", "list", "--waiting-for", "ok '%")
    assert ids(app, waiting_for="ok '%") == {waiting["event ok '%"].id}
    assert not ids(app, waiting_for="%") | ids(app, waiting_for="other", state="succeeded")

    for some_id in ("a", "'a'", waiting["call test"].id):
        assert ids(app, workflow=some_id) == {"a", "b", waiting["call test"].id}
    assert len(cli("jobs", "list", "--workflow=b", "--json")) == 3
    assert not ids(app, workflow="none")
    assert app.jobs.cancel_many(waiting_for="other") == app.jobs.count(state="cancelled") == 1
    assert app.jobs.cancel_many(workflow="a") == 3


def test_an_id_in_quotes_is_found_unless_another_job_has_the_quotes(cli):
    started(later("a"))
    assert cli("jobs", "show", "'a'", "--json")["id"] == "a"
    started(later("'a'"))
    assert cli("jobs", "show", "'a'", "--json")["id"] == "'a'"


@pytest.mark.parametrize("is_registered", [False, True])
def test_a_pool_is_named_as_in_the_metrics(app, cli, world, is_registered):
    routes = {name: {"dimensions": {"pool": name}} for name in ("lab", "lab.x", "a b", "a_b")}
    routes |= {"id:*": {"dimensions": {"id": "bot"}}, "queue:lab": {"queue": "lab"}}
    routes["sliced"] = {"slices": [Slice({"pool": "sliced"}, 600, wait_for_capacity=True)]}
    for name, options in routes.items():
        world.enqueue(add.s(1, 2), task_id=name, **options)
    drain()
    for options in routes.values() if is_registered else ():
        if "dimensions" in options:
            app.matcher.assert_task(options["dimensions"])
    if not is_registered:
        world.sql("DELETE FROM taskqueues.queues")
    for name in routes:
        assert ids(app, pool=name) == {name}
    assert [job["id"] for job in cli("jobs", "list", "--pool=lab", "--json")] == ["lab"]


def test_explain_names_the_jobs_that_hold_the_workers(app, cli, world, cluster, page):
    cluster.relay()
    bot = cluster.bot("lab-1", "pool=lab", options=["--concurrency=1"])
    base, in_lab = start(cluster), {"dimensions": {"pool": "lab"}}
    long = world.enqueue(effect.s("long", "gate"), **in_lab)
    world.reach(long, "running")
    urgent = world.enqueue(echo.s(), priority=9, **in_lab)
    why = cli("explain", urgent.id, "--json")
    assert why["summary"].endswith("Its workers are running 1 job.")
    assert [job["id"] for job in why["occupants"]] == [long.id]
    assert re.search(f"{long.id} .* has been running on", cli("explain", urgent.id))

    assert ids(app, running_over=0, pool="lab") == {long.id}
    assert not ids(app, running_over=timedelta(hours=1))
    [running] = cli("jobs", "list", "--running-over=0s", "--pool=lab", "--json")
    assert running["ran_seconds"] > 0
    assert long.id in fetch(f"{base}/jobs?running_over=0s&sort=ran").text
    with pytest.raises(TaskQueuesError, match="running_over"):
        app.jobs.list(running_over=-1)

    page.goto(f"{base}/jobs/{urgent.id}")
    page.get_by_role("link", name=long.id).click()
    page.wait_for_url(f"{base}/jobs/{long.id}")
    world.open("gate")
    world.reach(long, "succeeded")
    bot.stop()
    until(lambda: not world.count("bots"))
    page.reload()
    for link in page.locator("#tq-live a").all():
        assert fetch(link.evaluate("link => link.href")).status == 200


def test_the_page_sorts_and_says_when_it_has_not_read_every_job(app, world, cluster, page):
    approval = function(("wait_for", MARKUP, None))
    # The older a job is, the longer it ran. Job 7 waited longest.
    world.sql(f"""
        WITH job AS (
            INSERT INTO taskqueues.ended_jobs (
                id, task, state, queue, attempts, lost, outcome, due_at, started_at, ended_at)
            SELECT 'j' || n, 't', 'succeeded', 'q', 1, 0, 'succeeded',
                start - CAST(n = 7 AS int) * interval '1 hour', start, now() - n * interval '1s'
            FROM generate_series(1, {longest.MOST_READ + 5}) AS n,
                LATERAL (SELECT now() - n * interval '2s' AS start) AS times
            RETURNING id)
        INSERT INTO taskqueues.payloads (id, task, envelope, body, priority)
        SELECT id, 't', '{{}}', '[]', 0 FROM job
    """)
    base, rows = start(cluster, "--url_prefix=flower"), page.locator("tbody tr")
    page.goto(f"{base}/jobs")
    page.get_by_role("link", name=f"event {MARKUP}").click()
    expect(rows).to_have_text([re.compile(approval.id)])

    page.goto(f"{base}/jobs?pool=queue:q")
    page.get_by_role("link", name="longest wait").click()
    expect(rows.first).to_contain_text(re.compile(r"j7\s[\s\S]*1h 0m"))
    page.get_by_role("link", name="longest run").click()
    expect(rows.first).to_contain_text("j10000")
    expect(page.get_by_text("sorts only the latest 10,000")).to_be_visible()
    page.get_by_role("link", name="Next").click()
    expect(rows.first).to_contain_text("j9950")
    page.get_by_label("Until").fill("2h")
    press(page, "Search")
    expect(rows.first).to_contain_text("j10005")
    expect(page.get_by_text("sorts only the latest")).to_have_count(0)
    for wrong in ("sort=id", "running_over=long"):
        assert fetch(f"{base}/jobs?{wrong}").status == 400


def deep_inside():
    raise KeyError("first")


@shared_task(bind=True)
def retries_after_its_handler(self):
    try:
        deep_inside()
    except KeyError as error:
        reason = error
    if not self.request.retries:
        raise self.retry(exc=reason, countdown=0)


def test_a_retried_attempt_has_its_traceback(cli, world, cluster):
    results = {"in deep_inside": retries_after_its_handler.delay(), "in auto": auto.delay()}
    until(lambda: drain() is not None and not world.count("live_jobs"))
    base = start(cluster)
    for frame, result in results.items():
        assert frame in cli("jobs", "show", result.id)
        assert frame in fetch(f"{base}/jobs/{result.id}").text
