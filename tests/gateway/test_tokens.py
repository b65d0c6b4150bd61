"""Making and revoking tokens, and which routes each kind opens."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

from tests.gateway.conftest import Client
from tests.support import fetch, until

OFFICE = {"dimensions": {"pool": "office"}}

# What each route needs, a body for it, and what it answers to a token that has those rights.
ROUTES = {
    "GET /v1/token": ("", None, 200),
    "POST /v1/jobs": ("submit", {"task": "resize"}, 201),
    "GET /v1/jobs": ("submit", None, 200),
    "GET /v1/jobs/{job_id}": ("submit", None, 200),
    "GET /v1/jobs/{job_id}/log": ("submit", None, 200),
    "POST /v1/jobs/{job_id}/cancel": ("submit", {}, 200),
    "POST /v1/jobs/{job_id}/retry": ("submit", None, 200),
    "POST /v1/events": ("submit", {"name": "go"}, 200),
    "POST /v1/results": ("submit", {"ids": []}, 200),
    "POST /v1/claims": ("work", {"bot": "idle", "tasks": []}, 200),
    "POST /v1/leave": ("work", {"bot": "idle"}, 200),
    "POST /v1/trouble": ("work", {"bot": "idle", "trouble": None}, 200),
    "POST /v1/renewals": ("work", {"attempts": []}, 200),
    "POST /v1/ends": ("work", {"ends": []}, 200),
    "POST /v1/attempts/{attempt}/renew": ("work", {}, 200),
    "POST /v1/attempts/{attempt}/log": ("work", {"text": "a", "start": 0}, 200),
    "POST /v1/attempts/{attempt}/jobs": ("work submit", {"task": "resize"}, 200),
    "GET /v1/attempts/{attempt}/parts": ("work", None, 200),
    "POST /v1/attempts/{attempt}/parts": ("work", {"name": "a", "kind": "step", "number": 1}, 200),
    "POST /v1/attempts/{attempt}/end": ("work", {"result": 1}, 200),
}


def test_create_list_and_revoke(cli, world):
    flags = ["--submit", "a.*", "--work", "office", "--tag", "tenant=acme", "--expires", "90d"]
    printed = cli("tokens", "create", "shop", *flags)
    assert re.fullmatch(r"tq_\w{64}\n", printed)
    token = printed.strip()
    stored = world.value("SELECT CAST(tokens AS text) FROM taskqueues.tokens")
    assert hashlib.sha256(token.encode()).hexdigest() in stored
    assert token[3:] not in stored + cli("tokens", "list")
    assert world.count("tokens", "expires_at = created_at + interval '2160 hours'")
    [listed] = cli("tokens", "list", "--json")
    assert listed.keys() >= {"name", "tasks", "pools", "tags", "created_at", "expires_at"}
    allows = {"name": "shop", "tasks": ["a.*"], "pools": ["office"], "tags": {"tenant": "acme"}}
    assert listed.items() >= allows.items()

    for argv, code, complaint in [
        ("shop --work office", 1, "there is a token 'shop'"),
        ("shop/b --work office", 1, "the token's name"),
        ("new", 2, "would allow nothing"),
        ("new --work office --tag a=1", 2, "needs --submit"),
        ("new --work a|b", 1, "one pool"),
        ("new --submit celery.chord", 1, "a task of the system"),
        ("new --submit a --tag token=shop", 1, "none is 'token'"),
        ("new --submit a --tag a=1 --tag b=1 --tag c=1 --tag d=1 --tag e=1", 1, "up to 4 tags"),
    ]:
        assert complaint in cli("tokens", "create", *argv.split(), code=code)

    assert token not in cli("tokens", "revoke", token, code=1)
    cli("tokens", "revoke", "shop")
    assert cli("tokens", "list", "--json") == []
    assert cli("tokens", "create", "shop", *flags) != printed


def test_every_route_with_every_kind_of_token(app, cli, world, gateway):
    submit = ["--submit", "resize"]
    kinds = {
        "submit": (gateway.client("submit", *submit), {"submit"}),
        "tagged": (gateway.client("tagged", *submit, "--tag", "tenant=acme"), {"submit"}),
        "work": (gateway.client("work", "--work", "work"), {"work"}),
        "both": (gateway.client("both", *submit, "--work", "both"), {"submit", "work"}),
        "expired": (gateway.client("expired", *submit, "--work", "a", "--expires", "1h"), None),
        "revoked": (gateway.client("revoked", *submit, "--work", "a"), None),
        "wrong": (Client(gateway.url, "tq_" + "0" * 64), None),
        "none": (Client(gateway.url, None), None),
    }
    cli("tokens", "revoke", "revoked")
    world.sql("UPDATE taskqueues.tokens SET expires_at = created_at WHERE name = 'expired'")
    paths = kinds["work"][0].request("GET", "/openapi.json").json()["paths"]
    assert {f"{verb.upper()} {path}" for path in paths for verb in paths[path]} == ROUTES.keys()

    # Those that may use a route do so on their own job or attempt, and the others on the last one.
    ids, answers = {"job_id": "none", "attempt": "none"}, ""
    for kind, (client, rights) in kinds.items():
        if "submit" in (rights or ()):
            ids["job_id"] = client.submit("resize")
        if "work" in (rights or ()):
            app.send_task("resize", dimensions={"pool": kind})
            ids["attempt"] = client.claim("resize")[0]["attempt"]
        for route, (needs, body, success) in ROUTES.items():
            response = client.request(*route.format(**ids).split(), json=body)
            expected = 401 if rights is None else success if rights >= set(needs.split()) else 403
            assert response.status_code == expected, (kind, route, response.text)
            if expected == 401:
                assert response.headers["WWW-Authenticate"] == "Bearer"
            if expected == 403:
                assert re.search("made with --|may not send", response.json()["error"])
            answers += response.text
    assert fetch(f"{gateway.url}/healthz").status == 200
    assert fetch(f"{gateway.url}/openapi.json").status == 401
    said = answers + gateway.process.output()
    assert not [
        kind for kind, (client, _) in kinds.items() if client.token and client.token in said
    ]


def test_a_token_stops_working_even_for_a_request_that_waits(app, cli, world, gateway):
    shop = gateway.client("shop", "--submit", "resize")
    office = gateway.client("office", "--work", "office")
    brief = gateway.client("brief", "--work", "office", "--expires", "1h")
    job_id = shop.submit("resize")
    brief.get("token")
    with ThreadPoolExecutor() as pool:
        waiting = [
            pool.submit(shop.get, f"jobs/{job_id}", 401, wait=50),
            pool.submit(shop.post, "results", 401, ids=[job_id], wait=50),
            pool.submit(office.post, "claims", 401, bot="b", tasks=["resize"], wait=50),
        ]
        until(lambda: world.count("bots"))
        cli("tokens", "revoke", "shop")
        cli("tokens", "revoke", "office")
        world.advance(3601)
        for client in (shop, office, brief):
            until(lambda client=client: client.request("GET", "/v1/token").status_code == 401)
        result = app.send_task("resize", **OFFICE)
        app.jobs.cancel(job_id)
        for each in waiting:
            each.result()

    # A later token of the same name can take the pool's jobs, but sees none of the old one's.
    assert gateway.client("office", "--work", "office").claim("resize")[0]["id"] == result.id
    assert world.job(result).attempts == 1
    heir = gateway.client("shop", "--submit", "resize")
    heir.get(f"jobs/{job_id}", 404)
    assert [heir.submit("resize")] == [job["id"] for job in heir.get("jobs")["jobs"]]


def test_a_rotation_and_an_update_disturb_no_job(app, cli, world, gateway):
    flags = ["--submit", "resize", "--work", "office"]
    old = gateway.client("both", *flags, "--expires", "90d")
    job_id = old.submit("resize", **OFFICE)
    [attempt] = old.claim("resize")
    printed = cli("tokens", "rotate", "both", "--overlap", "10m")
    assert re.fullmatch(r"tq_\w{64}\n", printed)
    new = Client(gateway.url, printed.strip())
    cli("tokens", "update", "both", *flags, "--may-tag", "order")
    for client in (new, old):
        until(lambda client=client: client.get("token")["may_tag"] == ["order"])
        assert client.on(attempt, "renew")["stopping"] is None
    world.advance(601)
    until(lambda: old.request("GET", "/v1/token").status_code == 401)
    new.on(attempt, "end", result=1)
    assert new.get(f"jobs/{job_id}")["result"] == 1
    assert world.count("tokens", "expires_at = created_at + interval '2160 hours'")
    for verb in ("rotate", "update --work a"):
        assert new.token not in cli("tokens", *verb.split(), new.token, code=1)


def test_each_change_is_logged_with_its_tokens_name(gateway):
    both = gateway.client("both", "--submit", "resize", "--work", "office")
    job_id = both.submit("resize", **OFFICE)
    [attempt] = both.claim("resize")
    both.on(attempt, "parts", name="a\\n", kind="step", number=1)
    both.on(attempt, "end", error="no disk")
    both.post(f"jobs/{job_id}/retry")
    both.post("events", name="go", to=job_id)
    both.post(f"jobs/{job_id}/cancel")
    both.post("leave", bot="b")
    verbs = re.findall(r"The token both (\w+)", gateway.process.output())
    assert " ".join(verbs) == "sent claimed saved ended retried emitted cancelled removed"


def test_a_token_reports_trouble_only_for_its_own_bots_and_not_for_too_many(cli, world, gateway):
    office = gateway.client("office", "--work", "office", "--max-bots", "1")
    office.post("trouble", bot="a", trouble="is \x1b[31mstuck")
    office.post("trouble", 429, bot="b", trouble="is stuck")
    [stuck] = cli("status", "--json", code=3)["stuck_workers"]
    assert stuck.startswith("The worker office/a is")
    assert "\x1b" not in cli("status", code=3)
    world.advance(16)
    office.post("trouble", bot="b", trouble="is stuck")
    assert world.count("presence", "trouble IS NOT NULL") == 1
