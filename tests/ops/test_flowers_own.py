"""Flower's own tabs, buttons and API, checked against the database."""

import base64
import json
import re
import urllib.error
import urllib.request

import psutil
import pytest
from celery import shared_task
from flower import urls
from playwright.sync_api import expect
from tornado.routing import URLSpec

from taskqueues import current_job
from taskqueues.dashboard.server import _PAGES
from tests.ops.conftest import start
from tests.project import add, boom, echo, effect, suicide
from tests.support import PATIENCE, fetch, until

HAS_TASKS = True
LOGIN = "ops:s3cret"


@shared_task
def calls_with_secrets():
    job = current_job()
    job.call("plain", echo.s("s3cret").set(task_id="called"))
    job.call("own text", echo.s("s3cret").set(task_id="own", argsrepr="***"))
    first = echo.s("s3cret").set(task_id="first", argsrepr="***")
    job.call("chain", first | echo.s().set(task_id="last"))
    return "done"


class Api:
    def __init__(self, cluster, *options):
        self.base = start(cluster, f"--basic_auth={LOGIN}", *options)

    def get(self, path):
        return fetch(f"{self.base}/api/{path}", LOGIN)

    def post(self, path, body="", login=LOGIN):
        """Return the status and the text, as one string."""
        data = body if isinstance(body, str) else json.dumps(body)
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        request = urllib.request.Request(f"{self.base}/api/{path}", data.encode(), headers)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return f"{response.status} {response.read().decode()}"

    def states(self, query=""):
        tasks = json.loads(self.get(f"tasks?{query}").text)
        return {task_id: task["state"] for task_id, task in tasks.items()}

    def wait_for_events(self):
        until(lambda: "w@local" in self.get("workers?status=1").text)


def test_revoke_and_terminate_are_pressed_under_a_prefix(app, world, cluster, page):
    cluster.standard("--task-events")
    api = Api(cluster, "--url_prefix=flower")
    api.wait_for_events()
    running, waiting = effect.delay("running", "never"), boom.delay("waiting")
    until(lambda: world.starts("running") and api.states().get(waiting.id) == "FAILURE")
    app.jobs.pause(task=boom)
    app.jobs.retry(waiting.id)

    for result, button in ((waiting, "Revoke"), (running, "Terminate")):
        page.goto(f"{api.base}/task/{result.id}")
        with page.expect_response("**/api/task/revoke/*") as answer:
            page.get_by_role("button", name=button).click()
        assert answer.value.status == 200
        assert world.job(result).state == "cancelled"
        page.reload()
        expect(page.locator("#task-page .badge")).to_have_text("REVOKED")
    until(lambda: not psutil.pid_exists(world.starts("running")[0]["pid"]))

    # Revoke is pressed on a page that was drawn before the job started.
    late = effect.delay("late", "gate")
    until(lambda: world.starts("late"))
    assert api.post(f"task/revoke/{late.id}", "terminate=false").startswith("200")
    assert world.job(late).state == "cancelled"
    page.goto(f"{api.base}/tasks")
    revoked = page.locator("tbody tr", has_text="REVOKED")
    expect(revoked).to_have_count(3, timeout=PATIENCE * 1000)


def test_states_follow_rows_that_change_without_an_event(configure, request):
    configure(max_lost_deliveries=1)
    app, world, cluster = map(request.getfixturevalue, ("app", "world", "cluster"))
    worker = cluster.standard("--task-events")
    api = Api(cluster)
    api.wait_for_events()
    lost, retried, reused = suicide.delay("lost"), boom.delay("retried"), add.delay(1, 2)
    world.all_ended()
    stopped = effect.delay("stopped", "never")
    heard = {lost.id: "FAILURE", retried.id: "FAILURE", reused.id: "SUCCESS", stopped.id: "STARTED"}
    until(lambda: heard.items() <= api.states().items())
    worker.kill()
    app.jobs.cancel(stopped.id, terminate=True)

    app.jobs.retry(retried.id)
    assert json.loads(api.get(f"task/info/{retried.id}").text)["state"] == "RETRY"
    app.jobs.cancel(retried.id)
    assert api.states("state=REVOKED").keys() == {stopped.id, retried.id}
    assert stopped.id not in api.states("state=STARTED")

    add.apply_async((1, 2), task_id=reused.id, expires=-1)
    world.reach(reused, "expired")
    assert json.loads(api.get(f"task/info/{reused.id}").text)["state"] == "REVOKED"


def test_the_api_works_or_names_the_cause(app, world, cluster, postgres, redis):
    worker = cluster.standard("--task-events")
    api = Api(cluster)
    api.wait_for_events()
    until(lambda: "stats" in api.get("workers?refresh=1").text)
    done, later = add.delay(1, 2), add.apply_async((1, 2), countdown=600)
    running = effect.delay("running", "never")
    world.reach(done, "succeeded"), until(world.starts)
    on_worker = "workername=w@local"

    for path, body, status, words in (
        (f"task/apply/{add.name}", {"args": [1, 2]}, 200, '"result": 3'),
        (f"task/async-apply/{add.name}", {"args": [1, 2]}, 200, "task-id"),
        (f"task/send-task/{add.name}", {"args": [1, 2]}, 200, "task-id"),
        (f"task/apply/{add.name}", {"args": [1]}, 400, "missing 1 required"),
        (f"task/async-apply/{add.name}", {"countdown": None}, 400, "NoneType"),
        (f"task/send-task/{add.name}", {"dimensions": 3}, 400, "dimensions are 3"),
        (f"task/abort/{running.id}", "", 200, "Aborted"),
        (f"task/abort/{later.id}", "", 409, "its state is pending"),
        (f"task/revoke/{done.id}", "", 409, "already ended"),
        (f"task/revoke/{later.id}", "signal=NOPE", 400, "signal is 'NOPE'"),
        (f"task/revoke/{later.id}", "terminate=perhaps", 400, "perhaps"),
        ("task/revoke/a%00b", "", 400, "printable"),
        (f"task/timeout/{add.name}", f"{on_worker}&hard=50", 200, "time limits set"),
        (f"task/rate-limit/{add.name}", f"{on_worker}&ratelimit=9/s", 200, "rate limit set"),
        (f"task/rate-limit/{add.name}", f"{on_worker}&ratelimit=x", 403, "Invalid rate limit"),
        ("worker/pool/grow/w@local", "n=2", 200, "Growing"),
        ("worker/pool/shrink/w@local", "", 200, "Shrinking"),
        ("worker/pool/shrink/w@local", "n=0", 400, "1 or more"),
        ("worker/pool/restart/w@local", "", 403, "restarts not enabled"),
        ("worker/pool/autoscale/w@local", "min=1&max=2", 403, "Autoscale not enabled"),
        ("worker/queue/add-consumer/w@local", "queue=q", 200, "add consumer q"),
        ("worker/queue/cancel-consumer/w@local", "queue=q", 200, "no longer consuming"),
    ):
        answer = api.post(path, body)
        assert answer.startswith(str(status)), (path, answer)
        assert words in answer
    assert api.post(f"task/revoke/{later.id}", login="ops:wrong").startswith("401")
    assert (world.job(later).state, running.state) == ("pending", "ABORTED")
    assert json.loads(api.get(f"task/result/{done.id}").text)["result"] == 3
    for path in ("workers", "worker/w@local", "broker", "api/queues/length", "api/tasks"):
        assert fetch(f"{api.base}/{path}", LOGIN).status == 200
        assert fetch(f"{api.base}/{path}").status == 401

    worker.kill()
    assert "did not answer" in api.post("worker/pool/grow/w@local")
    redis.kill()
    assert api.get("queues/length").status == 503
    postgres.kill()
    assert api.post(f"task/revoke/{later.id}").startswith("503")
    assert api.states()[running.id] == "STARTED"


def test_without_a_login_or_when_read_only_nothing_is_revoked(app, world, cluster):
    waiting = add.delay(1, 2)
    api = Api(cluster, "--read_only")
    assert api.post(f"task/revoke/{waiting.id}").startswith("403")
    cluster.roles[-1].kill()
    api.base = start(cluster)
    assert api.post(f"task/revoke/{waiting.id}").startswith("401 FLOWER_UNAUTHENTICATED_API")
    assert world.job(waiting).state == "pending"


@pytest.mark.parametrize("prefix", ["", "flower"])
def test_every_route_with_data_needs_the_login(cluster, prefix):
    api = Api(cluster, f"--url_prefix={prefix}")
    theirs = [x.regex.pattern if isinstance(x, URLSpec) else x[0] for x in urls.handlers]
    patterns = [*theirs, *(pattern for pattern, _ in _PAGES.values())]
    paths = {re.sub(r"\(.*\)", "x", each).rstrip("$?") for each in patterns if each[0] == "/"}
    # 405 is the answer of a route that takes only POST, and 404 that of a file or an OAuth login.
    statuses = {path: fetch(api.base + path).status for path in paths}
    assert {path for path in paths if statuses[path] not in (401, 404, 405)} <= {
        "/healthcheck",
        "/logout",
    }
    assert {path for path in paths if statuses[path] == 404} == {"/static/x", "/login/"}
    for path in (path for path in paths if statuses[path] == 405):
        assert api.post(path.removeprefix("/api/"), login="ops:wrong").startswith("401"), path
    assert fetch(f"{api.base}/healthcheck").text == "OK"
    assert fetch(f"{api.base}/metrics", "ops:wrong").status == 401
    assert "taskqueues_up" in fetch(f"{api.base}/metrics", LOGIN).text


def test_the_api_hides_the_results_that_the_pages_hide(app, world, cluster):
    cluster.standard("--task-events")
    api = Api(cluster)
    api.wait_for_events()
    caller = calls_with_secrets.apply_async(argsrepr="(...)")
    assert caller.get(PATIENCE) == "done"
    hidden = ("called", "own", "first", "last")
    until(lambda: set(hidden) <= api.states("state=SUCCESS").keys())
    until(lambda: all(json.loads(api.get(f"task/info/{x}").text)["result"] for x in hidden))

    for job_id in hidden:
        assert "s3cret" in str(app.AsyncResult(job_id).get(PATIENCE))
        assert "s3cret" not in fetch(f"{api.base}/jobs/{job_id}", LOGIN).text
        for query in ("", "?timeout=5"):
            answer = json.loads(api.get(f"task/result/{job_id}{query}").text)
            assert (answer["state"], answer["result"]) == ("SUCCESS", "(hidden)")
        assert "s3cret" not in api.get(f"task/info/{job_id}").text, job_id
    assert "s3cret" not in api.get("tasks").text
    log = (cluster.logs / "w.log").read_text()
    assert "[own] succeeded" in log
    assert "s3cret" not in log
    assert json.loads(api.get(f"task/result/{caller.id}").text)["result"] == "done"
    assert json.loads(api.get("task/result/unknown").text)["state"] == "PENDING"

    # With the key of an earlier job, `apply` answers with that job's result.
    keyed = echo.apply_async(["s3cret"], argsrepr="(hidden)", idempotency_key="k")
    keyed.get(PATIENCE)
    answer = api.post(f"task/apply/{echo.name}", {"idempotency_key": "k", "args": ["s3cret"]})
    assert (keyed.id in answer, "s3cret" in answer) == (True, False), answer
