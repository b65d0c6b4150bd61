"""How far a token that has `--work` reaches."""

from taskqueues.model.remote import attempt_name

STEP = {"name": "a", "kind": "step", "number": 1}


def test_a_worker_has_only_its_own_pools_bots_and_attempts(app, world, gateway):
    # One name begins like the other.
    office = gateway.client("office", "--work", "office")
    lab = gateway.client("office2", "--work", "lab", "--work", "office")

    def send(**dimensions):
        return app.send_task("resize", [1], dimensions=dimensions or None).id

    send(), send(os="Mac"), send(id="office2/b"), send(pool="lab", id="office/b")
    in_lab = send(pool="lab")
    claim = {"bot": "b", "tasks": ["resize"]}
    for pool in ("lab", "default", ["office", "lab"], [None]):
        for key in ("pool", " pool"):
            refusal = office.post("claims", 403, **claim, dimensions={key: pool})
            assert "may not work in the pool" in refusal["error"]
    for dimensions in ({"id": "office2/b"}, {"id ": "office2/b"}, {"pool": "office|lab"}):
        office.post("claims", 422, **claim, dimensions=dimensions)
    office.post("claims", 422, **claim, id=in_lab)
    office.post("claims", 422, bot="b|office2/b", tasks=["resize"])

    # The others were sent earlier, and so would have been among what it gets.
    own, taken = {send(pool="office", tags="any"), send(id="office/b")}, []
    has = {"os": "Mac", "tags": "any"}
    while len(taken) < len(own):
        found = office.claim("resize", dimensions=has, count=64)
        assert found
        taken += found
    assert {each["id"] for each in taken} == own
    for bot in ("b", "office2/b", "../office2/b"):
        assert office.claim("resize", bot=bot, dimensions=has, wait=0.2) == []

    [theirs] = lab.claim("resize", bot="c")
    assert theirs["id"] == in_lab
    office.post("leave", bot="c")
    office.post("leave", bot="office2/c")
    assert world.count("bots", "id NOT LIKE 'office/%'") == world.count("bots", "id = 'office2/c'")
    assert world.count("bots", "id = 'office2/c'")

    mine = taken[0]
    with_their_job = {"attempt": attempt_name(in_lab, mine["attempt"].partition(".")[0])}
    for client, attempt in ((office, theirs), (lab, mine), (office, with_their_job)):
        client.on(attempt, "renew", 409, log="x")
        client.on(attempt, "log", 409, text="x", start=0)
        client.on(attempt, "parts", 409, **STEP)
        client.get(f"attempts/{attempt['attempt']}/parts", 409)
        client.on(attempt, "end", 409, result="forged")
    lab.on(theirs, "end", result="true")
    office.on(theirs, "end", 409, result="forged")
    assert (app.AsyncResult(in_lab).result, app.jobs.log(in_lab)) == ("true", "")

    # Nor does its own attempt let it send a job, or change one.
    office.on(mine, "parts", 403, **STEP | {"kind": "call", "call": {"task": "resize"}})
    office.on(mine, "end", 403, retry_in=0, args=[2])
    office.on(mine, "end", 403, retry_in=0, kwargs={})
    office.on(mine, "end", 422, result=1, chain=[{"task": "resize"}])
    office.on(mine, "renew", 422, progress="forged", state="SUCCESS")
    assert app.jobs.get(mine["id"]).state == "running"
    assert world.count("jobs", "task = 'resize'") == 7
