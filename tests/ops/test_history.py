"""History: what is recorded, for how long, and what `stats` and the History page make of it."""

import math
import time

import pytest
from celery import shared_task
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from taskqueues import current_job
from taskqueues.matching import pools
from taskqueues.model.histogram import BOUNDS, Histogram, one_in
from taskqueues.store.stats import record
from taskqueues.testing import drain
from tests.nginx import start_nginx
from tests.ops.conftest import start
from tests.ops.past import ended, record_history
from tests.project import add, boom, flaky, sleeps
from tests.support import PATIENCE, fetch, in_parallel, until

HAS_TASKS = True
HOUR, DAY = 3600, 86_400


@shared_task
def works_and_naps():
    current_job().step("work", time.sleep, 0.3)
    current_job().sleep("nap", 1.5)


def stats(cli, *flags):
    return {row["name"]: row for row in cli("stats", *flags, "--json")}


def about(seconds):
    return pytest.approx(seconds, rel=0.1)


@given(st.lists(st.floats(0.001, 30 * DAY), min_size=1, max_size=50), st.integers(1, 100))
def test_a_percentile_is_within_a_tenth(durations, percent):
    number = sum(one_in(sum(bound <= each for bound in BOUNDS)) for each in durations)
    histogram = Histogram(str(number), max(durations))
    exact = sorted(durations)[math.ceil(len(durations) * percent / 100) - 1]
    assert (histogram.count, histogram.percentile(percent)) == (len(durations), about(exact))


def test_real_jobs_are_recorded_by_a_system_task_and_outlast_pruning(
    app, world, cluster, cli, configure
):
    configure(history_seconds=0.5, prune_seconds=0.5, keep_succeeded_seconds=0)
    cluster.beat(), cluster.bot("b", "pool=farm", "os=a"), cluster.standard()
    world.enqueue_all([add.s(1, 2)] * 300)
    sleeps.apply_async([0.4], dimensions={"pool": "farm", "os": "a"})
    boom.delay("x"), flaky.delay("x", 2), works_and_naps.delay()
    add.apply_async([1, 2], dimensions={"pool": "nobody"}, expires=0.3)
    world.all_ended()
    until(lambda: not world.count("ended_jobs", "state = 'succeeded' AND task LIKE 'tests.%'"))
    until(lambda: stats(cli).get(works_and_naps.name, {}).get("succeeded"))

    found = stats(cli)
    counts = {
        name: [row[each] for each in ("succeeded", "failed", "retried", "expired", "attempts")]
        for name, row in found.items()
    }
    assert counts == {
        add.name: [300, 0, 0, 1, 300],
        sleeps.name: [1, 0, 0, 0, 1],
        boom.name: [0, 1, 0, 0, 1],
        flaky.name: [1, 0, 2, 0, 3],
        works_and_naps.name: [1, 0, 0, 0, 2],
    }
    assert found[sleeps.name]["run"]["max"] >= 0.4
    assert found[works_and_naps.name]["run"]["max"] >= 0.3
    assert stats(cli, "--by=pool").keys() == {"farm", "nobody", "queue:celery"}
    labels = {row["label"] for row in stats(cli, "--by=queue").values()}
    assert labels == {"pool=farm os=a", "pool=nobody", "celery"}


def test_each_attempt_counts_once_however_often_it_is_recorded_or_moved(app, world, cli):
    failing = [boom.delay("x") for _ in range(2)]
    drain(propagate=False)
    app.jobs.retry(failing[0].id), app.jobs.cancel(failing[0].id)
    ended(world, "t", 500, over=5 * HOUR)
    world.advance(5)
    in_parallel(*[lambda: record_history(world)] * 4)
    app.jobs.retry(failing[1].id)
    world.advance(5)
    record_history(world)
    found = stats(cli, "--since=6h")
    assert (found["t"]["succeeded"], found[boom.name]["failed"]) == (500, 2)


def test_periods_and_their_comparison(world, cli):
    for task in ("slower", "same", "starved", "failing"):
        ended(world, task, ago=DAY + 600, ran=2)
    ended(world, "same", 7, ago=20 * DAY)
    ended(world, "same", ran=2), ended(world, "slower", ran=40)
    ended(world, "starved", ran=2, waited=8), ended(world, "failing", ran=2)
    ended(world, "failing", 1, ran=2, state="failed")
    record_history(world)
    rows = cli("stats", "--compare=1d", "--json")
    assert [row["name"] for row in rows] == ["slower", "starved", "failing", "same"]
    assert rows[0]["run"] == {"p50": about(40), "p95": about(40), "max": about(40)}
    assert rows[0]["before"]["run"]["p50"] == about(2)
    assert (rows[1]["wait"]["p95"], rows[2]["change"]) == (about(8), "5% fail, was 0%")
    assert rows[3]["change"] is None
    periods = ("1h", "2d", "30d")
    assert [stats(cli, f"--since={x}")["same"]["succeeded"] for x in periods] == [20, 40, 47]
    assert rows[0]["change"] in cli("stats", "--compare=1d")
    assert "no history for the earlier period" in cli("stats", "--compare=7d")
    assert "history is kept for 70d" in cli("stats", "--since=90d", code=1)
    assert "--since is 'soon'" in cli("stats", "--since=soon", code=1)


def test_history_takes_bounded_space(world, cli, monkeypatch):
    monkeypatch.setattr(record, "MOST_NAMES", 3)
    for number in range(5):
        ended(world, f"t{number}", over=1)
    record_history(world)
    assert sorted(row["succeeded"] for row in stats(cli).values()) == [20, 20, 20, 40]
    steps = []
    for days in (2, 16, 12, 45):
        world.advance(days * DAY)
        record_history(world)
        steps.append({row.step for row in world.sql("SELECT step FROM taskqueues.stats")})
    assert steps == [{HOUR, DAY}, {DAY}, {DAY}, set()]


def test_stats_say_when_nothing_is_recording(world, cli):
    assert "No history has been recorded yet" in cli("stats")
    record_history(world)
    assert cli("stats") == "No job has ended in the last 1h.\n"
    world.advance(600)
    assert "No history has been recorded for 10m" in cli("stats")


def test_a_pool_whose_jobs_never_start_is_the_first_change(world, cli):
    ended(world, "t"), ended(world, "t", ago=DAY + 600)
    world.enqueue_all([add.s(1, 2)] * 3, dimensions={"pool": "macs"})
    world.advance(300)
    record_history(world)
    first = cli("stats", "--by=pool", "--compare=1d", "--json")[0]
    assert (first["name"], first["backlog"]) == ("macs", 3)
    assert first["change"].startswith("oldest job has waited 5m")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_history_page_behind_nginx(world, cluster, page, scratch, width, scheme):
    odd = "<b>mail</b> & 'x'"
    for ago in (10, DAY + 10):
        ended(world, odd, 600, ago=ago, over=HOUR - 120, ran=2 if ago > DAY else 20, spread=0.3)
        ended(world, "steady", 600, ago=ago, over=HOUR - 120)
    record_history(world)
    base = start(cluster, "--url_prefix=flower", "--basic_auth=ops:s3cret")
    proxy = f"proxy_pass {base.removesuffix('/flower')}; proxy_set_header Host $http_host;"
    port = start_nginx(cluster, scratch, f"location /flower/ {{ {proxy} }}")
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"http://127.0.0.1:{port}/flower/history")

    assert page.locator("canvas").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    first = page.locator("tbody tr[data-key]").first
    assert odd in first.inner_text()
    assert "worse:" in first.inner_text()
    first.get_by_role("link", name="Chart").click()
    runs = page.locator("figure", has_text="Run time")
    runs.locator(".u-over").hover()
    median, _, earlier = runs.locator(".u-value").all_inner_texts()[1:]
    assert 15 < float(median.removesuffix("s")) < 25
    assert 2 < float(earlier.removesuffix("s")) < 3
    page.wait_for_selector("#tq-live[data-refreshed]", timeout=PATIENCE * 1000)
    assert page.locator("canvas").count() == 3

    for period in ("6 hours", "day", "week", "30 days"):
        page.get_by_role("link", name=period, exact=True).click()
        page.wait_for_selector("canvas")
    page.locator("tbody tr[data-key]").get_by_role("link", name="1,200").click()
    assert page.get_by_label("Task").input_value() == odd
    page.get_by_role("link", name="Queues", include_hidden=True).dispatch_event("click")
    page.get_by_text("got worse: ").wait_for()
    assert fetch(f"{base}/history?since=1y", "ops:s3cret").status == 400


def test_jobs_that_commit_together_share_their_time_unless_they_are_async(world, cli):
    for task in ("plain", "async"):
        ended(world, task, 10, ran=0.04, over=0)
    ended(world, "far", 10, ran=0.2, over=0)
    world.sql("UPDATE taskqueues.ended_jobs SET attempt_token = CAST(md5(task) AS uuid)")
    record.record(world.db, pools.describe, {"async": True, "far": False})
    runs = {name: row["run"]["p50"] for name, row in stats(cli).items()}
    assert runs == {"plain": about(0.004), "async": about(0.04), "far": about(0.02)}


def test_recording_is_not_stopped_by_the_users_statement_timeout(world, cli, database_url):
    ended(world, "t")
    world.sql(f"""
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_sleep(1.2); RETURN NULL; END $$;
        CREATE TRIGGER slowly AFTER INSERT ON taskqueues.stats EXECUTE FUNCTION slowly();
        ALTER DATABASE {make_url(database_url).database} SET statement_timeout = '1s'
    """)
    world.db.forget_connections()
    record_history(world)
    assert stats(cli)["t"]["succeeded"] == 20


def test_the_run_of_a_job_that_was_handed_back_is_no_wait(app, world, cli):
    ended(world, "t", 1, ran=1, waited=3600)
    world.sql("""
        UPDATE taskqueues.ended_jobs SET attempts = 2;
        INSERT INTO taskqueues.attempts (job_id, number, worker, started_at, ended_at, outcome)
        SELECT id, 1, worker, due_at, started_at - interval '2 seconds', 'handed_back'
        FROM taskqueues.ended_jobs
    """)
    record_history(world)
    assert stats(cli)["t"]["wait"]["max"] == about(2)
    assert cli("jobs", "list", "--json")[0]["waited_seconds"] == about(2)


@pytest.mark.parametrize("is_recorded_between", [False, True])
def test_a_batch_that_was_split_has_taken_up_one_place(world, is_recorded_between):
    world.sql("INSERT INTO taskqueues.batch_tasks VALUES ('split', 8, 1)")
    # It ran for 60 seconds, and committed four jobs after 20 of them, one after 40 and three last.
    for jobs, ran in ((4, 20), (1, 40), (3, 60)):
        ended(world, "split", jobs, ran=ran, ago=20 - ran + 10, over=0)
    world.sql("""
        UPDATE taskqueues.ended_jobs SET attempt_token = CAST(md5('one') AS uuid),
            started_at = taskqueues.now() - interval '30 seconds',
            ended_at = taskqueues.now() - interval '30 seconds' + (ended_at - started_at)
    """)
    ended(world, "split", 1, ran=5, over=0)  # another batch, at the same time
    for _ in range(2):
        if is_recorded_between:
            record_history(world)
        world.advance(20)
    record_history(world)
    totals = "SELECT sum(succeeded), sum(busy) FROM taskqueues.stats WHERE kind = 'task'"
    assert world.sql(f"{totals} AND step = {DAY}") == [(9, pytest.approx(65))]
