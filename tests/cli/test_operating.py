"""The operators' commands."""

from tests.project import add, boom, echo, effect
from tests.support import PATIENCE, until


def test_status_says_what_to_start_and_notices_roles_coming_and_going(cli, world, cluster, redis):
    world.enqueue(add.s(1, 2), dimensions={"os": "none"})
    world.enqueue(add.s(1, 2), countdown=3600)
    text = cli("status", code=3)
    for remedy in (
        "taskqueues -A proj relay",
        "celery -A proj beat",
        "celery -A proj worker -n system-",
    ):
        assert remedy in text

    relay, *_ = cluster.relay(), cluster.beat(), cluster.system_worker()
    until(lambda: world.count("presence") == 3)
    found = cli("status", "--json")
    assert (found["healthy"], found["unserved"], found["delayed"]) == (True, 1, 1)
    cli("status", "--here=relay")
    redis.kill()
    assert "Redis is unavailable" in cli("status", code=3)
    relay.stop()
    cli("status", "--here=relay", code=3)
    for role in cluster.roles:
        role.kill()
    world.advance(31)
    assert [role["alive"] for role in cli("status", "--json", code=3)["roles"]] == [0, 0, 0]


def test_explain_names_the_nearest_bots_and_the_slip(cli, app):
    assert "No bot is registered" in cli("explain", "--dimension=os=linux", code=3)
    for n in range(12):
        app.matcher.assert_bot({"id": f"b{n}", "os": "Linux", "gpu": "nvidia" if n == 7 else None})
    app.matcher.assert_bot({"id": "mac", "os": "Mac", "xcode": 16})

    def explain(*pairs, code=3):
        return cli("explain", "--json", *(f"--dimension={pair}" for pair in pairs), code=code)

    why = explain("os=linux", "gpu=nvidia|amd")
    assert why["hints"] == ["It needs os=linux, but 12 bots have os=Linux."]
    assert why["nearest"][0] == {
        "id": "b7",
        "state": "live",
        "lacks": ["os=linux"],
        "has": ["os=Linux"],
    }
    assert "1 bot has gpu=nvidia" in explain("gpu=nvdia")["hints"][0]
    assert "12 bots have os=Linux" in explain("OS=Linux")["hints"][0]
    assert "Bots have os: Linux, Mac." in explain("os=Windows")["hints"][0]
    assert "none has them all" in explain("os=Linux", "xcode=16")["hints"][0]
    assert explain("gpu=nvidia", code=0)["matching_bots"] == ["b7"]
    cli("bots", "quarantine", "b7")
    assert "bots release" in explain("gpu=nvidia")["remedy"]


def test_explain_follows_a_job(cli, app, world, cluster):
    plain, later = effect.delay("x", "gate"), add.apply_async((1, 2), countdown=9000)
    routed = world.enqueue(add.s(1, 2), dimensions={"os": "Mac 15"})
    unknown, failed = app.send_task("typo"), boom.delay("\x1b[2J")
    assert "No relay is running" in cli("explain", plain.id, code=3)
    cluster.relay().wait_ready()
    assert "No worker consumes the queue 'celery'" in cli("explain", plain.id, code=3)
    assert "--dimension 'os=Mac 15'" in cli("explain", routed.id, code=3)

    cluster.plain_worker()
    world.reach(failed, "failed")
    until(lambda: world.job(unknown).error)
    assert "running on w@local" in cli("explain", plain.id)
    assert "It is due in 2h" in cli("explain", later.id)
    assert "do not know the task 'typo'" in cli("explain", unknown.id, code=3)
    shown = cli("jobs", "show", failed.id)
    assert "ValueError: \\x1b[2J" in shown
    assert "\x1b" not in shown
    assert "no job 'nope'" in cli("explain", "nope", code=1)


def test_queues_lists_the_unserved_first(cli, app, world):
    app.matcher.assert_bot({"id": "b", "os": "a"})
    world.enqueue_all([add.s(1, 2)] * 3, dimensions={"os": "a"})
    world.enqueue(add.s(1, 2), dimensions={"os": "[red]x:smile:"})
    app.matcher.assert_task({"os": "a"})
    world.drain_scans()
    world.advance(90)
    unserved, served = cli("queues", "--json")
    assert (unserved["served"], unserved["waiting"], unserved["workers"]) == (False, 1, 0)
    assert (served["served"], served["waiting"], served["some_bots"]) == (True, 3, ["b"])
    assert served["oldest_wait_seconds"] >= 90
    assert "pool=default os=[red]x:smile:  UNSERVED" in cli("queues")


def test_bots_and_tidy(cli, app, world):
    app.matcher.assert_task({"os": "a", "pool": "p"})
    for name in ("one", "two"):
        app.matcher.assert_bot({"id": name, "os": "a", "pool": "p", name: True})
    assert [bot["id"] for bot in cli("bots", "list", "--dimension=two=true", "--json")] == ["two"]
    assert len(cli("bots", "show", "one", "--json")["queue_names"]) == 1
    cli("bots", "quarantine", "one", "--reason=disk")
    assert "quarantined" in cli("bots", "list")
    assert "no bot 'three'" in cli("bots", "quarantine", "three", code=1)
    cli("bots", "release", "one")
    assert "not quarantined" in cli("bots", "release", "one", code=1)
    cli("bots", "remove", "one")
    world.advance(86_400)
    assert cli("tidy", "--json") == {"queues": 1, "bots": 1}


def test_jobs(cli, world):
    first, second = add.delay(1, 2), echo.delay()
    cli("jobs", "cancel", first.id)
    assert [job["id"] for job in cli("jobs", "list", "--json")] == [second.id, first.id]
    assert [job["id"] for job in cli("jobs", "list", "--state=cancelled", "--json")] == [first.id]
    assert second.id not in cli("jobs", "list", "--task", add.name)
    assert cli("jobs", "show", first.id, "--json")["args"] == "(1, 2)"
    cli("jobs", "retry", first.id)
    assert "is pending" in cli("jobs", "retry", first.id, code=1)


def test_submit_is_all_or_nothing(cli, app, world, scratch):
    job_id = cli("submit", add.name, "--args=[1,2]", "--dimension=os=a", "--countdown=90").strip()
    assert "os=a" in app.jobs.get(job_id).queue
    assert "did you mean 'tests.project.add'" in cli("submit", "tests.project.ad", code=1)

    path = scratch / "jobs.jsonl"
    good = '{"args": [1, 2]}\r\n\r\n' * 2100 + '{"kwargs": {"a": 1, "b": 2}, "priority": 3}\n'
    for bad, cause in {
        '{"args": [1]}': "missing 1 required",
        '{"a": 1}': "'a' is not a field",
        '{"args": [1, 2], "dimensions": {"v": 1.5}}': "quote it",
        "{": "not valid JSON",
    }.items():
        path.write_text(good + bad, "utf-16", newline="")
        refusal = cli("submit", add.name, "--file", path, code=1)
        assert "jobs.jsonl, line 4202" in refusal
        assert cause in refusal
    assert world.count("jobs") == 1
    path.write_text(good, "utf-8-sig")
    assert len(cli("submit", add.name, "--file", path, "--json")["ids"]) == 2101
    assert world.count("jobs") == 2102


def test_scale_resizes_the_workers_that_match(cli, world, cluster):
    cluster.relay()
    cluster.bot("a", "pool=farm", "os=a")
    cluster.bot("solo", "os=b", options=["--pool=solo"])
    cluster.wait_ready()
    assert cli("scale", "--dimension=os=a", "--by=2", "--json") == [
        {"worker": "a@local", "before": 1, "after": 3, "error": None}
    ]
    farm = {"pool": "farm", "os": "a"}
    results = world.enqueue_all([effect.s(str(n), "gate") for n in range(3)], dimensions=farm)
    until(lambda: len(world.starts()) == 3)
    world.open("gate")
    for result in results:
        result.get(PATIENCE)
    until(lambda: not world.app.control.inspect(["a@local"], timeout=30).active()["a@local"])
    shrunk, refused = cli("scale", "--dimension=os=a|b", "--to=1", "--json", code=3)
    assert (shrunk["before"], shrunk["after"]) == (3, 1)
    assert "prefork" in refused["error"]
    assert "no live worker" in cli("scale", "--dimension=os=c", "--by=1", code=1)
