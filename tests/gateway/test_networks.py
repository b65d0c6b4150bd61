"""Python workers behind a slow link, or a firewall that refuses some bodies."""

import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from celery import shared_task

from taskqueues import TaskQueuesError
from taskqueues.servers.client import Client as HttpClient
from taskqueues.settings import Settings
from tests.gateway.conftest import Client
from tests.project import note_start, where
from tests.support import PATIENCE, throughout, until

HAS_TASKS = True
OFFICE = {"dimensions": {"pool": "office"}}


@pytest.fixture
def behind(gateway):
    """Start a worker behind a proxy. `rule` may delay a body, or return a status to refuse it."""
    servers = []

    def start(rule, *options):
        class Proxy(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content = rule(self.path, body), b"<html>Blocked</html>"
                if not status:
                    answer = office.request(self.command, self.path, data=body)
                    status, content = answer.status_code, answer.content
                self.send_response(status)
                self.end_headers()
                self.wfile.write(content)

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        office = gateway.client("office", "--work", "office")
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Proxy))
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = Client(f"http://127.0.0.1:{server.server_port}", office.token).env
        return gateway.cluster.worker("mac", *options, env=env)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@shared_task(bind=True)
async def lasts(self):
    note_start(self, "started")
    try:
        await asyncio.sleep(3600)
    finally:
        note_start(self, "stopped")


@pytest.fixture
def short_leases(configure):
    configure(lease_seconds=10)


@pytest.mark.usefixtures("short_leases")
def test_a_worker_renews_all_of_its_attempts_in_one_request(app, world, behind):
    paths = []
    behind(lambda path, _: paths.append(path) or time.sleep(0.25), "--pool=asyncio", "-c", "150")
    results = world.enqueue_all([lasts.s()] * 150, **OFFICE)
    until(lambda: len(world.starts()) == 150)
    throughout(12, lambda: len(world.starts()) == 150)
    app.jobs.cancel(results[0].id, terminate=True)
    until(lambda: world.starts("stopped"))
    assert not [path for path in paths if path.endswith("/renew")]
    assert not world.count("attempts")


@shared_task(keep_log=True)
def says(text, times, size=0):
    print("first", "." * 5000, text * times, "." * 5000, "last")
    return "x" * size


@pytest.mark.parametrize("status", [403, 413])
def test_a_body_that_a_firewall_refuses_blocks_nothing(app, world, behind, status):
    behind(lambda _, body: (len(body) > 20_000 or b"DROP TABLE" in body) and status, "-c", "1")
    large, blocked = (
        says.apply_async(["a", 100_000, 30_000], **OFFICE),
        says.apply_async(["DROP TABLE", 200], **OFFICE),
    )
    with pytest.raises(Exception, match="a proxy or a firewall refuses this request"):
        large.get(PATIENCE)
    blocked.get(PATIENCE)
    until(lambda: all("last" in app.jobs.log(each.id) for each in (large, blocked)))
    assert "a" * 100_000 in app.jobs.log(large.id)
    assert all(word in app.jobs.log(blocked.id) for word in ("first", "characters left out"))


def test_a_firewall_that_refuses_everything_is_an_outage(app, world, behind):
    def rule(path, _):
        if path.endswith("/end") and not refused:
            is_shut.set()
        return is_shut.is_set() and (refused.append(path) or 403)

    is_shut, refused = threading.Event(), []
    behind(rule, "-c", "1")
    result = says.apply_async(["a", 1], **OFFICE)
    until(lambda: refused.count("/v1/token") > 2)
    is_shut.clear()
    assert result.get(PATIENCE) == ""


def test_a_result_over_the_limit_fails_its_job_and_says_what_to_do(behind):
    behind(lambda *_: None, "-c", "1")
    with pytest.raises(Exception, match="object storage, and pass its address"):
        says.apply_async(["a", 1, 5 * 2**20], **OFFICE).get(PATIENCE)


def test_bad_dimensions_leave_the_last_good_ones(world, behind):
    (world.folder / "dimensions.json").write_text('{"cuda": "12"}')
    worker = behind(lambda *_: None, "-c", "1")
    needs = {"dimensions": {"pool": "office", "cuda": "12"}}
    where.apply_async(**needs).get(PATIENCE)
    (world.folder / "dimensions.json").write_text('{"cuda": 12.6}')
    until(lambda: "the last ones stand" in worker.output())
    assert where.apply_async(**needs).get(PATIENCE) == "mac"


def test_a_token_is_not_sent_in_the_clear_unless_that_is_allowed():
    settings = {"gateway_url": "http://jobs.example.com", "token": "tq_0"}
    with pytest.raises(TaskQueuesError, match="TASKQUEUES_ALLOW_PLAIN_HTTP"):
        HttpClient(Settings(**settings))
    HttpClient(Settings(**settings, allow_plain_http=True))
    HttpClient(Settings(**settings | {"gateway_url": "http://[::1]:8555"}))
