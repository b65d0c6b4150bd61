import os
import re
import subprocess
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from taskqueues.ops.metrics import MAX_LABEL_VALUES
from tests.project import add, boom
from tests.support import PATIENCE, command, fetch, program, until

MARKUP = "<img src=x onerror=document.body.remove()>"
PAGES = ("/queues", "/bots", "/jobs", "/schedules")


def start(cluster, *options):
    flower = cluster.flower(*options)
    flower.wait_ready()
    return re.search(r"Flower is at (\S+)/queues", flower.output())[1]


def browse(url, scratch, seconds=1):
    """Return the DOM after that many seconds of the browser's virtual time."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update --no-proxy-server"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    argv = [*flags.split(), f"--user-data-dir={scratch}/chromium"]
    argv += [f"--virtual-time-budget={seconds * 1000}", url]
    done = subprocess.run([program("chromium"), *argv], capture_output=True, timeout=120)
    return done.stdout.decode()


def metrics(base):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(fetch(f"{base}/metrics").text)
        for sample in family.samples
    }


def test_the_pages_in_a_browser(app, world, cluster, scratch):
    base = start(cluster)
    cluster.standard("--task-events")
    app.matcher.assert_bot({"id": "b", "os": "Linux", "note": MARKUP})
    world.enqueue_all([add.s(1, 2)] * 3, dimensions={"os": "Linux"})
    stuck = world.enqueue(add.s(1, 2), dimensions={"os": "linux", "note": MARKUP})
    failed = boom.apply_async([MARKUP], task_id=f"a/b?{MARKUP}")
    app.crons.start(MARKUP, "@daily", add.s(1, 2))
    world.reach(failed, "failed")
    until(lambda: "unserved" in fetch(f"{base}/queues").text)

    queues = browse(f"{base}/queues", scratch, seconds=5)
    assert queues.index("os=linux") < queues.index(">unserved<") < queues.index("os=Linux")
    assert 'data-refreshed="yes"' in queues
    assert "No beat is running" in queues
    assert "but 1 bot has os=Linux" in fetch(f"{base}/jobs/{stuck.id}").text
    job = browse(f"{base}/jobs/{quote(failed.id, safe='')}", scratch)
    assert "ValueError: &lt;img" in job
    for page in (queues, job, *(fetch(base + path).text for path in PAGES[1:])):
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page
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
    assert get("/jobs/none").status == 404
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
