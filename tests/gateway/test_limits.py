"""The limits that `docs/gateway.md` states."""

import asyncio
import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from starlette.datastructures import Headers

from taskqueues.gateway import guard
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


def test_a_body_that_does_not_arrive(monkeypatch):
    monkeypatch.setattr(guard, "BODY_SECONDS", 0.01)
    with pytest.raises(guard.Refusal) as refusal:
        asyncio.run(asyncio.wait_for(guard._body(Headers(), asyncio.Event().wait), PATIENCE))
    assert refusal.value.status == 408
