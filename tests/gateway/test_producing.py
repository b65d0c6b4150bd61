"""The producers' routes, and how far a token that has `--submit` reaches."""

from concurrent.futures import ThreadPoolExecutor

from celery import chain, shared_task

from taskqueues.store.system import SYSTEM_QUEUES
from tests.project import add, echo, quiet, tagged, total

HAS_TASKS = True
OFFICE = {"dimensions": {"pool": "office"}}
ORDER = ["--may-tag", "order"]
ACME = ["--tag", "tenant=acme"]


@shared_task(time_limit=60, soft_time_limit=50)
def bounded():
    pass


def call(task, *args, **options):
    return {"task": getattr(task, "name", task), "args": args, **options}


def ids_seen_by(client, **query):
    return {job["id"] for job in client.get("jobs", **query)["jobs"]}


def test_a_job_is_sent_awaited_listed_retried_and_cancelled(app, world, gateway):
    shop = gateway.client(
        "shop", "--submit", "resize", "--submit", "crop", "--work", "office", *ORDER
    )
    job_id = shop.submit("resize", 7, kwargs={"to": 2}, tags={"order": 1}, priority=2, **OFFICE)
    later = shop.submit("crop", countdown=3600)
    path = f"jobs/{job_id}"
    [attempt] = shop.claim("resize")
    assert (attempt["args"], attempt["kwargs"]) == ([7], {"to": 2})
    shop.on(attempt, "renew", log="first\n", progress=0.5)
    running = {"id": job_id, "state": "running", "progress": 0.5, "result": None, "error": None}
    assert shop.get(path, wait=0.05).items() >= running.items()
    assert "only one that ended" in shop.post(f"{path}/retry", 422)["error"]
    shop.on(attempt, "end", error="no disk")
    assert shop.get(path).items() >= {"state": "failed", "error": "no disk"}.items()

    assert ids_seen_by(shop) == ids_seen_by(shop, since="1h") == {job_id, later}
    for query in ({"state": "failed"}, {"task": "resize"}, {"tag": "order=1"}, {"error": "disk"}):
        assert ids_seen_by(shop, **query) == {job_id}
    assert (len(ids_seen_by(shop, limit=1)), ids_seen_by(shop, until="1h")) == (1, set())
    # Operators' own filters could reveal which other jobs exist, so the gateway does not take them.
    operators = {"workflow": "other", "waiting_for": "x", "running_over": "1h", "pool": "other"}
    assert ids_seen_by(shop, **operators) == {job_id, later}

    shop.post(f"{path}/retry")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(shop.get, path, wait=60)
        [attempt] = shop.claim("resize")
        shop.on(attempt, "renew", log="second\n")
        shop.on(attempt, "end", result={"size": 2})
        assert waiting.result(50).items() >= {"state": "succeeded", "result": {"size": 2}}.items()
    assert shop.get(f"{path}/log")["log"] == "second\n"
    assert shop.get(f"{path}/log", attempt=1)["log"] == "first\n"
    assert [shop.post(f"jobs/{later}/cancel")["cancelled"] for _ in range(2)] == [True, False]

    last = shop.submit(chain=[call("resize", **OFFICE), call("crop")])
    [attempt] = shop.claim("resize")
    assert shop.post(f"jobs/{last}/cancel", workflow=True, terminate=True)["cancelled"]
    assert shop.on(attempt, "renew") == {"stopping": "cancelled", "terminate": True}
    assert "Revoked" in shop.get(f"jobs/{last}", wait=50)["error"]


def test_a_steps_tags_are_merged_over_its_canvass(app, gateway):
    client = gateway.client("web", "--submit", echo.name, "--may-tag=tenant", *ORDER)
    client.submit(group=[call(echo, tags={"order": 1})], tags={"tenant": "acme"})
    assert app.jobs.count(tags={"tenant": "acme", "order": "1"}) == 1


def test_tags_are_forced_on_all_that_a_token_sends(world, gateway):
    gateway.cluster.plain_worker()
    acme = gateway.client("acme", "--submit", "tests.project.*", *ACME, *ORDER)
    steps = [
        call(add, 1, 1, link=[call(echo)]),
        {"group": [call(add, 1), {"chain": [call(add, 2), call(add, 3)]}]},
        call(total),
        {"chord": [call(add, 1), call(add, 0, 4, immutable=True)], "body": call(total)},
    ]
    assert acme.get(f"jobs/{acme.submit(chain=steps)}", wait=50)["result"] == 15
    acme.submit(add, 1, "a", link_error=[call(quiet)])
    acme.submit(tagged, kwargs={"then": "send"}, tags={"order": 1})
    world.all_ended()
    assert world.count("jobs", "task LIKE 'tests.%'") == 14
    assert len(ids_seen_by(acme)) == 13  # the last task gives one of its two jobs other tags

    for tags in ({"tenant": "other"}, {"token": "other"}):
        for body in places_for(call(echo, tags=tags)):
            assert "may not set the tag" in acme.post("jobs", 403, **body)["error"]
        acme.post("jobs", 403, group=[call(echo)], tags=tags)


def places_for(inner):
    """Return a call for each place in which a task can stand."""
    allowed = call(echo)
    return [
        inner,
        allowed | {"link": [inner]},
        allowed | {"link_error": [inner]},
        allowed | {"link": [allowed | {"link_error": [inner]}]},
        {"chain": [allowed, inner]},
        {"chain": [allowed], "link_error": [inner]},
        {"group": [allowed, {"chain": [allowed, inner]}]},
        {"chord": [inner], "body": allowed},
        {"chord": [allowed], "body": inner},
    ]


def test_nothing_gets_past_what_a_token_may_send(world, gateway):
    shop = gateway.client("shop", "--submit", echo.name, "--submit", "mail.*")
    anything = gateway.client("anything", "--submit", "*")
    system = [*SYSTEM_QUEUES, "celery.chord", "celery.starmap", "taskqueues-report-ends"]
    for client, tasks in ((shop, [add.name, f"{echo.name}2", "mail"]), (anything, system)):
        for body in (body for task in tasks for body in places_for(call(task))):
            assert "may not send the task" in client.post("jobs", 403, **body)["error"]

    for field in (
        *("queue", "routing_key", "exchange", "headers", "task_id", "id", "weight", "options"),
        *("subtask_type", "group_id", "root_id", "parent_id", "shadow", "taskqueues_on_end"),
    ):
        for body in places_for(call(echo, **{field: "x"})):
            assert "no such field" in shop.post("jobs", 422, **body)["error"]
    for body in (
        call(echo, chain=[call(add)]),
        call(echo, body=call(add)),
        {"group": [call(echo)], "kwargs": {"tasks": [call(add)]}},
        call(echo, kwargs={"__type__": "decimal", "__value__": "1"}),
        call(echo, {"__type__": "pickle", "__value__": ""}),
        {"chain": []},
    ):
        shop.post("jobs", 422, **body)
    for limit in ({"time_limit": 61}, {"time_limit": 0}, {"soft_time_limit": 51}):
        anything.post("jobs", 403, **call(bounded, **limit))
        anything.post("jobs", 403, group=[call(bounded)], **limit)
    assert not world.count("jobs", "task <> ALL(:system)", system=system)

    anything.submit(bounded, time_limit=59, soft_time_limit=49)
    job_id = shop.submit("mail.send", kwargs={"queue": "other", "task_id": "mine"})
    assert world.count("jobs", "id = :id AND id <> 'mine' AND queue = 'celery'", id=job_id)


def test_a_token_has_only_its_own_jobs_keys_and_events(app, world, gateway):
    def client(name, *flags):
        return gateway.client(name, "--submit", "resize", "--pool", "office", *flags)

    acme, colleague = client("acme", *ACME), client("colleague", *ACME)
    strangers = [client("other", "--tag", "tenant=other"), client("plain"), client("plain2")]
    strangers.append(client("narrow", *ACME, "--tag", "team=a"))

    for option in ({"key": "k", "on_key": "replace"}, {"idempotency_key": "k"}):
        local = app.send_task("resize", countdown=3600, **option).id
        sent = [each.submit("resize", countdown=3600, **option) for each in (acme, *strangers)]
        assert len({local, *sent}) == 6
        assert colleague.submit("resize", countdown=3600, **option) == sent[0]
    assert world.count("live_jobs", "task = 'resize'") == 12
    assert [len(ids_seen_by(each)) for each in (acme, *strangers)] == [4, 2, 2, 2, 2]

    step = acme.submit(chain=[call("resize"), call("resize")])
    done = acme.submit("resize")
    acme.post(f"jobs/{done}/cancel")
    assert colleague.post("results", ids=[done])[done][0] == "REVOKED"
    colleague.get(f"jobs/{step}")
    for stranger in strangers:
        missing = stranger.get("jobs/none", 404)["error"]
        for job_id in (local, sent[0], step, done):
            assert stranger.get(f"jobs/{job_id}", 404)["error"] == missing.replace("none", job_id)
            stranger.get(f"jobs/{job_id}/log", 404)
            stranger.post(f"jobs/{job_id}/cancel", 404, workflow=True)
            stranger.post(f"jobs/{job_id}/retry", 404)
        assert stranger.post("results", ids=[done]) == {done: ["PENDING", None]}
    strangers[0].get("jobs", 403, tag="tenant=acme")
    strangers[1].get("jobs", 403, tag="token=plain2")
    assert not ids_seen_by(strangers[1], tag="tenant=acme")

    # A workflow of the app's own can have the jobs of several tenants.
    office = gateway.client("office", "--work", "office")
    steps = [app.signature("resize", tags={"tenant": x}, **OFFICE) for x in ("acme", "other")]
    last = chain(steps).delay()
    office.on(office.claim("resize")[0], "end", result=1)
    acme.post(f"jobs/{last.parent.id}/cancel", 403, workflow=True)
    [theirs] = office.claim("resize")

    ours = acme.submit("resize", **OFFICE)
    [attempt] = office.claim("resize")
    wait = {"name": "go", "kind": "event", "number": 1}
    assert strangers[0].post("events", name="go", value="other's")["emitted"]
    assert office.on(attempt, "parts", **wait)["ended_at"] is None
    office.on(attempt, "end", outcome="suspended", waits_for="go")
    assert acme.post("events", name="go", value="acme's")["emitted"]
    assert not acme.post("events", name="go", value="late")["emitted"]
    [attempt] = office.claim("resize")
    assert (attempt["id"], office.on(attempt, "parts", **wait)["value"]) == (ours, '"acme\'s"')
    assert office.on(theirs, "parts", **wait)["value"] == '"other\'s"'
    assert app.jobs.emit("go", "the app's")
