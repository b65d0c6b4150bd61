"""The limits that `docs/gateway.md` states."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest
from sqlalchemy import text

from taskqueues.servers.remote import Remote
from taskqueues.settings import Settings
from tests.support import PATIENCE, until

MIB = 2**20


def begin(client, length):
    """Send a request's headers, and none of its body."""
    connection = HTTPConnection(client.url.removeprefix("http://"), timeout=PATIENCE)
    headers = {"Authorization": f"Bearer {client.token}", "Content-Length": str(length)}
    connection.request("POST", "/v1/jobs", headers=headers)
    return closing(connection)


def test_bodies_nesting_waits_counts_and_open_requests(world, unstarted, configure):
    configure(requests_per_token=3)
    gateway = unstarted.start()
    shop = gateway.client("shop", "--submit", "a", "--work", "office")

    def answer(data):
        response = shop.request("POST", "/v1/jobs", data=data)
        return f"{response.status_code} {response.json().get('error')}"

    full = b'{"task": "a"}'.ljust(4 * MIB)
    assert answer(full) == "201 None"
    assert answer(iter([full, b" "])).startswith("413 the body is over")  # it states no length
    with begin(shop, 4 * MIB + 1) as connection:
        assert connection.getresponse().status == 413

    def nested(levels):
        return '{"task": "a", "unknown": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert "no such field" in answer(nested(120))
    for levels in (121, 100_000):
        assert answer(nested(levels)) == "422 the body is nested over 120 levels deep"
    assert answer(json.dumps({"task": "a", "args": ['"[' * 500]})) == "201 None"
    for garbled in (b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"task": "a", "countdown": NaN}'):
        assert answer(garbled).startswith(("400 ", "422 ")), garbled

    job_id, claim = shop.submit("a"), {"bot": "b", "tasks": []}
    shop.post(f"jobs/{job_id}/cancel")
    shop.get(f"jobs/{job_id}", wait=60)
    for wait in (60.5, -1):
        assert "wait" in shop.get(f"jobs/{job_id}", 422, wait=wait)["error"]
        assert "wait" in shop.post("claims", 422, **claim, wait=wait)["error"]
    shop.post("claims", **claim, count=64)
    assert "count" in shop.post("claims", 422, **claim, count=65)["error"]
    too_many = [{"task": "a", "link": [{"task": "a"}]}] * 1000 + [{"task": "a"}]
    assert "2,000 tasks" in shop.post("jobs", 422, group=too_many)["error"]
    small, large = [{"task": "a"}] * 80, {"task": "a", "args": ["x" * 500_000]}
    for canvas in (
        {"chord": small, "body": large},
        {"chain": [{"group": small}, small[0], large]},
        {"group": [{"chain": small, "link_error": [large]}]},
    ):
        assert "gets a copy" in shop.post("jobs", 422, **canvas)["error"]
    shop.submit(chain=[*small, large])
    assert world.count("jobs", "task = 'a'") == 4

    with ExitStack() as held:

        def is_full():
            held.enter_context(begin(shop, 1))
            return shop.request("GET", "/v1/token").status_code == 429

        for _ in range(2):
            held.enter_context(begin(shop, 1))
        shop.get("token")
        until(is_full)
        assert "3 open requests" in shop.get("token", 429)["error"]
        gateway.client("other", "--submit", "a").get("token")
    until(lambda: shop.request("GET", "/v1/token").ok)


@pytest.mark.parametrize("sent", ["", "GET /v1/to", "POST /v1/jobs HTTP/1.1\r\n{}\r\n\r\n{{"])
def test_a_request_that_does_not_arrive_times_out(unstarted, sent):
    unstarted.cluster.env |= {"PROJECT_INCLUDES": "tests.gateway.impatient"}
    shop = unstarted.start().client("shop", "--submit", "a")
    headers = f"Host: a\r\nAuthorization: Bearer {shop.token}\r\nContent-Length: 9"
    with socket.create_connection(("127.0.0.1", unstarted.port), timeout=20) as connection:
        connection.sendall(sent.format(headers).encode())
        with suppress(ConnectionResetError):
            assert connection.recv(12) == (b"HTTP/1.1 408" if "POST" in sent else b"")


def test_a_body_with_very_many_parts_is_refused_before_it_is_validated(gateway):
    shop = gateway.client("shop", "--submit", "a")
    for body in ({"group": [{}] * 200_000}, dict.fromkeys(map(str, range(60_000)))):
        assert "over 50,000 fields" in shop.post("jobs", 422, **body)["error"]
    shop.submit("a", [{}] * 200_000)


def test_a_token_has_bounds_on_its_jobs_events_queues_and_bots(app, gateway):
    flags = ["--submit=a", "--work=office", "--max-waiting=3", "--max-bots=2", "--max-queues=2"]
    shop, other = gateway.client("shop", *flags), gateway.client("other", *flags)
    ids = [shop.submit("a", dimensions={"kind": kind}) for kind in "xy"]
    assert "--max-queues" in shop.post("jobs", 403, task="a", dimensions={"kind": "z"})["error"]
    assert "--max-waiting" in shop.post("jobs", 429, group=[{"task": "a"}] * 2)["error"]
    shop.submit("a", dimensions={"kind": "x"})
    refusal = shop.request("POST", "/v1/jobs", json={"task": "a"})
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    other.submit("a")
    app.jobs.cancel(ids[0])
    until(lambda: shop.request("POST", "/v1/jobs", json={"task": "a"}).ok)

    for name in "abc":
        shop.post("events", name=name)
    assert "stored events" in shop.post("events", 429, name="d")["error"]

    for bot in "abab":
        shop.claim("b", bot=bot, wait=0)
    assert "--max-bots" in shop.post("claims", 429, bot="c", tasks=[])["error"]
    other.claim("b", bot="c", wait=0)
    shop.post("leave", bot="a")
    shop.claim("b", bot="c", wait=0)
    many = [f"{number:0255}" for number in range(5000)]
    assert "300,000 characters" in shop.post("claims", 422, bot="c", tasks=many)["error"]


def test_logs_saved_values_and_answers_are_bounded(app, world, gateway):
    both = gateway.client("both", "--submit", "a", "--work", "office")
    ids = [both.submit("a", dimensions={"pool": "office"}) for _ in range(4)]
    attempts = [both.claim("a")[0] for _ in ids]
    step = {"kind": "step", "number": 1, "value": "x" * 3 * MIB}
    for number in range(10):
        both.on(attempts[0], "parts", name=str(number), **step)
    assert "saved values may take" in both.on(attempts[0], "parts", 422, name="a", **step)["error"]

    for attempt in attempts:
        both.on(attempt, "end", result="x" * 3 * MIB)
    for start in (40, 30, 20, 10, 10):
        both.on(attempts[0], "log", text="x" * 700_000, start=start * 10**6)
    assert world.value("SELECT sum(size) FROM taskqueues.log_chunks") == 700_000
    assert len(both.post("results", ids=ids)) == 2
    remote = Remote(None, Settings(gateway_url=both.url, token=both.token))
    assert {result.status for result in remote.read_results(ids).values()} == {"SUCCESS"}
    assert len(remote.read_results(ids)) == 4


def test_one_token_cannot_take_the_threads_that_others_need(app, world, gateway):
    busy = gateway.client("busy", "--submit", "a", "--work", "office")
    other = gateway.client("other", "--submit", "a", "--work", "office")
    job_id = busy.submit("a")
    app.send_task("b", dimensions={"pool": "office"})
    [attempt] = other.claim("b")
    with ThreadPoolExecutor(12) as pool, app.engine.begin() as connection:
        lock = text("SELECT FROM taskqueues.live_jobs WHERE id = :id FOR UPDATE")
        connection.execute(lock, {"id": job_id})
        for _ in range(12):
            pool.submit(busy.post, f"jobs/{job_id}/cancel")
        until(lambda: world.blocked_backends() == 3)
        assert not other.post("renewals", attempts=[attempt["attempt"]])["gone"]
        other.submit("a")
        assert busy.post("renewals", attempts=[attempt["attempt"]])["gone"]


def test_attempts_logs_renewals_and_open_bodies_are_bounded(app, world, gateway):
    office = gateway.client("office", "--work", "office")
    office.post("renewals", 422, attempts=["a"] * 10_001)
    result = app.send_task("a", dimensions={"pool": "office"})
    [attempt] = office.claim("a")
    office.on(attempt, "log", text="x", start=0)
    world.sql("UPDATE taskqueues.log_chunks SET size = 25000000")
    office.on(attempt, "log", 422, text="x", start=10**8)

    office.on(attempt, "end", outcome="handed_back")
    world.value("UPDATE taskqueues.live_jobs SET attempts = 49999 RETURNING 1")
    office.on(office.claim("a")[0], "end", retry_in=0, max_retries=100)
    assert "50,000 attempts" in world.job(result).error

    # Each of these takes about 75 MB once it is parsed, and waits for the job's lock.
    both = gateway.client("both", "--submit", "a")
    job_id = both.submit("a", key="k")
    body = {"task": "a", "key": "k", "on_key": "replace", "args": [0] * 1_300_000}
    with ThreadPoolExecutor(2) as pool, app.engine.begin() as connection:
        lock = text("SELECT FROM taskqueues.live_jobs WHERE id = :id FOR UPDATE")
        connection.execute(lock, {"id": job_id})
        sent = [pool.submit(both.request, "POST", "/v1/jobs", json=body) for _ in range(2)]
        until(lambda: any(each.done() for each in sent))
    assert 429 in [each.result().status_code for each in sent]
