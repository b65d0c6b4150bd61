"""The series of real Flowers, and what Prometheus makes of the shipped rules and dashboard."""

import json
import re
import subprocess

import pytest
import yaml

from taskqueues import Limit
from taskqueues.local.child import Child
from taskqueues.ops.metrics import MAX_LABEL_VALUES
from taskqueues.testing import drain
from tests.ops.conftest import metrics, put_on_probation, start
from tests.project import add, boom
from tests.support import ROOT, declare, fetch, free_port, frozen, program, until

RULE_FILE = ROOT / "monitoring/alerts.yml"
RULES = yaml.safe_load(RULE_FILE.read_text())["groups"][0]["rules"]
PANELS = {
    (panel["title"], target["refId"]): target["expr"]
    for panel in json.loads((ROOT / "monitoring/grafana.json").read_text())["panels"]
    for target in panel["targets"]
}


def scrape_with(base, *key):
    """Return the first scrape in which this series is above zero."""
    return until(lambda: (found := metrics(base)).get(key) and found)


def test_gauges(app, world, cluster):
    app.matcher.assert_bot({"id": "b", "pool": "farm", "os": "a"})
    world.enqueue_all([add.s(1, 2)] * 5, dimensions={"pool": "farm", "os": "a"})
    world.enqueue_all([add.s(1, 2)] * 4, dimensions={"pool": "farm", "os": "b"})
    for n in range(MAX_LABEL_VALUES + 20):
        world.enqueue(add.s(1, 2), dimensions={"pool": f"p{n}"})
    app.crons.start("c", "with 10s interval", add.s(1, 2))
    app.cursors.set("export", world.value("SELECT now()"))
    world.advance(100)
    found = scrape_with(start(cluster), "taskqueues_up")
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
    scrape_with(base, "taskqueues_up")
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
    put_on_probation(world, "b")
    world.advance(10)
    app.cursors.set("export", world.value("SELECT now()"))
    scrape_with(base, "taskqueues_jobs_ended_total", "failed", boom.name)
    found = scrape_with(base, "taskqueues_cursor_lag_seconds", "export")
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

    queries = [*(rule["expr"] for rule in RULES), *PANELS.values()]
    runbook = (ROOT / "docs/operations.md").read_text()
    manual = (ROOT / "docs/metrics.md").read_text()
    named = set(re.findall(r"taskqueues_\w+", " ".join([*queries, runbook, manual])))
    assert len(named) > 15
    # `test_load.py` has the series that needs a hung job.
    assert named - {"taskqueues_long_running_jobs"} <= {name for name, *_ in found}
    assert all(f"`{rule['alert']}`" in runbook for rule in RULES)


def ended(found, task, state):
    return found.get(("taskqueues_jobs_ended_total", state, task.name))


def test_counters_are_scraped_at_zero_before_they_rise(app, world, cluster):
    # Flower's app registers `add` and `boom`, but not these two.
    recent, new = declare(app, "recent"), declare(app, "new")
    world.enqueue_all([add.s(1, 2), recent.s()])
    drain()
    world.advance(10)
    base = start(cluster)
    found = scrape_with(base, "taskqueues_up")
    assert [ended(found, task, "succeeded") for task in (add, recent, new)] == [0, 0, None]
    assert ended(found, boom, "failed") == 0
    assert found["taskqueues_job_run_seconds_count", boom.name] == 0

    world.enqueue_all([add.s(1, 2), recent.s(), new.s(), boom.s("x")])
    drain(propagate=False)
    world.advance(60)
    found = scrape_with(base, "taskqueues_jobs_ended_total", "failed", boom.name)
    assert [ended(found, task, "succeeded") for task in (add, recent, new)] == [1, 1, 0]
    assert ended(found, boom, "failed") == 1
    world.advance(91)
    until(lambda: ended(metrics(base), new, "succeeded") == 1)


def test_old_figures_are_withheld_while_postgres_is_frozen(world, cluster, postgres):
    base = start(cluster, env={"TASKQUEUES_LEASE_SECONDS": "1"})
    scrape_with(base, "taskqueues_up")
    with frozen(postgres):
        until(lambda: metrics(base)["taskqueues_up",] == 0)
        assert [name for name, *_ in metrics(base) if "taskqueues" in name] == ["taskqueues_up"]


@pytest.fixture
def promtool(tmp_path):
    """Run `promtool test rules`. A case is its input series and the queries to check."""

    def run(cases, rule_files=(str(RULE_FILE),)):
        tests = [
            {"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}
            for name, (inputs, checks) in cases.items()
        ]
        path = tmp_path / "cases.json"
        path.write_text(json.dumps({"rule_files": rule_files, "tests": tests}))
        argv = [program("promtool"), "test", "rules", path]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def selector(**labels):
    return "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def series(name, /, *of_each_flower, job="prod", **labels):
    """In promtool's notation, a sample a minute: `1x4` is five ones, and `_x4` is four gaps."""
    return [
        {"series": f"taskqueues_{name}{selector(job=job, instance=n, **labels)}", "values": values}
        for n, values in enumerate(of_each_flower)
    ]


def gives(query, minute, *samples):
    expected = [{"labels": selector(**labels), "value": value} for labels, value in samples]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": expected}


def fires(minute, *alerts):
    """Exactly these alerts fire. Each is given by its labels."""
    query = 'sum without (alertstate) (ALERTS{alertstate="firing"})'
    return gives(query, minute, *((labels, 1) for labels in alerts))


# Each alert's series and labels, its last good and first bad value, and the minutes that it waits.
ALERTS = {
    "MetricsStale": ("up", {}, 1, 0, 2),
    "RoleMissing": ("role_processes", {"role": "relay"}, 1, 0, 2),
    "RelayFailing": ("failing_relays", {}, 0, 1, 2),
    "WorkerStuck": ("stuck_workers", {}, 0, 1, 5),
    "JobRunsLong": ("long_running_jobs", {"task": "train"}, 0, 1, 10),
    "JobAwaitsEvent": ("long_waiting_jobs", {}, 0, 1, 5),
    "RedisRefuses": ("broker_writable", {}, 1, 0, 2),
    "RelayBehind": ("relay_lag_seconds", {}, 60, 61, 2),
    "JobsUnserved": ("unserved_jobs", {"pool": "farm"}, 0, 1, 15),
    "JobsWaitLong": ("oldest_wait_seconds", {"pool": "farm"}, 1800, 1801, 5),
    "JobsPaused": ("paused_jobs", {"pause": "task mail"}, 0, 1, 240),
    "JobsFailing": ("recent_failures", {}, 10, 11, 0),
    "OnProbation": ("on_probation", {"bot": "b", "device": "gpu0", "error": "OSError"}, 0, 1, 5),
    "CronLate": ("cron_lag_seconds", {"name": "c"}, 300, 301, 5),
    "CursorBehind": ("cursor_lag_seconds", {"name": "export"}, 21_600, 21_601, 0),
}


def cases_of(alertname):
    name, labels, good, bad, wait = ALERTS[alertname]
    alert = {"alertname": alertname, "job": "prod", **labels}
    up = [] if name == "up" else series("up", f"1x{wait + 20}")

    def reported(*of_each_flower):
        return up + series(name, *of_each_flower, **labels)

    trouble = f"{good}x4 {bad}x{wait + 1} {good}x10"
    return {
        f"{alertname} fires once with two Flowers, and clears": (
            reported(trouble, trouble),
            [fires(4 + wait), fires(5 + wait, alert), fires(13 + wait)],
        ),
        f"{alertname} goes on firing when one of two Flowers ends": (
            reported(f"{bad}x{wait} stale", f"{bad}x{wait + 10}"),
            [fires(wait + 1, alert), fires(wait + 10, alert)],
        ),
        f"{alertname} goes on firing through the only Flower's restart": (
            reported(f"{bad}x{wait} stale _ {bad}x10"),
            [fires(wait + minute, alert) for minute in range(11)],
        ),
        f"{alertname} is not hidden by another installation": (
            reported(f"{bad}x{wait}") + series(name, f"{good}x{wait}", job="staging", **labels),
            [fires(wait, alert)],
        ),
    }


def test_each_alert_with_two_flowers_and_through_a_restart(promtool):
    assert {rule["alert"] for rule in RULES} == {*ALERTS, "FlowerDown"}
    promtool({name: case for alert in ALERTS for name, case in cases_of(alert).items()})


def test_alerts_while_flowers_are_away(promtool):
    down = {"alertname": "FlowerDown", "job": "prod"}
    failing = {"alertname": "RelayFailing", "job": "prod"}
    unserved = {"alertname": "JobsUnserved", "job": "prod", "pool": "farm"}
    never = [fires(minute) for minute in range(20)]
    cases = {
        "never scraped": ([], [fires(1), fires(2, {"alertname": "FlowerDown"})]),
        "both end, and one comes back": (
            series("up", "1x4 stale _x9 1x10", "1x4 stale") + series("up", "1x25", job="staging"),
            [fires(6), fires(7, down), fires(14, down), fires(21)],
        ),
        "one ends": (series("up", "1x4 stale", "1x20"), never),
        "one cannot read PostgreSQL": (series("up", "0x20", "1x20"), never),
        "a restart": (series("up", "1x4 stale 0 1x15"), never),
        "an alert lasts until FlowerDown fires": (
            series("up", "1x4 stale") + series("failing_relays", "1x4 stale"),
            [fires(6, failing), fires(7, failing, down), fires(11, down)],
        ),
        "a restart does not begin a long wait again": (
            series("up", "1x9 stale 1x10") + series("unserved_jobs", "1x9 stale 1x10", pool="farm"),
            [fires(14), fires(15, unserved)],
        ),
    }
    promtool(cases)


def test_failures_add_up_over_states_and_not_over_flowers(promtool):
    inputs = [
        *series("up", "1x1", "1x1"),
        *series("recent_failures", "6 6", "6 6", state="failed"),
        *series("recent_failures", "4 5", "4 5", state="expired"),
    ]
    checks = [fires(0), fires(1, {"alertname": "JobsFailing", "job": "prod"})]
    promtool({"JobsFailing": (inputs, checks)})


GAUGE_PANELS = {
    ("Backlog by pool", "A"): ("backlog_jobs", {"pool": "farm"}),
    ("Backlog by dimensions", "A"): ("queue_backlog_jobs", {"dimensions": "os=a"}),
    ("Jobs that cannot start", "A"): ("unserved_jobs", {"pool": "farm"}),
    ("Jobs that cannot start", "B"): ("limited_jobs", {"limit": "vendor"}),
    ("Jobs that cannot start", "C"): ("paused_jobs", {"pause": "task mail"}),
    ("Running jobs and live bots", "A"): ("running_jobs", {"pool": "farm"}),
    ("Running jobs and live bots", "B"): ("live_bots", {"pool": "farm"}),
    ("Lag", "A"): ("relay_lag_seconds", {}),
    ("Lag", "B"): ("cron_lag_seconds", {"name": "c"}),
    ("Lag", "C"): ("cursor_lag_seconds", {"name": "export"}),
    ("Roles", "A"): ("role_processes", {"role": "relay"}),
    ("Roles", "B"): ("failing_relays", {}),
    ("Roles", "C"): ("broker_writable", {}),
}


def counter(name, a_minute, **labels):
    """Two Flowers, of which the second restarts in minute 8, and a busier installation."""
    steady, restarted = f"0+{a_minute}x10", f"0+{a_minute}x7 stale 0+{a_minute}x1"
    busier = series(name, "0+6000x10", job="staging", **labels)
    return series(name, steady, restarted, **labels) + busier


def test_each_panel_with_two_flowers(promtool):
    inputs, expected = [], {}
    for value, (panel, (name, labels)) in enumerate(GAUGE_PANELS.items()):
        inputs += series(name, f"{value}x10", f"{value}x10", **labels)
        inputs += series(name, "99x10", job="staging", **labels)
        expected[panel] = [(labels, value)]

    inputs += counter("jobs_ended_total", 60, task="add", state="succeeded")
    inputs += counter("jobs_ended_total", 120, task="mail", state="succeeded")
    inputs += counter("jobs_ended_total", 0, task="add", state="failed")
    inputs += counter("jobs_ended_total", 30, task="mail", state="failed")
    expected["Jobs ended", "A"] = [({"state": "succeeded"}, 3), ({"state": "failed"}, 0.5)]
    expected["Failures by task", "A"] = [({"task": "mail"}, 0.5)]

    for name, within_a_second, p95 in (("run", 0, 4.8), ("wait", 60, 0.95)):
        for bound, jobs in (("1.0", within_a_second), ("5.0", 60), ("+Inf", 60)):
            inputs += counter(f"job_{name}_seconds_bucket", jobs, task="add", le=bound)
            inputs += counter(f"job_{name}_seconds_bucket", 0, task="idle", le=bound)
        expected[f"{name.title()} time, 95th percentile", "A"] = [({"task": "add"}, p95)]

    # promtool compares floats exactly, so round them.
    checks = [
        gives(f"round({query.replace('$job', 'prod')}, 0.01)", 10, *expected[panel])
        for panel, query in PANELS.items()
    ]
    promtool({"panels": (inputs, checks)}, rule_files=())


@pytest.mark.parametrize(
    ("file", "pattern", "busy"),
    [
        ("docs/metrics.md", r"```promql\n(ceil.*?)```", 3),
        ("examples/kubernetes/autoscaling.yaml", r"query: (.*?)\n", 9),
    ],
)
def test_a_scaling_query_gives_no_answer_while_its_series_is_missing(promtool, file, pattern, busy):
    query = re.search(pattern, (ROOT / file).read_text(), re.S)[1]
    # A minute each: a busy pool, an idle one, one under "(other)", no database, and no Flower.
    inputs = series("needed_places", *["9 0 stale"] * 2, job="taskqueues", pool="farm")
    inputs += series("up", *["1 1 1 0 stale"] * 2, job="taskqueues")
    inputs += series("needed_places", "0x4", job="staging", pool="farm")
    inputs += series("up", "1x4", job="staging")
    checks = [gives(query, 0, ({}, busy)), gives(query, 1, ({}, 0))]
    checks += [gives(query, minute) for minute in (2, 3, 4)]
    promtool({"scaling": (inputs, checks)}, rule_files=())


def test_an_idle_pool_with_a_bot_needs_zero_places(app, cluster):
    app.matcher.assert_bot({"id": "b", "pool": "farm"})
    found = scrape_with(start(cluster), "taskqueues_up")
    assert found["taskqueues_needed_places", "farm"] == 0


@pytest.mark.parametrize("file", ["docs/metrics.md", "examples/kubernetes/README.md"])
def test_prometheus_logs_in_with_the_documented_scrape_job(cluster, scratch, file):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / file).read_text(), re.S)[1]
    [job] = yaml.safe_load(example)["scrape_configs"]
    config, password = scratch / "prometheus.yml", scratch / "password"
    password.write_text("s3cret\n")
    job["basic_auth"]["password_file"] = str(password)
    flower = start(cluster, "--basic_auth=ops:other,prometheus:s3cret").removeprefix("http://")
    job.pop("kubernetes_sd_configs", None)
    job |= {"static_configs": [{"targets": [flower]}], "scrape_interval": "1s"}
    config.write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    argv = [program("prometheus"), f"--config.file={config}", f"--web.listen-address={address}"]
    argv.append(f"--storage.tsdb.path={scratch / 'series'}")
    prometheus = Child("Prometheus", argv, cluster.logs / "prometheus", ready="Server is ready")
    cluster.roles.append(prometheus)
    prometheus.start(), prometheus.wait_ready()
    query = f"http://{address}/api/v1/query?query=taskqueues_up==1"
    [found] = until(lambda: json.loads(fetch(query).text)["data"]["result"])
    assert found["metric"]["job"] == "taskqueues"
