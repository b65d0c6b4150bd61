"""What a release stored opens whole. `record.py` made the dump, and says what each job is."""

import json
import re
from datetime import timedelta

import pytest
import requests
from celery.exceptions import TaskRevokedError
from celery.result import GroupResult

from taskqueues import TaskQueuesError
from taskqueues.cursor import AlreadyCompleted
from taskqueues.local.stack import url_of
from taskqueues.store.system import SYSTEM_QUEUES
from tests.project import echo, effect
from tests.released import tasks
from tests.released.interface import printed
from tests.support import PATIENCE, fetch, missing_from, until

SERIES = """up backlog_jobs running_jobs unserved_jobs oldest_wait_seconds live_bots recent_failures
    relay_lag_seconds role_processes cron_lag_seconds cursor_lag_seconds"""
SERIES_OF_0007 = """held_jobs limited_jobs paused_jobs queue_backlog_jobs queue_held_jobs
    queue_running_jobs failing_relays broker_writable"""


@pytest.fixture
def migrated(cli):
    cli("migrate")


def without_advice(value):
    """Advice is for people, and may be worded anew."""
    if isinstance(value, list):
        return list(map(without_advice, value))
    if isinstance(value, dict):
        advice = ("summary", "remedy", "hints")
        return {name: without_advice(each) for name, each in value.items() if name not in advice}
    return value


def test_commands_print_what_the_release_printed(migrated, record):
    outputs = json.loads((record / "outputs.json").read_text())
    for line, old in outputs["values"].items():
        new = printed(line)
        if line.startswith("jobs list"):  # no order was promised among the jobs of one state
            new, old = (sorted(jobs, key=lambda job: job["id"]) for jobs in (new, old))
            for job in old:
                job["task"] = job["task"].replace("join-chord", "finish-chord")
        assert missing_from(new, without_advice(old)) == [], line
        assert missing_from(new, old, values=False) == [], line
    for line, old in outputs["fields"].items():
        assert missing_from(printed(line), old, values=False) == [], line


@pytest.mark.guarantee("data-outlives-releases")
def test_results_read_as_they_were_stored(app, migrated):
    assert app.AsyncResult("succeeded").get(PATIENCE) == [["a\0b 🦀", {"deep": [1.5, None]}], {}]
    assert app.AsyncResult("plain").get(PATIENCE) == "plain"
    assert GroupResult.restore("saved-group").get(PATIENCE) == [2, 4]
    for name, error in {"failed": ValueError, "cut-off": ValueError, "spent": KeyError}.items():
        with pytest.raises(error):
            app.AsyncResult(name).get(PATIENCE)
    for name in ("expired", "cancelled"):
        with pytest.raises(TaskRevokedError):
            app.AsyncResult(name).get(PATIENCE)
    assert effect.apply_async(["merged"], key="k").id == "keyed"


def go_on_with_what_0007_added(app, world, cluster):
    """Return the effects that this has, each with its worker."""
    assert [each.outcome for each in app.jobs.history("retried")] == [*["retried"] * 2, "succeeded"]
    cluster.bot("big", "os=gpu", "vram=48", options=["--device=gpu=3"])
    app.jobs.retry("failed-body")
    assert app.AsyncResult("failed-body").get(PATIENCE) == 4
    assert app.AsyncResult("needs-gpu").get(PATIENCE) == {"gpu": ["3"]}
    assert app.AsyncResult("tagged-end").get(PATIENCE) == {"tenant": "acme"}
    until(lambda: app.jobs.count(task="two", state="succeeded") == 3)
    labels = [each["label"] for each in world.starts() if "limited" in each["label"]]
    assert labels == [f"{edge}limited-{n}" for n in range(3) for edge in ("", "end ")]
    until(lambda: world.starts("paced") and app.jobs.count(state="cancelled") == 1)
    assert (app.jobs.get("skipped").state, app.jobs.get("paused").state) == ("cancelled", "pending")
    assert app.jobs.resume(tags={"tenant": "late payer"})
    assert app.AsyncResult("paused").get(PATIENCE) == {"tenant": "late payer"}
    return {"compared": "big", "debounced": "w", "retried": "w"}


def go_on_with_what_0015_added(app, world, cluster):
    """Return the effects that this has, each with its worker."""
    assert effect.apply_async(["repeated"], idempotency_key="i").id == "idempotent"
    with pytest.raises(TaskQueuesError, match="cannot be serialised"):
        app.AsyncResult("not-json").get(PATIENCE)

    assert app.jobs.log("in-event", 1).startswith("in-event does first\n")
    assert app.jobs.get("in-event").state == "pending"
    app.jobs.emit("go:in-event", "after")
    app.jobs.retry("bad-call")
    got = {"in-call": [3, 7], "in-sleep": None, "in-event": "after", "emitted": "before"}
    got |= {"in-handled-errors": ["declined", "timed out"], "bad-call": 1}
    for name, value in got.items():
        assert app.AsyncResult(name).get(PATIENCE) == [{"step": "first"}, value, {"step": "last"}]
    app.AsyncResult("counting").get(PATIENCE)
    logs = [app.jobs.log("counting", attempt).splitlines()[:3] for attempt in (1, 2)]
    assert [logs[0], logs[1][:2]] == [["at 0", "at 1", "at 2"], ["at 2", "at 3"]]
    assert [app.AsyncResult(f"batch-{n}").get(PATIENCE) for n in range(4)] == [0, 2, 4, 6]

    cluster.bot("phones", "id=phones", "os=android", options=["--device=phone=A,B"])
    assert app.AsyncResult("needs-phone").get(PATIENCE) == {"phone": ["B"]}
    assert app.matcher.release("phones", device="phone=A")
    assert app.jobs.get("key-paused").state == "pending"
    assert app.limits.resume("slots", key="initech")
    app.AsyncResult("key-paused").get(PATIENCE)

    url = url_of(cluster.gateway())
    for token, status in {"tq_shop": 200, "tq_unknown": 401}.items():
        headers = {"Authorization": f"Bearer {token}"}
        assert requests.get(f"{url}/v1/token", headers=headers).status_code == status

    steps = [f"{name} {step}" for name in got for step in ("first", "last")]
    return dict.fromkeys([*steps, *(f"count {n}" for n in range(4)), "idempotent"], "w")


@pytest.mark.guarantee("data-outlives-releases")
def test_everything_runs_to_the_right_end(app, world, migrated, cluster, configure, record):
    configure(lease_seconds=2)
    cluster.env |= {"PROJECT_HAS_LIMITS": "1", "PROJECT_INCLUDES": tasks.__name__}
    world.advance(world.value("SELECT extract(epoch FROM taskqueues.now() - now())") + 3600)
    for gate in ("gate", "mended"):
        world.open(gate)
    cluster.relay()
    cluster.plain_worker("w", "-Q", ",".join(["celery", "elsewhere", *SYSTEM_QUEUES]))
    cluster.bot("quarantined", "id=quarantined", "os=late")
    cluster.bot("late", "os=late")
    for name in ("failed", "expired", "cancelled"):
        app.jobs.retry(name)
    assert app.AsyncResult("chain-end").get(PATIENCE) == 10
    assert app.AsyncResult("chord-body").get(PATIENCE) == 10
    until(lambda: world.count("cron_slots", "state = 'succeeded'") == 2)
    newer = go_on_with_what_0007_added(app, world, cluster) if record.name != "r0003" else {}
    if record.name == "r0015":
        newer |= go_on_with_what_0015_added(app, world, cluster)
    world.all_ended()

    ran_on = dict(world.sql("SELECT label, worker FROM effects"))
    [hourly] = [label for label in ran_on if re.match(r"\d{4}-", label)]
    assert world.effects() == dict.fromkeys(ran_on, 1)
    assert ran_on == {
        **dict.fromkeys(["queued", "running", "keyed", "delayed", "triggered"], "w"),
        **dict.fromkeys(["failed", "cut-off", "expired", "cancelled"], "w"),
        **dict.fromkeys(["plain", hourly], ""),  # these call `effect` directly
        **dict.fromkeys([f"batched {n}" for n in range(5)], "w"),
        **dict.fromkeys(["routed", "sliced", "unplaced"], "late"),
        **newer,
    }
    ends = {name: app.jobs.get(name).state for name in ("doomed", "errback", "refused", "spent")}
    assert list(ends.values()) == ["expired", "failed", "no_resource", "failed"]
    assert len(world.starts("errback ValueError")) == 1
    assert app.jobs.get("running").attempts == 2


def test_a_cursor_goes_on_from_its_watermark(app, world, migrated):
    def roll():
        return app.cursors.lock_run_and_roll_forward(
            "export", lambda _: None, scope="com", interval=timedelta(1), timeout=60
        )

    now = world.value("SELECT taskqueues.now()")
    assert [round((now - roll()) / timedelta(hours=1)) for _ in range(2)] == [36, 12]
    with pytest.raises(AlreadyCompleted):
        roll()


def test_the_routes_and_series_are_all_there(migrated, cluster, record):
    flower = cluster.flower()
    flower.wait_ready()
    base = re.search(r"Flower is at (\S+)/queues", flower.output())[1]
    until(lambda: "taskqueues_up 1" in fetch(f"{base}/metrics").text)
    series = re.findall(r"^taskqueues_(\w+)", fetch(f"{base}/metrics").text, re.MULTILINE)
    assert set(SERIES.split()) <= set(series)
    assert record.name == "r0003" or set(SERIES_OF_0007.split()) <= set(series)
    pages = {"queues": "os=late", "bots": "a bad disk", "schedules": "hourly"}
    pages |= {"jobs": "/jobs/running", "jobs/failed": "ValueError: failed"}
    for path, shown in pages.items():
        assert shown in fetch(f"{base}/{path}").text, path


@pytest.mark.parametrize("revision", ["0003"])
def test_a_nested_chord_and_waiting_errbacks_of_the_first_release_go_on(app, world, cli, cluster):
    def result(name, members=None):
        return [[name, None], members]

    def add_job(job_id, task, *args):
        world.sql(
            """INSERT INTO taskqueues.jobs (id, task, envelope, body, queue, priority, due_at)
            VALUES (:id, :task, :envelope, :body, 'taskqueues-system', 0, taskqueues.now())""",
            id=job_id,
            task=task,
            envelope='{"headers":{},"properties":{}}',
            body=json.dumps([args, {}, {}]),
        )

    members = [result("plain"), result("inner", [result("plain"), result("succeeded")])]
    add_job("nested", "taskqueues-join-chord", "g", members, echo.s().set(task_id="nested-body"))
    add_job("errbacks", "taskqueues-call-errbacks", "refused")
    cli("migrate")
    cluster.env["PROJECT_NOTES_SIGNALS"] = "1"
    cluster.standard()
    inner = ["plain", app.AsyncResult("succeeded").get(PATIENCE)]
    assert app.AsyncResult("nested-body").get(PATIENCE) == [[["plain", inner]], {}]
    until(lambda: world.starts("tests.project.effect refused failure TaskQueuesError"))
