"""`taskqueues limits`, and what `explain` and `status` say of the jobs that are held back."""

import re

from taskqueues import Limit
from taskqueues.store.flow_control import key_limits
from taskqueues.testing import drain
from tests.flow.test_limits import LIMITED
from tests.flow.test_quotas import EXPORTS, NOON, listed
from tests.ops.conftest import start
from tests.project import echo, effect, train
from tests.support import declare, fetch, until


def test_a_keys_limit_from_the_command_line(app, world, cli):
    task = declare(app, "t", EXPORTS)
    done = cli("limits", "set", "exports", "--key", "[red]a", "--rate", "2/d")
    assert done.splitlines() == [
        "Overrode the key '[red]a' of the limit 'exports'.",
        "Warning: No job has the key '[red]a' yet.",
    ]
    own, usual = (world.enqueue_all([task.s()] * 3, tags={"tenant": t}) for t in ("[red]a", "b"))
    drain()
    limit = listed(cli)
    assert (limit["rate"], limit["waiting"], limit["overridden_keys"]) == ("1/d", 4, 1)
    assert {x["key"]: x["waiting"] for x in limit["waiting_keys"]} == {"[red]a": 2, "b": 2}
    assert re.search(r"exports +b +- +1/d", cli("limits", "list"))
    [key] = limit["keys"]
    assert (key["rate"], key["waiting"], key["overridden_from"]) == ("2/d", 2, {"rate": "1/d"})
    assert re.search(r"exports +\[red\]a +- +2/d", cli("limits", "list"))
    why = cli("explain", own[-1].id, code=3)
    assert "(rate 2/d) has no room for tenant=[red]a, which has a limit of its own." in why
    assert "(rate 1/d) has no room for tenant=b." in cli("explain", usual[-1].id, code=3)
    assert "the key for tag" in cli("limits", "reset", "exports", "--key", "", code=1)
    cli("limits", "reset", "exports", "--key", "[red]a")
    assert listed(cli)["keys"] == []


def test_a_name_that_no_job_has_gets_a_warning_with_the_nearest(app, world, cli):
    task = declare(app, "t", EXPORTS)
    world.enqueue_all([task.s()] * 3, tags={"tenant": "acme"})
    world.enqueue(echo.s(), tags={"tenant": "ACME"}), world.enqueue(echo.s(), tags={"tenant": "xy"})
    drain()
    world.enqueue(echo.s(), queue="mail"), world.enqueue(echo.s(), dimensions={"os": "Mac"})
    app.matcher.assert_task({"os": "Mac"})  # as a relay does
    for command in (("set", "exports", "--rate=2/d"), ("pause", "exports", 60)):
        for key in ("Acme", "ACME", "acem", "acme ", "tenant=acme"):
            assert "did you mean 'acme'?" in cli("limits", *command, "--key", key)
        assert cli("limits", *command, "--key=zed").endswith("has the key 'zed' yet.\n")
        for key in ("acme", "xy"):
            assert "Warning" not in cli("limits", *command, "--key", key)
    assert "did you mean 'zed'?" in cli("limits", "reset", "exports", "--key=Zed")
    assert "did you mean 'zed'?" in cli("limits", "resume", "exports", "--key=Zed", code=1)
    for flag, typo, meant in (
        ("--tag", "tenant=Xy", "tenant=xy"),
        ("--tag", "tenat=xy", "tenant=xy"),
        ("--queue", "Mail", "mail"),
        ("--dimension", "os=mac", "os=Mac"),
    ):
        assert f"did you mean {meant!r}?" in cli("pause", flag, typo)
        assert "Warning" not in cli("pause", flag, meant)


def test_a_limits_pause_from_the_command_line(app, world, cli):
    world.stop_clock_at(NOON)
    result = world.enqueue(declare(app, "t", EXPORTS).s(), tags={"tenant": "a"})
    assert "with 1m 30s left" in cli("limits", "pause", "exports", 90)
    assert "with 1m 30s left" in cli("limits", "pause", "exports", 5)
    drain()
    assert "'exports' is paused, with 1m 30s left." in cli("explain", result.id, code=3)
    assert "The limit 'exports' holds back 1 job" in cli("status", code=3)

    cli("limits", "pause", "exports", "10m", "--key", "a")
    why = cli("explain", result.id, "--json", code=3)
    assert "'exports' is paused for tenant=a, with 10m 0s left." in why["summary"]
    assert why["limits"] == ["exports"]
    limit = listed(cli)
    assert (limit["paused_seconds"], limit["keys"][0]["paused_seconds"]) == (90, 600)
    assert re.search(r"1m 30s.*10m 0s", cli("limits", "list"), re.DOTALL)

    assert cli("limits", "resume", "exports") == "Resumed the limit 'exports'.\n"
    assert "there is no pause of the limit" in cli("limits", "resume", "exports", code=1)
    assert "the pause is 'soon'" in cli("limits", "pause", "exports", "soon", code=1)
    cli("limits", "resume", "exports", "--key", "a")
    assert len(drain()) == 1


def test_the_list_of_many_keys_starts_with_those_that_hold_jobs_back(app, world, cli):
    task = declare(app, "t", EXPORTS)
    drain()
    plans = {f"t{number}": {"rate": "2/d"} for number in range(300)}
    world.db.transact(lambda sql: key_limits.put(sql, EXPORTS, plans))
    world.enqueue_all([task.s()] * 2, tags={"tenant": "t250"})
    drain()
    app.limits.pause("exports", 60, key="t99")
    shown = cli("limits", "list")
    keys = re.findall(r"\bt\d+", shown)
    assert (keys[:3], len(keys)) == (["t99", "t250", "t0"], 20)
    assert "280 more" in shown
    assert re.findall(r"\bt\d+", cli("limits", "list", "--key", "t25"))[:2] == ["t25", "t250"]
    assert len(listed(cli)["keys"]) == 300


def test_a_job_counts_behind_each_of_its_pauses(app, world, cli):
    world.enqueue_all([echo.s()] * 11, tags={"tenant": "a"})
    world.enqueue_all([echo.s()] * 2, tags={"tenant": "b"}, dimensions={"os": "Mac"})
    world.enqueue(effect.s("x"), tags={"tenant": "a"})
    world.enqueue(echo.s(), tags={"tenant": "a"}, countdown=600)
    app.jobs.pause(task=echo)
    app.jobs.pause(tags={"tenant": "a"})
    app.jobs.pause(tags={"tenant": "b"})
    app.jobs.pause(dimensions={"os": "Mac"})
    app.jobs.pause(task=effect, tags={"tenant": "b"})
    status = cli("status", "--json", code=3)
    assert [each["waiting"] for each in status["pauses"]] == [13, 12, 2, 2, 0]
    assert status["held"] == 14


def test_explain_names_the_job_that_a_limit_is_kept_for(app, world, cluster, cli):
    cluster.relay()
    cluster.worker("w", "--concurrency=1", "-Q", "live", env=LIMITED).wait_ready()
    world.enqueue(effect.s("busy", "gate"), queue="live")
    until(world.starts)
    refused = app.send_task("ordered", ["refused"], queue="live")
    world.reach(refused, "queued")
    # This is how a job is left that came to its worker too late, and has been published again.
    world.sql("UPDATE taskqueues.live_jobs SET refused = true WHERE id = :id", id=refused.id)
    world.advance(4)
    other = app.send_task("ordered", ["other"], queue="bulk")
    why = cli("explain", other.id, "--json", code=3)
    assert (why["limits"], why["kept_for"]) == (["order"], refused.id)
    assert f"is kept for the job {refused.id}" in why["summary"]
    assert cli("explain", refused.id, "--json")["limits"] == []
    assert {x["name"]: x["waiting"] for x in cli("limits", "list", "--json")}["order"] == 1

    app.limits.pause("order", 600)
    assert "The limit 'order' is paused" in cli("explain", refused.id)


def test_explain_names_a_job_that_gathers_room_in_two_limits(app, world, cli):
    one, other = Limit("one", concurrency=1), Limit("other", concurrency=1)
    both, single = declare(app, "both", one, other), declare(app, "single", one)
    app.limits._declare()
    first, second = both.delay(), single.delay()
    why = cli("explain", second.id, "--json", code=3)
    assert (why["limits"], why["kept_for"]) == (["one"], first.id)
    assert cli("explain", first.id, "--json", code=3)["kept_for"] is None


def test_explain_names_the_larger_job_that_a_bot_keeps_its_gpu_for(app, world, cluster, cli):
    cluster.relay()
    cluster.bot("box", "os=gpu", options=["-c", "3", "--device=gpu=0,1"])
    # The bot serves the queue of large jobs first, so that its turn comes before the other's.
    world.reach(train.apply_async(["earlier"], resources={"gpu": 2}), "succeeded")
    world.reach(train.delay("long", "gate"), "running")
    large = train.apply_async(["large"], resources={"gpu": 2})
    until(lambda: world.count("bots", "kept_for IS NOT NULL"))
    small = train.delay("small")
    world.reach(small, "queued")
    why = cli("explain", small.id, "--json")
    assert why["kept_for"] == large.id
    assert f"keeps resources free for the job {large.id}, which needs gpu=2." in why["summary"]
    assert "for its turn" not in why["summary"]
    assert cli("explain", large.id, "--json")["kept_for"] is None
    assert f'href="/jobs/{large.id}"' in fetch(f"{start(cluster)}/jobs/{small.id}").text
    assert world.job(small).attempts == 0


def test_explain_says_that_a_job_waits_for_a_worker_that_knows_its_task(app, world, cluster, cli):
    cluster.relay(), cluster.worker("old", "--concurrency=1")
    result = app.send_task("two", ["new"])
    until(lambda: world.count("live_jobs", "unknown_since IS NOT NULL"))
    assert "do not know the task 'two'" in cli("explain", result.id, code=3)

    app.jobs.pause(task="two")
    new = cluster.worker(
        "new", "--concurrency=1", "--prefetch-multiplier=1", "-Qcelery,own", env=LIMITED
    )
    world.enqueue(effect.s("busy", "gate"), queue="own")
    new.wait_ready(), until(world.starts)
    app.jobs.resume(task="two")
    until(lambda: world.count("live_jobs", "detour IS NOT NULL"))
    assert "It waits for a worker that knows the task 'two'" in cli("explain", result.id)
