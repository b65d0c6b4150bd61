"""Looking at workflows and acting on them, from the command."""

import re
import shlex
from datetime import UTC, datetime

from celery import chain, chord, group, shared_task

from taskqueues.testing import Clock, drain
from tests.ops.workflows import follows, function, started
from tests.project import add, echo, raises, total

FAR_AHEAD = re.compile(rf"\b{datetime.now(UTC).year // 100 + 1}\d\d-\d\d-|\b36\d\d\dd")


@shared_task(bind=True)
def turns_into(self, signature):
    raise self.replace(self.app.signature(signature))


def later(name):
    return add.si(1, 2).set(task_id=name, countdown=600)


def fails(name):
    return raises.si("no disk").set(task_id=name)


def typed(cli, suggestion, code=0):
    return cli(*shlex.split(suggestion.partition("taskqueues -A proj ")[2]), code=code)


def test_explain_names_the_sleep_or_event_and_the_command_that_ends_it(cli):
    result = function(("sleep", "soak", 7200), ("wait_for", "-a b", 600), ("wait_for", "b", None))
    why = cli("explain", result.id, "--json")
    assert re.match(
        r"It is in the sleep 'soak', which ends in (2h 0m|1h 59m), at 2", why["summary"]
    )
    assert why["waits_for"]["ends_by"]
    typed(cli, why["hints"][0])
    drain()
    why = cli("explain", result.id, "--json")
    assert re.match(r"It waits for the event '-a b', and times out in (10|9)m", why["summary"])
    assert "waits for the event '-a b'" in cli("jobs", "run-now", result.id, code=1)
    assert "is not JSON" in typed(cli, why["hints"][0], code=1)
    typed(cli, why["hints"][0].replace("YOUR_JSON_VALUE", "true"))
    assert "No relay is running. Its wait for the event" in cli("explain", result.id, code=3)
    drain()
    assert "the event 'b', with no timeout" in cli("explain", result.id)


def test_a_wait_without_end_shows_no_due_time_and_is_no_backlog(cli, world):
    result = function(("wait_for", "approve", None))
    status = cli("status", "--json", code=3)
    figures = ("delayed", "waiting", "unserved", "oldest_wait_seconds", "relay_lag_seconds")
    assert [status[name] for name in figures] == [1, 0, 0, 0, 0]
    assert "UNSERVED" not in cli("queues")
    for _ in ("waiting", "cancelled"):
        assert FAR_AHEAD.search(str(world.job(result).due_at))
        for argv in (["jobs", "list"], ["jobs", "show", result.id], ["explain", result.id]):
            assert not FAR_AHEAD.search(cli(*argv) + str(cli(*argv, "--json")))
        assert cli("jobs", "show", result.id, "--json")["due_at"] is None
        cli("jobs", "cancel", result.id)
    assert "event approve  cut_off" in cli("jobs", "tree", result.id)


def test_explain_finds_the_failed_and_the_unmatched_job_deep_in_a_call(cli, world):
    phone = later("z-phone").set(dimensions={"model": "pixel"})
    members = [
        *(later(f"m{n}") for n in range(30)),
        fails("bad"),
        follows.si(("call", "in", phone)),
    ]
    result = function(("call", "test", group(members)))
    why = cli("explain", result.id, "--json", code=3)
    assert why["summary"].startswith("It waits for the call 'test'.")
    assert why["summary"].endswith("1 failed, 32 pending.")
    reasons = {job["id"]: job["summary"] for job in why["jobs"]}
    assert (len(reasons), why["more_jobs"]) == (10, 23)
    assert "no disk" in reasons["bad"]
    assert "No live bot matches pool=default model=pixel" in reasons["z-phone"]
    assert "No live bot matches" in cli("explain", result.id, code=3)


def test_a_failed_caller_names_the_job_to_blame_even_in_a_replacement(cli):
    result = function(("call", "test", turns_into.si(fails("bad") | echo.si(1))))
    why = cli("explain", result.id, "--json")
    assert "Its call 'test' has jobs that have not succeeded: 1 failed" in why["summary"]
    assert [job["id"] for job in why["jobs"]] == ["bad"]
    assert why["remedy"].endswith(f"jobs retry {result.id}")
    assert re.search(r"call test  failed .*Error: no disk", cli("jobs", "tree", result.id))
    assert cli("jobs", "show", "bad", "--json")["called_by"] == result.id


def test_the_tree_has_parts_and_called_jobs_from_any_id(app, cli, world):
    inner = follows.si(("step", "long", "x" * 5000), ("step", "last", 1)).set(task_id="inner")
    plan = [("step", "build", "é\x1b[2J\x9b"), ("call", "test", inner), ("wait_for", "ok", 10**6)]
    result = function(*plan)
    world.stop_clock_at(world.value("SELECT taskqueues.now()"))
    text = cli("jobs", "tree", result.id)
    assert cli("jobs", "tree", "inner") == text
    assert text in cli("jobs", "show", result.id)
    assert re.sub(r"\d{4}-\S+ \S+Z|\b[\d.]+m?s\b", "T", text).splitlines() == [
        f"{follows.name}  pending  {result.id}  T  waited T, ran T on drain",
        r'├─ step build  done  T  T on drain  "é\u001b[2J\x9b"',
        "├─ call test  done  T  T  1",
        f"│  └─ {follows.name}  succeeded  inner  T  waited T, ran T on drain",
        f'│     ├─ step long  done  T  T on drain  "{"x" * 199} [...]',
        "│     └─ step last  done  T  T on drain  1",
        "└─ event ok  waiting  T  T  until T",
    ]
    shown = cli("jobs", "show", "inner", "--json")
    assert shown["called_by"] == result.id
    assert [part["name"] for part in shown["parts"]] == ["long", "last"]
    call = cli("jobs", "tree", result.id, "--json")["parts"][1]
    assert call["called"]["parts"] == shown["parts"]
    assert call["started_at"] < call["ended_at"]

    Clock(app).advance(3 * 86_400)
    world.prune(), world.prune()
    assert cli("jobs", "tree", result.id, "--json")["parts"][1] == call


def test_only_the_latest_parts_are_shown_and_the_call_of_the_job_in_question(cli):
    first = ("call", "first", echo.si(1).set(task_id="early"))
    result = function(first, *(("step", f"s{n}", n) for n in range(60)))
    shown = cli("jobs", "tree", result.id, "--json")
    assert (shown["more"], shown["parts"][0]["name"], len(shown["parts"])) == (11, "s10", 50)
    assert "11 earlier parts left out" in cli("jobs", "show", result.id)
    assert "succeeded  early" in cli("jobs", "tree", "early")
    assert len(cli("jobs", "tree", result.id, "--all", "--json")["parts"]) == 61


def test_emit_takes_json_and_keeps_the_first_value(app, cli, world):
    result = function(("wait_for", "approve", None))
    for wrong in ("yes", "", "{'by': 1}", "NaN", "1e999", "[" * 100_000):
        assert "is not JSON" in cli("jobs", "emit", "approve", wrong, code=1)
    assert "the name of the event" in cli("jobs", "emit", "a\nb", code=1)
    assert cli("jobs", "emit", "approve", '{"by": "ops"}') == "Emitted 'approve'.\n"
    assert 'already has a value, which stands: {"by": "ops"}' in cli("jobs", "emit", "approve")
    drain()
    assert result.get() == {"by": "ops"}


def test_cancel_takes_a_whole_workflow(app, cli):
    result = function(("call", "test", group(later("a"), later("b"))))
    for _ in range(2):
        assert "with all of its workflow" in cli("jobs", "cancel", "a", "--workflow")
    assert {app.jobs.get(each).state for each in (result.id, "a", "b")} == {"cancelled"}
    done = started(echo.si(1) | echo.si(2))
    assert "had already ended" in cli("jobs", "cancel", done.id, "--workflow", code=1)
    assert "no job 'none'" in cli("jobs", "cancel", "none", "--workflow", code=1)
    assert "takes ids" in cli("jobs", "cancel", "--workflow", "--state=pending", code=2)


def test_explain_and_show_take_every_id_of_a_workflow(app, cli):
    grouped = started(group(fails("bad"), echo.si(1)))
    why = cli("explain", grouped.id, "--json")
    assert (why["jobs"][0]["id"], len(why["workflow"]["group"])) == ("bad", 2)
    typed(cli, why["remedy"])
    assert app.jobs.get("bad").state == "pending"

    body = started(echo.si(1) | chord([later("slow"), add.si(1, 1)], total.s()))
    for some_id in (body.id, body.parent.id):
        for text in (cli("explain", some_id, code=3), cli("jobs", "show", some_id)):
            assert re.search(r"(?s)then \S+  future.*pending  slow\n.*It is due in", text)
    assert "has not reached" in cli("jobs", "show", body.id, "--json")["explanation"]["summary"]

    cut = started(fails("first") | echo.si(1))
    assert re.search(r"(?s)was cut off.*no disk.*jobs retry", cli("explain", cut.id))
    assert "No job of the workflow" in cli("explain", started(group(echo.si(1), echo.si(2))).id)
    for argv in (["explain"], ["jobs", "show"]):
        assert "no job 'none'" in cli(*argv, "none", code=1)


def test_a_large_tree_keeps_its_failed_and_running_steps_and_this_one(cli, world):
    members = [later(f"m{n}") for n in range(400)]
    members[370] = fails("bad")
    members[380] = follows.si(("call", "in", group(fails("deep"), later("beside"))))
    started(chord(members, total.s()))
    world.sql("""
        UPDATE taskqueues.live_jobs SET token = gen_random_uuid(), queued_at = now(),
            started_at = now(), worker = 'w', lease_expires_at = now() + interval '1 hour'
        WHERE id = 'm390'
    """)
    text = cli("jobs", "show", "m399")
    for line in ("failed  bad", "failed  deep", "running  m390", "pending  m399"):
        assert line in text
    assert "chord of 400, 396 steps left out" in text
    assert len(cli("jobs", "tree", "m399", "--json")["chord"]) == 400


def test_a_tree_of_many_groups_or_many_failures_stays_bounded(app, cli):
    chains = [chain(later(f"c{n}-{step}") for step in range(20)) for n in range(20)]
    wide = group(later(f"m{n:03}") for n in range(210))
    result = function(("call", "wide", group(*chains, chord(wide, total.s()))))
    assert 290 < len(cli("jobs", "tree", result.id).splitlines()) < 310
    assert len(cli("jobs", "tree", result.id, "--all").splitlines()) == 5 + 20 * 21 + 210
    app.jobs.cancel(result.id, workflow=True)
    assert cli("jobs", "tree", result.id).count("  cancelled  ") == 200
