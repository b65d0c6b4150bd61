"""Finding jobs and acting on many, from Python and from the command."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest

from taskqueues import Slice, TaskQueuesError, enqueue_many
from taskqueues.model.text import cause_in, from_the_task
from taskqueues.testing import drain
from tests.project import add, echo, fails_until, raises


@pytest.fixture
def some_jobs(app, world):
    world.enqueue_all([raises.s("disk 100% full")] * 2, tags={"tenant": "acme"}, queue="q")
    drain(propagate=False)
    world.advance(3 * 3600)
    world.enqueue_all([raises.s(f"no order {n}") for n in range(3)] + [add.s(1, 2)])
    drain(propagate=False)
    world.enqueue(add.s(1, 2), countdown=60, tags={"tenant": "acme", "k": "v"})


def test_filters(app, some_jobs, cli):
    for filters, flags, count in (
        ({"state": "failed"}, "--state failed", 5),
        ({"task": add}, f"--task {add.name}", 2),
        ({"task": "%"}, "--task %", 0),
        ({"queue": "q"}, "--queue q", 2),
        ({"worker": "drain"}, "--worker drain", 6),
        ({"tags": {"tenant": "acme"}}, "--tag tenant=acme", 3),
        ({"error": "0% f"}, "--error '0% f'", 2),
        ({"error": "no_order"}, "--error no_order", 0),
        ({"cause": "ValueError: disk"}, "--cause 'ValueError: disk'", 2),
        ({"cause": "ValueError:"}, "--cause ValueError:", 0),
        ({"since": timedelta(hours=2)}, "--since 2h", 5),
        ({"until": 7200, "state": "failed"}, "--until 2h --state failed", 2),
        ({"until": datetime(2001, 1, 1, tzinfo=UTC)}, "--until 2001-01-01", 0),
    ):
        found = app.jobs.list(**filters)
        assert len(found) == app.jobs.count(**filters) == count, filters
        listed = cli("jobs", "list", *shlex.split(flags), "--json")
        assert [job["id"] for job in listed] == [job.id for job in found]
    assert [job.state for job in app.jobs.list(6)] == ["failed"] * 5 + ["pending"]
    groups = cli("jobs", "failures", "--json")
    assert [(group["cause"], group["jobs"]) for group in groups] == [
        ("ValueError: no order", 3),
        ("ValueError: disk", 2),
    ]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ('Traceback:\n  File "a"\n    b()\nS3Error: key a1b2 is gone\nDETAIL: x', "S3Error: key"),
        ("OSError: [Errno 111] Refused by 10.0.0.1", "OSError: [Errno 111] Refused by"),
        ("HTTPError: 503 Server Error for 'x'", "HTTPError: 503 Server Error for"),
        ("it can't start", "it can't start"),
    ],
)
def test_a_cause_leaves_out_what_differs_between_jobs(error, cause):
    assert cause_in(error) == cause


@pytest.mark.parametrize(
    "filters",
    [{}, {"task": None}, {"tags": {}}, {"error": ""}, {"tags": {"a": None}}, {"status": "failed"}],
)
def test_acting_needs_a_real_filter(app, some_jobs, filters):
    for act in (app.jobs.retry_many, app.jobs.cancel_many):
        with pytest.raises(TaskQueuesError):
            act(**filters)
    assert app.jobs.count(state="pending") == 1


def test_many_jobs_are_cancelled_and_retried_but_not_the_systems_own(app, world, cli):
    app.crons.start("c", "@daily", add.s(1, 2))
    with app.engine.begin() as connection:
        enqueue_many(connection, [echo.s()] * 2500, queue="q")
    chain = world.enqueue(fails_until.s("gate") | add.s(1))
    assert "2,501 jobs would be" in cli("jobs", "cancel", "--state", "pending", "--dry-run")
    assert "at least one filter" in cli("jobs", "cancel", code=2)
    assert app.jobs.cancel_many(state="pending") == 2501
    assert app.jobs.count(state="pending") == 1
    assert app.jobs.cancel_many(queue="q") == 0
    world.open("gate")
    assert app.jobs.retry_many(task=fails_until) == 0
    assert app.jobs.retry_many(task=fails_until, state="cancelled") == 1
    drain()
    assert chain.get(5) == 2
    assert "Retried 2,500 of 2,500 jobs" in cli("jobs", "retry", "--queue=q", "--state=cancelled")
    assert app.jobs.count(state="pending", queue="q") == 2500


def test_retrying_ids_goes_on_past_one_that_is_refused(app, some_jobs, cli):
    ids = [job.id for job in app.jobs.list(3, state="failed")]
    app.jobs.retry(ids[1])
    assert "Retried 2 of 3 jobs" in cli("jobs", "retry", *ids, code=1)
    assert app.jobs.count(state="failed") == 2


def test_suggested_workers_run_as_they_stand(app, world, cluster, cli):
    results = [world.enqueue(add.s(1, 2), dimensions={"os": name}) for name in ("a b", "a-b")]
    for number in range(2):
        remedy = cli("explain", "--dimension", f"os=a{' -'[number]}b", "--json", code=3)["remedy"]
        argv = shlex.split(remedy.replace("proj", "tests.project"))
        cluster.role(str(number), [*argv, "-c", "1"], "")
    cluster.relay()
    assert len({world.reach(result, "succeeded").worker for result in results}) == 2


def test_a_job_without_resource_and_a_silent_bot_are_explained(app, world, cli):
    result = world.enqueue(add.s(1, 2), slices=[Slice({"os": "a"}, 5)])
    drain()
    assert "First start a worker for it: celery -A proj" in cli("explain", result.id)
    app.matcher.assert_bot({"id": "b", "os": "a"})
    world.advance(60)
    assert "has been silent for 1m" in cli("explain", "--dimension", "os=a", code=3)


def test_a_cursors_scopes_can_change_and_only_due_ones_cost_a_job(app, world, cli):
    tenants, done = ["a", "b"], []
    start = datetime.now(UTC) - timedelta(days=1.5)

    @app.rolling_cursor(
        interval=86_400, timeout=9, start=start, scopes=lambda: tenants, shared=False
    )
    def export(run):
        done.append(run.scope)

    def check():
        entry = app._beat_entries()[f"check {export.name}"]
        app.send_task(entry["task"], kwargs=entry["kwargs"])
        return len(drain())

    def listed():
        return {
            row["scope"]: (row["state"], row["lag_seconds"] > 86_400)
            for row in cli("cursor", "list", "--json")
        }

    assert listed() == {"a": ("due", True), "b": ("due", True)}
    assert (check(), check()) == (5, 1)
    tenants[:] = ["b", "c"]
    world.advance(86_400)
    check()
    assert sorted(done) == list("aabbbccc")
    assert listed() == {"a": ("removed", False), "b": ("done", False), "c": ("done", False)}


def test_pages_of_jobs_that_ended_together_have_each_job_once(app, world, cli):
    ids = {result.id for result in world.enqueue_all([add.s(1, 2)] * 120)}
    app.jobs.cancel_many(task=add)
    world.sql("UPDATE taskqueues.ended_jobs SET ended_at = now()")
    ids |= {result.id for result in world.enqueue_all([add.s(1, 2)] * 30)}
    seen, last = [], None
    while found := app.jobs.list(14, after=last):
        seen += [job.id for job in found]
        last = found[-1]
    assert (len(seen), set(seen)) == (150, ids)

    first = cli("jobs", "list", "--limit=140")
    rest = cli("jobs", "list", "--json", "--after", first.split("--after ")[1].strip())
    assert [job["id"] for job in rest] == seen[140:]
    assert "what the previous page ended with" in cli("jobs", "list", "--after=2", code=1)


def test_a_filter_takes_several_states(app, some_jobs, cli):
    assert app.jobs.count(state=["pending", "succeeded"]) == 2
    assert len(cli("jobs", "list", "--state=failed", "--state=pending", "--json")) == 6
    with pytest.raises(TaskQueuesError, match="one or more"):
        app.jobs.cancel_many(state=[])


def test_exception_groups_are_a_cause_of_their_own(app, world, cli):
    @app.task(shared=False)
    def gathers():
        inner = ExceptionGroup("inner", [OSError("no route")])
        raise ExceptionGroup("uploads failed", [inner, KeyError()])

    world.enqueue_all([gathers.s()] * 2 + [raises.s("card declined")] * 5)
    drain(propagate=False)
    [group] = cli("jobs", "failures", "--task", gathers.name, "--json")
    assert group["example"] == "ExceptionGroup: uploads failed: OSError: no route"
    shown = from_the_task(app.jobs.get(group["example_id"]).error)
    assert ("in gathers" in shown, "in trace_task" in shown) == (True, False)
    assert app.jobs.retry_many(cause="") == 0
    assert app.jobs.retry_many(cause=group["cause"]) == 2


def test_a_near_miss_gets_the_name_that_was_meant(app, some_jobs, cli):
    app.matcher.assert_bot({"id": "box1@lab"})
    assert f"the task {raises.name!r}?" in cli("jobs", "list", "--task=riases")
    assert "the worker 'drain'?" in cli("jobs", "failures", "--worker=Drain")
    assert "Did you" not in cli("jobs", "list", f"--task={add.name}", "--state=failed")
    assert "did you mean 'box1@lab'?" in cli("bots", "show", "box1", code=1)


def test_resuming_a_cursor_that_is_not_held_says_so(app, world, cli):
    app.cursors.set("export", datetime.now(UTC))
    world.sql("UPDATE taskqueues.cursors SET held = true")
    assert "Resumed" in cli("cursor", "resume", "export")
    assert "it was not held" in cli("cursor", "resume", "export")
