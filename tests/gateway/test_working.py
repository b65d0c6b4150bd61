"""Claims, renewals and ends, as a worker in any language makes them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from celery import chord

from taskqueues import Limit
from tests.ops.conftest import start
from tests.project import add, effect, total
from tests.support import PATIENCE, declare, fetch, in_parallel, until

OFFICE = {"dimensions": {"pool": "office"}}


@pytest.fixture
def office(gateway):
    return gateway.client("office", "--work", "office")


def send(app, *args, **options):
    return app.send_task("resize", args, **{**OFFICE, **options})


def test_an_attempt_from_its_claim_to_its_end(app, world, office):
    assert office.claim("resize", wait=0) == []
    with ThreadPoolExecutor() as pool:  # it waits before the job's queue exists
        waiting = pool.submit(office.claim, "resize", dimensions={"os": "Mac"})
        result = send(app, 7, kwargs={"to": "\0"}, dimensions={"pool": "office", "os": "Mac"})
        [attempt] = waiting.result()
    expected = {"id": result.id, "task": "resize", "args": [7], "kwargs": {"to": "\0"}}
    assert attempt.items() >= (expected | {"lease_seconds": 30, "checkpoint": None}).items()
    for line in ("one\n", "two\n"):
        said = office.on(attempt, "renew", log=line, progress={"done": 1}, checkpoint=[1])
        assert said["stopping"] is None
    assert (result.state, result.info, app.jobs.log(result.id)) == (
        "PROGRESS",
        {"done": 1},
        "one\ntwo\n",
    )

    for _ in range(2):
        office.on(attempt, "end", error="no disk", retry_in=0)
    office.on(attempt, "end", 409, result=1)
    office.on(attempt, "renew", 409)
    [again] = office.claim("resize", dimensions={"os": "Mac"})
    assert (again["number"], again["retries"], again["checkpoint"]) == (2, 1, [1])
    for value in ("first", "second"):
        office.on(again, "end", result=value)
    assert result.get(PATIENCE) == "first"
    assert [(x.worker, x.outcome, x.error) for x in app.jobs.history(result.id)] == [
        ("office/b", "retried", "no disk"),
        ("office/b", "succeeded", None),
    ]
    office.post("leave", bot="b")
    assert not world.count("bots")


def test_retries_run_out_and_an_error_is_only_data(app, world, office):
    result = send(app)
    for _ in range(4):
        office.on(*office.claim("resize"), "end", error="again", retry_in=0)
    assert world.outcomes(result) == ["retried"] * 3 + ["failed"]
    for module, name, real in [
        ("builtins", "KeyError", KeyError),
        ("builtins", "SystemExit", None),
        ("celery.exceptions", "Ignore", None),
        ("os", "system", None),
    ]:
        result = send(app)
        office.on(
            *office.claim("resize"), "end", error={"module": module, "type": name, "args": ["x"]}
        )
        error = result.get(PATIENCE, propagate=False)
        assert (type(error).__name__, error.args) == (name, ("x",))
        assert type(error) is real or type(error).__bases__ == (Exception,)

    result = send(app, "mine")
    [attempt] = office.claim("resize")
    office.on(attempt, "end", 403, retry_in=0, args=["rm -rf"])
    office.on(attempt, "renew", 422, state="SUCCESS", progress=1)
    office.on(attempt, "end", 422, result=1, error="both")
    office.on(attempt, "end", 422, result={"__type__": "pickle", "__value__": ""})
    assert world.job(result).state == "running"


def test_a_remote_job_is_a_step_a_member_and_a_cause_of_errbacks(app, world, gateway, office):
    gateway.cluster.plain_worker()
    remote = app.signature("resize", **OFFICE)
    result = (
        chord([add.s(1, 2) | remote.clone(), remote.clone([5])], total.s()) | remote.clone()
    ).apply_async(tags={"t": 1})
    for _ in range(3):
        [attempt] = office.claim("resize")
        assert "chain" not in str(attempt)
        office.on(attempt, "end", result=attempt["args"][0] * 10)
    assert result.get(PATIENCE) == 800
    assert world.job(result).tags == {"t": "1"}

    result = (remote.clone() | add.s(1)).apply_async(link_error=effect.si("told"))
    office.on(*office.claim("resize"), "end", error="no disk")
    with pytest.raises(Exception, match="no disk"):
        result.get(PATIENCE)
    until(lambda: world.effects() == {"told": 1})


def test_a_cancel_is_told_and_fences_the_attempt(app, world, office):
    result = send(app)
    [attempt] = office.claim("resize")
    app.jobs.cancel(result.id)
    assert office.on(attempt, "renew") == {"stopping": "cancelled", "terminate": False}
    office.on(attempt, "renew", 409, checkpoint=1)
    app.jobs.cancel(result.id, terminate=True)
    assert office.on(attempt, "renew")["terminate"]
    office.on(attempt, "end", 409, result=1)
    assert world.job(result).state == "cancelled"
    assert not world.count("ended_jobs", "runs_until IS NOT NULL")


def test_a_lost_answer_costs_nothing_and_a_lost_worker_costs_a_delivery(
    app, world, unstarted, configure
):
    configure(lease_seconds=1.5)
    office, result = unstarted.start().client("office", "--work", "office"), send(app)
    [unheard] = office.claim("resize")
    [confirmed] = office.claim("resize")
    office.on(confirmed, "renew")
    [last] = office.claim("resize")
    assert world.outcomes(result)[:2] == ["interrupted", "lost"]
    for stale in (unheard, confirmed):
        office.on(stale, "end", 409, result="stale")
    assert last["number"] == 3


def test_a_client_that_has_left_is_given_no_job(app, world, office):
    body = {"bot": "gone", "tasks": ["resize"], "wait": 60}
    with pytest.raises(requests.ReadTimeout):
        office.request("POST", "/v1/claims", json=body, timeout=1)
    result = send(app)
    assert office.claim("resize")[0]["id"] == result.id
    assert world.job(result).attempts == 1


def test_units_are_handed_out_once_whichever_gateway_is_asked(app, world, gateway, office):
    other = type(gateway)(gateway.cluster, gateway.cli)
    gateway.cluster.gateway(other.port, "other").wait_ready()
    elsewhere, lab = type(office)(other.url, office.token), {"devices": {"phone": ["a", "b"]}}
    for _ in range(6):
        send(app, resources={"phone": 1})
    attempts = office.claim("resize", **lab)
    asks = [
        lambda each=each: each.claim("resize", wait=2, **lab) for each in (office, elsewhere) * 2
    ]
    attempts += [attempt for found in in_parallel(*asks) for attempt in found]
    attempts += office.claim("resize", **lab) if len(attempts) < 2 else []
    assert sorted(each["devices"]["phone"] for each in attempts) == [["a"], ["b"]]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(office.claim, "resize", **lab)
        elsewhere.on(attempts[0], "end", result=None)
        assert waiting.result()[0]["devices"] == attempts[0]["devices"]


def test_priorities_limits_pauses_and_batches_hold(app, world, office):
    limited = declare(app, "limited", Limit("one", concurrency=1))

    @app.batch_task(size=10, shared=False, lazy=False)
    def batched(items):
        return items

    app.limits._declare()
    office.claim("resize", wait=0)
    app.jobs.pause(tags={"held": "yes"})
    send(app, tags={"held": "yes"})
    late, urgent = send(app, priority=9), send(app, priority=0)
    until(lambda: world.count("jobs", "task = 'resize' AND state = 'queued'") == 2)
    until(lambda: len(world.redis.keys("dim.*")) == 2)
    assert [each["id"] for each in office.claim("resize", count=5)] == [urgent.id, late.id]

    world.enqueue_all([limited.s()] * 2, **OFFICE)
    [first] = office.claim(limited, count=2)
    assert office.claim(limited, wait=0.5) == []
    office.on(first, "end", result=None)
    assert office.claim(limited)

    results = world.enqueue_all([batched.s(1)] * 3, **OFFICE)
    assert {office.claim(batched)[0]["id"] for _ in results} == {each.id for each in results}


def test_a_job_goes_to_a_bot_that_knows_its_task_and_is_not_quarantined(app, world, office):
    office.claim("resize", bot="new", wait=0)
    result = send(app)
    until(
        lambda: (
            office.claim("other", bot="old", wait=0.2)
            or world.count("live_jobs", "detour IS NOT NULL")
        )
    )
    assert world.job(result).attempts == 0
    assert office.claim("resize", bot="new")[0]["id"] == result.id
    app.matcher.quarantine("office/new")
    send(app)
    assert office.claim("resize", bot="new", wait=1) == []
    assert office.claim("resize", bot="newer")


def test_a_broken_remote_bot_goes_on_probation_and_its_retry_goes_elsewhere(app, world, office):
    send(app)
    [running] = office.claim("resize", bot="good")
    retried = send(app)
    office.on(*office.claim("resize", bot="bad"), "end", error="no disk", retry_in=0)
    assert office.claim("resize", bot="bad", wait=1) == []
    [again] = office.claim("resize", bot="good")
    assert again["id"] == retried.id
    for attempt in (running, again):
        office.on(attempt, "end", result=None)
    for _ in range(30):
        send(app)

    def fail_one():
        office.on(*office.claim("resize", bot="good"), "end", result=None)
        for attempt in office.claim("resize", bot="bad", wait=0.5):
            office.on(attempt, "end", error="no disk")
        return world.count("streaks", "probation_since IS NOT NULL")

    until(fail_one, 20)
    assert world.count("ended_jobs", "state = 'failed'") <= 15
    assert office.claim("resize", bot="bad", wait=0.5) == []


def test_status_wants_a_gateway_once_there_is_a_token(unstarted, cli):
    def gateways():
        roles = cli("status", "--json", code=3)["roles"]
        return [role["alive"] for role in roles if role["name"] == "gateway"]

    assert gateways() == []
    unstarted.client("office", "--work", "office")
    assert gateways() == [0]
    unstarted.start()
    assert gateways() == [1]
    assert (
        'taskqueues_role_processes{role="gateway"} 1'
        in fetch(f"{start(unstarted.cluster)}/metrics").text
    )


def test_a_tokens_errback_is_a_job_of_its_own(app, gateway):
    both = gateway.client("both", "--work", "office", "--submit", "*")
    errback = {"task": add.name, "args": ["!"], **OFFICE}
    failing = both.submit("resize", **OFFICE, link_error=[errback])
    both.on(*both.claim("resize"), "end", error="no disk")
    assert both.claim(add)[0]["args"] == [failing, "!"]
    refusal = both.post("jobs", 422, task="resize", link_error=[{"task": add.name}])
    assert "missing 1 required" in refusal["error"]

    sent = both.post("jobs", 201, group=[{"task": "resize"}] * 2)
    states = [both.get(f"jobs/{each}")["state"] for each in (sent["id"], *sent["members"])]
    assert (states[0], len(states)) == ("group", 3)


def test_the_gateway_sends_no_signal_and_logs_no_result_for_a_remote_success(app, unstarted):
    unstarted.cluster.env["PROJECT_DIES_ON_SUCCESS"] = "1"
    office = unstarted.start().client("office", "--work", "office")
    result = send(app)
    office.on(office.claim("resize")[0], "end", result="s3cret")
    assert result.get(PATIENCE) == "s3cret"
    assert unstarted.process.alive
    assert "s3cret" not in unstarted.process.output()
