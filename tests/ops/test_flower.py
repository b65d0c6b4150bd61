import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from taskqueues import Limit
from taskqueues.ops.labels import MAX_LABEL_VALUES
from taskqueues.testing import drain
from tests.ops.conftest import put_on_probation, start
from tests.project import add, boom
from tests.support import PATIENCE, ROOT, command, declare, fetch, frozen, until

PAGES = ("/queues", "/bots", "/jobs", "/schedules", "/limits")


def metrics(base):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(fetch(f"{base}/metrics").text)
        for sample in family.samples
    }


def test_flowers_own_pages_go_on_working(app, world, cluster):
    base = start(cluster)
    cluster.standard("--task-events")
    assert all(f'href="{path}"' in fetch(f"{base}/workers").text for path in PAGES)

    def in_flowers_own_tab():
        add.delay(1, 2).get(PATIENCE)  # Flower hears only what happens once it has subscribed
        query = "draw=1&start=0&length=9&order[0][column]=0&columns[0][data]=name&order[0][dir]=asc"
        return add.name in fetch(f"{base}/tasks/datatable?{query}&search[value]=").text

    until(in_flowers_own_tab)


def test_login_prefix_paging_and_bad_requests(app, world, cluster, postgres):
    world.enqueue_all([add.s(1, 2)] * 60)
    base = start(cluster, "--basic_auth=ops:s3cret", "--url_prefix=flower")
    assert base.endswith("/flower")
    assert {fetch(base + path).status for path in (*PAGES, "/jobs/x")} == {401}

    def get(path):
        return fetch(base + path, "ops:s3cret")

    first, second = get("/jobs?state=pending").text, get("/jobs?state=pending&page=2").text
    assert (first.count('href="/flower/jobs/'), second.count('href="/flower/jobs/')) == (50, 10)
    assert ('rel="next"' in first, 'rel="next"' in second) == (True, False)
    assert get("/taskqueues/pages.css").status == 200
    for path in ("/jobs?page=0", "/jobs?page=x", "/jobs?state=x", "/bots?has=os", "/jobs/%00"):
        assert get(path).status == 400
    assert {get(path).status for path in ("/jobs/none", "/schedules/x")} == {404}
    postgres.kill()
    assert get("/bots").status == 503
    until(lambda: metrics(base)["taskqueues_up",] == 0)
    postgres.start()
    until(lambda: metrics(base)["taskqueues_up",] == 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--address=0.0.0.0"], "would let anyone"),
        (["--address=0.0.0.0", "--basic_auth="], "would let anyone"),
        (["--basic_auth=admin:"], "without a password"),
        (["--basic_oath=a:s3cret"], "not one of Flower's options"),
        (["--port=many"], "cannot be read"),
    ],
)
def test_refused_options(app, options, message):
    done = command("flower", *options)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr
    assert "s3cret" not in done.stderr


def test_metrics(app, world, cluster):
    app.matcher.assert_bot({"id": "b", "pool": "farm", "os": "a"})
    world.enqueue_all([add.s(1, 2)] * 5, dimensions={"pool": "farm", "os": "a"})
    world.enqueue_all([add.s(1, 2)] * 4, dimensions={"pool": "farm", "os": "b"})
    for n in range(MAX_LABEL_VALUES + 20):
        world.enqueue(add.s(1, 2), dimensions={"pool": f"p{n}"})
    app.crons.start("c", "with 10s interval", add.s(1, 2))
    app.cursors.set("export", world.value("SELECT now()"))
    world.advance(100)
    base = start(cluster)
    found = until(lambda: (found := metrics(base))["taskqueues_up",] and found)
    assert found["taskqueues_backlog_jobs", "farm"] == 9
    assert found["taskqueues_unserved_jobs", "farm"] == 4
    assert found["taskqueues_live_bots", "farm"] == 1
    assert found["taskqueues_role_processes", "relay"] == 0
    assert found["taskqueues_recent_failures", "failed"] == 0
    for series in (
        ("taskqueues_oldest_wait_seconds", "farm"),
        ("taskqueues_relay_lag_seconds",),
        ("taskqueues_cron_lag_seconds", "c"),
        ("taskqueues_cursor_lag_seconds", "export"),
    ):
        assert found[series] >= 90
    backlog = {key: value for key, value in found.items() if key[0] == "taskqueues_backlog_jobs"}
    assert len(backlog) == MAX_LABEL_VALUES + 1
    assert sum(backlog.values()) == world.count("jobs")


def test_every_series_that_the_shipped_files_and_the_docs_name_exists(app, world, cluster):
    base = start(cluster)
    until(lambda: metrics(base)["taskqueues_up",])
    for vram, jobs in (("16", 2), ("80", 3)):
        world.enqueue_all([add.s(1, 2)] * jobs, dimensions={"pool": "farm", "vram": vram})
    world.enqueue_all([add.s(1, 2), add.s(1, 2), boom.s("x")])
    world.enqueue_all([declare(app, "slow", Limit("vendor", rate="1/d", per="t")).s()] * 3)
    drain(propagate=False)
    app.jobs.pause(dimensions={"vram": "16"})
    app.jobs.pause(task=add.name, dimensions={"vram": "16"})
    app.limits.pause("vendor", 600)
    app.limits.pause("vendor", 600, key="acme")
    app.crons.start("c", "@daily", add.s(1, 2))
    app.cursors.set("export", world.value("SELECT now()"))
    put_on_probation(world, "b")
    world.advance(10)
    found = until(
        lambda: (
            (found := metrics(base)).get(("taskqueues_cursor_lag_seconds", "export"), 0) >= 10
            and found
        )
    )
    assert found["taskqueues_queue_backlog_jobs", "pool=farm vram=80"] == 3
    assert found["taskqueues_queue_held_jobs", "pool=farm vram=16"] == 2
    assert found["taskqueues_paused_jobs", "dimension vram=16"] == 2
    assert found["taskqueues_paused_jobs", f"task {add.name}, dimension vram=16"] == 2
    assert found["taskqueues_on_probation", "b", "", "OSError"] == 1
    assert found["taskqueues_limited_jobs", "vendor"] == 2
    assert 0 < found["taskqueues_limit_pause_seconds", "vendor"] <= 590
    assert found["taskqueues_limit_paused_keys", "vendor"] == 1
    assert found["taskqueues_jobs_ended_total", "failed", boom.name] == 1
    assert found["taskqueues_job_run_seconds_count", add.name] == 2
    assert found["taskqueues_job_wait_seconds_sum", add.name] > 0
    assert metrics(base)["taskqueues_jobs_ended_total", "succeeded", add.name] == 2

    rules = yaml.safe_load((ROOT / "monitoring/alerts.yml").read_text())["groups"][0]["rules"]
    panels = json.loads((ROOT / "monitoring/grafana.json").read_text())["panels"]
    queries = [each["expr"] for each in (*rules, *(t for p in panels for t in p["targets"]))]
    runbook = (ROOT / "docs/operations.md").read_text()
    manual = (ROOT / "docs/metrics.md").read_text()
    named = set(re.findall(r"taskqueues_\w+", " ".join([*queries, runbook, manual])))
    assert len(named) > 15
    assert named <= {name for name, *_ in found}
    assert all(f"`{rule['alert']}`" in runbook for rule in rules)


def test_pages_answer_while_a_server_is_frozen(app, world, cluster, redis, postgres):
    waiting, base = world.enqueue(add.s(1, 2)), start(cluster)
    with frozen(redis):
        for path in (*PAGES[1:], f"/jobs/{waiting.id}"):
            until(lambda path=path: "Redis is unavailable" in fetch(base + path).text)
        assert "for its turn" not in fetch(f"{base}/jobs/{waiting.id}").text
    with frozen(postgres):
        assert "has not answered in 5 seconds" in fetch(f"{base}/bots").text
