"""A token is allowed only what it has been granted, wherever a task stands in its request."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import chain, chord, group, shared_task

from taskqueues import Slice
from taskqueues.api.options import Options
from taskqueues.gateway import rights
from taskqueues.gateway.bodies import CallBody
from tests.gateway.test_producing import ACME, OFFICE, call, ids_seen_by, places_for
from tests.project import add, echo, raises, render, total, wait_at
from tests.support import PATIENCE, until

HAS_TASKS = True
# Each option of `enqueue` that is not among `rights.OPTIONS` must be here, as a decision.
REFUSED = """
    add_to_parent argsrepr compression connection delivery_mode exchange group_id headers kwargsrepr
    parent_id producer queue reply_to retries retry retry_policy root_id routing_key serializer
    shadow task_id weight
"""


@shared_task(dimensions={"pool": "trusted"}, resources={"gpu": 1})
def pinned(*_):
    pass


@shared_task(max_retries=0, deadline=1000)
def once(*_):
    pass


@shared_task(max_retries=2, autoretry_for=[OSError], retry_kwargs={"max_retries": 1})
def polls():
    pass


@shared_task(bind=True)
def replaced(self, kind):
    steps = [add.s(1, 2), add.s(0, 0)]
    canvases = {"task": steps[0], "chord": chord(steps, total.s()), "group": group(steps)}
    return self.replace(replaced.s("chord") if kind == "twice" else canvases[kind])


@shared_task(keep_log=True, track_started=True)
def fails_loudly():
    print("Starting")
    wait_at("go")
    raise ValueError("no disk")


def by_first_argument(name, args, *_, **__):
    return {"priority": args[0]} if name == "routed" else None


def test_each_option_is_granted_or_refused_by_a_decision():
    assert Options.__annotations__.keys() == {*rights.OPTIONS, *REFUSED.split()}
    structure = {"task", "chain", "group", "chord", "body", "args", "kwargs", "immutable"}
    assert CallBody.model_fields.keys() - structure == rights.OPTIONS.keys()


def in_slice(dimensions):
    return [{"dimensions": each, "expiration": 60} for each in ({"pool": "office"}, dimensions)]


NOT_GRANTED = [
    (echo, {"tags": {"tenant": "acme"}}, "--may-tag"),
    (echo, {"dimensions": {"pool": "lab"}}, "--pool"),
    (echo, {"dimensions": {" pool": [" lab"]}}, "--pool"),
    (echo, {"extra_dimensions": {"pool": "lab"}}, "--pool"),
    (echo, {"slices": in_slice({"pool": "lab"})}, "--pool"),
    (echo, {"dimensions": {"pool": "lab", "id": "other/b"}}, "--pool"),
    (pinned, {"dimensions": {"pool": "lab"}}, "--pool"),
    (pinned, {"extra_dimensions": {"pool": "lab"}}, "--pool"),
    (pinned, {"resources": {}}, "--any-resources"),
    (pinned, {"resources": {"gpu": 0.5, "cpu": 9}}, "--any-resources"),
    (echo, {"priority": 4}, "--priority"),
    (echo, {"time_limit": 60}, "time"),
]
NEVER_GRANTED = [
    (echo, {"dimensions": {"id": "other/b"}}),
    (echo, {"extra_dimensions": {"id": "shop/b|other/b"}}),
    (pinned, {"dimensions": {"os": "Mac"}}),
    (pinned, {"dimensions": {"id": "shop/b"}}),
    (once, {"deadline": 1001}),
]


def test_the_same_check_holds_for_every_task_that_a_token_sends(app, world, unstarted):
    unstarted.cluster.env["PROJECT_CONF"] = json.dumps({"task_default_priority": 5})
    gateway, flags = unstarted.start(), ["--submit", "tests.*", "--work", "office"]
    shop = gateway.client("shop", *flags)
    more = ["--may-tag=tenant", "--pool=lab", "--pool=office", "--any-resources", "--priority=4"]
    more += ["--time-limit=1m"]
    granted = gateway.client("granted", *flags, *more)
    app.send_task("parent", **OFFICE)
    [attempt] = shop.claim("parent")

    def refusals(task, options):
        for body in places_for(call(task, **options)):
            yield shop.post("jobs", 403, **body)
        yield shop.on(attempt, "jobs", 403, **call(task, **options))
        for kind in ("call", "defer"):
            part = {"name": "a", "kind": kind, "number": 1, "call": call(task, **options)}
            yield shop.on(attempt, "parts", 403, **part)
        if not (options.keys() & {"deadline"} or task is pinned):  # a task's own come first
            yield shop.post("jobs", 403, chain=[call(task)] * 2, **options)
            yield shop.post(
                "jobs", 403, chord=[{"group": [call(task)]}], body=call(task), **options
            )

    for task, options, flag in [*NOT_GRANTED, *((*each, "") for each in NEVER_GRANTED)]:
        assert all(flag in each["error"] for each in refusals(task, options)), options
    shop.post("jobs", 403, group=[call(pinned)], extra_dimensions={"pool": "office"})
    assert not world.count("jobs", "task LIKE 'tests.%'")

    for task, options, _ in NOT_GRANTED:
        granted.submit(task, **options)
    granted.post("jobs", 403, **call(echo, dimensions={"os": "Mac"}))
    assert "--time-limit" in granted.post("jobs", 403, **call(echo, soft_time_limit=61))["error"]
    for task, options in [
        (pinned, {"extra_dimensions": {"os": "Mac"}, "resources": {"gpu": 2}}),
        (render, OFFICE),
        (echo, {"dimensions": {"id": "shop/b"}, "priority": 5}),
        (echo, {"dimensions": {"os": "Mac"}}),
    ]:
        shop.submit(task, "x", **options)


def test_a_token_sees_and_changes_only_the_tasks_that_it_may_send(app, world, gateway):
    gateway.cluster.plain_worker()
    acme = gateway.client("acme", "--submit", echo.name, "--submit", raises.name, *ACME)
    office, tags = gateway.client("office", "--work", "office"), {"tenant": "acme"}
    refund = app.send_task("refund", tags=tags, **OFFICE).id
    [attempt] = office.claim("refund")
    for path in ("", "/log"):
        acme.get(f"jobs/{refund}{path}", 404)
    acme.post(f"jobs/{refund}/cancel", 404)
    acme.post("events", 404, name="approve", to=refund)
    assert acme.post("events", name="approve")["emitted"]
    assert office.on(attempt, "parts", name="approve", kind="event", number=1)["ended_at"] is None
    assert not ids_seen_by(acme)

    failed = raises.apply_async(["no disk"], tags=tags).id
    job = acme.get(f"jobs/{failed}", wait=50)
    assert (job["error"], job["worker"]) == ("ValueError: no disk", None)
    shown = json.dumps([acme.get("jobs"), acme.post("results", ids=[failed])])
    assert ("no disk" in shown, "project.py" in shown) == (True, False)
    assert (ids_seen_by(acme, error="disk"), ids_seen_by(acme, error="project.py")) == (
        {failed},
        set(),
    )


@pytest.mark.parametrize("which", ["job", "later step"])
def test_a_token_cannot_undo_an_operators_cancel(app, gateway, which):
    shop = gateway.client("shop", "--submit", "a")
    body = call("a") if which == "job" else {"chain": [call("a"), call("a")]}
    ours, theirs = shop.submit(**body), shop.submit(**body)
    shop.post(f"jobs/{ours}/cancel")
    shop.post(f"jobs/{ours}/retry")
    app.jobs.cancel(theirs)
    assert not shop.post(f"jobs/{theirs}/cancel")["cancelled"]
    assert "only an operator" in shop.post(f"jobs/{theirs}/retry", 403)["error"]
    assert shop.get(f"jobs/{theirs}")["state"] == "cancelled"


@pytest.mark.parametrize(("task", "tenant"), [("a", "other"), ("refund", "acme"), ("a", "acme")])
def test_a_later_step_is_checked_as_the_job_that_it_will_be(app, gateway, task, tenant):
    acme, office = gateway.client("acme", "--submit=a", *ACME), gateway.client("o", "--work=office")
    first = app.signature("a", tags={"tenant": "acme"}, **OFFICE)
    last = chain(first, app.signature(task, tags={"tenant": tenant}, **OFFICE)).delay()
    is_own = (task, tenant) == ("a", "acme")
    for workflow in () if is_own else (False, True):
        acme.post(f"jobs/{last.parent.id}/cancel", 403, workflow=workflow)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(acme.get, f"jobs/{last.id}", 200 if is_own else 404, wait=50)
        for _ in range(2):
            office.on(office.claim("a", task)[0], "end", result="s3cret")
        assert ("s3cret" in str(waiting.result())) == is_own


def test_a_step_remembers_who_has_cancelled_it(app, gateway):
    shop = gateway.client("shop", "--submit", "*", "--work", "office")
    theirs = shop.submit(chain=[call("a", **OFFICE), call("b", **OFFICE)])
    [first] = ids_seen_by(shop)
    app.jobs.cancel(theirs)
    shop.post(f"jobs/{first}/cancel")
    shop.post(f"jobs/{theirs}/retry", 403)

    ours = shop.submit(chain=[call("c", **OFFICE), call("d", **OFFICE)])
    shop.post(f"jobs/{ours}/cancel")
    shop.on(shop.claim("c")[0], "end", result=1)
    shop.post(f"jobs/{ours}/retry")
    assert shop.claim("d")


def test_a_token_cannot_change_a_job_whose_callbacks_it_cannot_see(app, gateway):
    acme = gateway.client("acme", "--submit", "a", *ACME)
    own, hidden = app.signature("a", tags={"tenant": "acme"}), app.signature("refund")
    for first in (
        own.clone().set(link=[hidden]).delay(),
        own.clone().set(link_error=[group([own.clone().set(link=[hidden])])]).delay(),
        chain(own.clone(), own.clone().set(link_error=[hidden])).delay().parent,
    ):
        acme.post(f"jobs/{first.id}/cancel", 403)
    job_id = acme.submit("a", link=[call("a")], link_error=[call("a")])
    acme.post(f"jobs/{job_id}/cancel")
    acme.post(f"jobs/{job_id}/retry")


def test_a_retry_with_other_arguments_is_checked_as_sending(app, gateway):
    acme = gateway.client("acme", "--submit", "a", "--work", "office", *ACME)
    for status, options in [
        (403, {"tags": {"tenant": "other"}, **OFFICE}),
        (403, {"slices": [Slice(**each) for each in in_slice({"pool": "lab"})]}),
        (200, OFFICE),
    ]:
        app.send_task("a", **options)
        acme.on(acme.claim("a")[0], "end", status, retry_in=100, args=["mine"])


def test_a_token_follows_its_job_through_a_replacement_and_sees_no_worker_or_frame(world, gateway):
    gateway.cluster.plain_worker()
    shop = gateway.client("shop", "--submit", replaced.name, "--submit", fails_loudly.name)
    for kind, expected in {"task": 3, "chord": 3, "group": [3, 0], "twice": 3}.items():
        job_id = shop.submit(replaced, kind)
        until(lambda job_id=job_id: shop.post("results", ids=[job_id])[job_id][0] == "SUCCESS")
        assert shop.get(f"jobs/{job_id}")["result"] == expected

    job_id = shop.submit(fails_loudly)
    until(lambda: shop.post("results", ids=[job_id])[job_id][0] == "STARTED")
    assert "@" not in str([shop.get(f"jobs/{job_id}"), shop.post("results", ids=[job_id])])
    world.open("go")
    until(lambda: "ValueError: no disk" in shop.get(f"jobs/{job_id}/log")["log"])
    log = shop.get(f"jobs/{job_id}/log")["log"]
    assert [each in log for each in ("Starting", ".py", "raise ")] == [True, False, False], log


def test_a_router_function_gives_a_tasks_own_priority(unstarted):
    routes = {"task_routes": [f"{__name__}.{by_first_argument.__name__}"]}
    unstarted.cluster.env["PROJECT_CONF"] = json.dumps(routes)
    shop = unstarted.start().client("shop", "--submit", "routed")
    shop.submit("routed", 5, priority=5)
    shop.post("jobs", 403, **call("routed", 5, priority=4))


def test_a_remote_jobs_keys_meet_only_its_own_tokens(app, world, gateway):
    acme = gateway.client("acme", "--submit", "a", *ACME)
    office = gateway.client("office", "--submit", "a", "--work", "office")
    theirs = acme.submit("a", "theirs", key="k")
    app.send_task("b", tags={"tenant": "acme"}, **OFFICE)
    [attempt] = office.claim("b")
    child = call("a", "mine", key="k", on_key="replace", **OFFICE)
    assert office.on(attempt, "jobs", **child)["id"] == office.on(attempt, "jobs", **child)["id"]
    assert world.count("jobs", "id = :id AND body LIKE '%theirs%'", id=theirs)


def test_a_step_cannot_overwrite_a_deferred_job(app, world, gateway):
    office = gateway.client("office", "--submit", "a", "--work", "office")
    app.send_task("b", **OFFICE)
    [attempt], part = office.claim("b"), {"name": "d", "number": 1}
    assert office.on(attempt, "parts", **part, kind="defer", call=call("a"))["value"] is None
    office.on(attempt, "parts", 409, **part, kind="step", value={"jobs": []})
    office.on(attempt, "parts", 422, **part, kind="event")
    office.on(attempt, "end", result=None)
    assert app.jobs.count(task="a") == 1


def test_the_gateway_has_the_last_word_on_time_limits_retries_and_delays(app, cli, world, gateway):
    office = gateway.client("office", "--work", "office", "--max-park", "1d")

    def running(task="a", **options):
        result = app.send_task(getattr(task, "name", task), **OFFICE, **options)
        return result, office.claim(task)[0]

    def days_until_due(result):
        return round(
            (world.job(result).due_at - world.job(result).started_at).total_seconds() / 86_400
        )

    (overdue, renewing), (late, ending) = running(time_limit=5), running(time_limit=5)
    names = [renewing["attempt"], ending["attempt"]]
    office.post("renewals", attempts=names)
    world.advance(7)
    # This may be the first request after an outage, in which the task has ended in time.
    assert not office.post("renewals", attempts=names)["gone"]
    office.on(ending, "end", result=1)
    assert late.get(PATIENCE) == 1
    for _ in range(3):
        world.advance(app._parts.settings.lease_seconds / 2)
        gone = office.post("renewals", attempts=names[:1])["gone"]
    assert gone == names[:1]
    assert type(overdue.get(PATIENCE, propagate=False)).__name__ == "TimeLimitExceeded"

    result, attempt = running(polls)
    for _ in range(2):
        office.on(attempt, "end", retry_in=0)
        [attempt] = office.claim(polls)
    office.on(attempt, "end", retry_in=0)
    assert world.job(result).state == "failed"

    result, attempt = running(once)
    office.on(attempt, "end", retry_in=0, max_retries=99)
    assert world.job(result).state == "failed"

    retried, attempt = running()
    office.on(attempt, "end", retry_in=10**9)
    waiting, attempt = running()
    sleep = {"name": "z", "kind": "sleep", "number": 1, "seconds": 10**9}
    assert "--max-park" in office.on(attempt, "parts", 403, **sleep)["error"]
    office.on(attempt, "parts", name="never", kind="event", number=1)
    office.on(attempt, "end", outcome="suspended", waits_for="never")
    assert [days_until_due(each) for each in (retried, waiting)] == [1, 1]
    cli("tokens", "revoke", "office")
    assert [days_until_due(each) for each in (retried, waiting)] == [0, 0]


def test_a_workers_word_on_its_wait_for_a_process_counts_only_so_far(app, world, gateway):
    office = gateway.client("office", "--work", "office")
    app.send_task("a", **OFFICE, time_limit=5)
    [name] = [each["attempt"] for each in office.claim("a")]
    seconds, step = 0, app._parts.settings.lease_seconds / 2
    while not office.post("renewals", attempts=[name], waited={name: 86_400})["gone"]:
        assert (seconds := seconds + step) < 400
        world.advance(step)
    assert seconds > 300


def test_a_task_that_the_gateway_lacks_can_still_be_at_most_once(app, world, gateway):
    office, result = gateway.client("office", "--work", "office"), app.send_task("a", **OFFICE)
    [attempt] = office.claim("a", max_lost_deliveries={"a": 1})
    office.on(attempt, "end", outcome="interrupted")
    assert world.job(result).state == "failed"


def test_long_chains_odd_values_and_pages(gateway):
    both = gateway.client("both", "--submit", "a", "--work", "office")
    last = both.submit(chain=[call("a")] * 500)
    assert both.get(f"jobs/{last}")["state"] == "future"
    both.submit("a", eta="8999-12-30T23:59:59-23:59")
    for body in (
        call("a", eta="8999-12-31T23:59:59-23:59"),
        call("a", {"__type__": "uuid", "__value__": {"hex": None}}),
        call("a", {"__type__": "uuid", "__value__": {"int": -1}}),
        call("a", link=[call("a", eta="junk")]),
    ):
        both.post("jobs", 422, **body)

    data = '{"task": "a", "args": [1e999], "dimensions": {"pool": "office"}}'
    job_id = both.request("POST", "/v1/jobs", data=data).json()["id"]
    [attempt] = both.claim("a")
    assert attempt["args"] == [{"__type__": "float", "__value__": "inf"}]
    ends = [{"attempt": name, "result": attempt["args"]} for name in (attempt["attempt"], "none")]
    assert [each["status"] for each in both.post("ends", ends=ends)["ends"]] == [200, 409]
    assert both.get(f"jobs/{job_id}")["result"] == attempt["args"]

    seen, page = [], {"next": None}
    while not seen or page["next"]:
        page = both.get("jobs", limit=2, after=page["next"])
        seen += [job["id"] for job in page["jobs"]]
    assert len(seen) == len(set(seen)) == 3


def test_a_key_does_not_let_a_token_change_a_job_that_it_may_not_cancel(gateway):
    big = gateway.client("big", "--submit=a", "--submit=b", "--tag=t=1")
    small = gateway.client("small", "--submit=a", "--tag=t=1")
    job_id = big.submit("a", key="k", countdown=3600, link=[{"task": "b"}])
    for on_key in ("replace", "sooner"):
        small.post("jobs", 403, task="a", key="k", on_key=on_key)
    assert small.submit("a", key="k") == big.submit("a", key="k", on_key="replace") == job_id


def test_a_worker_is_refused_what_it_would_misread_and_its_name_stays_unknown(gateway):
    client = gateway.client("both", "--submit=a", "--work=default")
    job_id = client.submit("a", dimensions={})
    client.claim("other", bot="secret-name", wait=2)
    assert "secret-name" not in json.dumps(client.get(f"jobs/{job_id}"))
    [attempt] = client.claim("a")
    client.on(attempt, "jobs", 422, group=[], link=[{"task": "a"}])
    client.on(attempt, "parts", name="charge", kind="step", number=1, error="declined")
    path = f"attempts/{attempt['attempt']}/parts"
    assert "upgrade it" in client.get(path, 422)["error"]
    assert len(client.get(path, failed_steps=True)["parts"]) == 1
