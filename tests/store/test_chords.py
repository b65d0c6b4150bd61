"""Chords, and workflows that fail and go on. `drain` plays the workers, except where they race."""

import re

import celery
import pytest
from celery import chord, group
from celery.exceptions import ChordError, TaskRevokedError

from taskqueues import JobNotFound, TaskQueuesError, enqueue
from taskqueues.testing import drain
from tests import project
from tests.project import add, batched, boom, echo, effect, on_error, total
from tests.support import PATIENCE, until


def run():
    return drain(propagate=False)


def now(app, result):
    """A result that has not kept what it read before."""
    return app.AsyncResult(result.id)


def test_the_last_member_starts_the_body_in_its_own_transaction(world):
    result = chord([add.s(1, 2), add.s(3, 4).set(countdown=60)], project.lineage.s()).delay()
    assert len(run()) == 1
    world.advance(60)
    last, _ = run()
    assert result.get() == {"value": [3, 7], "parent": last.id}
    assert world.count("jobs") == 3  # no job of the system's took part
    assert world.sql("SELECT xmin FROM taskqueues.ended_jobs WHERE id = :id", id=last.id) == (
        world.sql("SELECT xmin FROM taskqueues.payloads WHERE id = :id", id=result.id)
    )


def test_members_that_race_start_each_body_once_with_no_system_worker(world, cluster):
    cluster.relay()
    cluster.worker("threads", "--pool=threads", "--concurrency=12", "-Q", "celery")
    cluster.plain_worker("prefork", "-Q", "celery")
    for n in range(30):
        members = [batched.s("m"), effect.s("m"), project.quiet.s(1)] * (1 + n % 4)
        chord(members, effect.si(f"body {n}")).delay()
    until(lambda: len(world.effects()) == 31)
    world.all_ended()
    assert [len(world.starts(f"body {n}")) for n in range(30)] == [1] * 30


def test_members_share_no_row_and_their_results_may_pass_the_limit_on_arguments(configure, request):
    configure(max_payload_bytes=2000)
    world = request.getfixturevalue("world")
    result = chord([project.quiet.s("x" * 50)] * 100, project.retries_once.s()).delay()
    assert world.sql("SELECT DISTINCT waiting FROM taskqueues.chord_counters") == [(10,)]
    run()
    assert result.get() == ["x" * 50] * 100


def test_results_past_their_limit_fail_the_chord_until_it_is_raised(configure, request):
    configure(max_result_bytes=2000)
    app = request.getfixturevalue("app")
    result = chord([project.quiet.s("x" * 500)] * 5, echo.si()).delay()
    run()
    with pytest.raises(ChordError, match="over the limit of 2,000"):
        result.get()
    configure(max_result_bytes=20_000)
    app._use_database(None)
    app.jobs.retry(result.id)
    assert [job.id for job in run()] == [result.id]


BODIES = {
    "task": lambda: total.s(),
    "chain": lambda: total.s() | add.s(1),
    "group": lambda: group(total.s(), total.s()),
    "chord": lambda: chord([total.s(), total.s()], total.s()),
}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("how", ["fails", "is cancelled", "expires", "is cut off"])
def test_a_chord_fails_once_and_goes_on_after_a_retry(app, world, body, how):
    bad = {
        "fails": project.fails_until.s("mended"),
        "is cut off": project.fails_until.s("mended") | add.s(0),
        "is cancelled": add.s(0, 1).set(countdown=5),
        "expires": add.s(0, 1).set(expires=-1),
    }[how]
    result = chord([project.counted.s("good"), bad], BODIES[body]()).delay()
    waiting = world.sql("SELECT id FROM taskqueues.live_jobs WHERE due_at > now()")
    for (job_id,) in waiting:
        app.jobs.cancel(job_id)
    run()
    leaves = [leaf.id for leaf in getattr(result, "results", [result])]
    assert {app.AsyncResult(leaf).state for leaf in leaves} == {"FAILURE"}

    world.open("mended")
    app.jobs.retry(leaves[0])
    assert {app.AsyncResult(leaf).state for leaf in leaves} == {"PENDING"}
    run()
    expected = {"task": [2], "chain": [3], "group": [2, 2], "chord": [4]}[body]
    assert [app.AsyncResult(leaf).get(1) for leaf in leaves] == expected
    assert len(world.starts("good")) == 1
    with pytest.raises(TaskQueuesError, match="is succeeded"):
        app.jobs.retry(leaves[0])


@pytest.mark.parametrize("chained", [False, True])
def test_nested_chords_call_their_errback_once_and_go_on_from_one_member(app, world, chained):
    inner = chord([project.counted.s("good"), project.fails_until.s("mended")], total.s())
    outer = chord([inner, add.s(1, 2)], total.s())
    app.conf.task_allow_error_cb_on_chord_header = False
    with pytest.warns(PendingDeprecationWarning):
        outer.link_error(on_error.s())
    result = (outer | add.s(0) if chained else outer).delay()
    [failed] = [job for job in run() if job.state == "failed"]
    assert (now(app, result).state, len(world.starts("errback ChordError"))) == ("FAILURE", 1)

    world.advance(3 * 86_400)
    world.prune()  # it must leave the results that the retry needs
    world.open("mended")
    app.jobs.retry(failed.id)
    run()
    assert (now(app, result).get(), len(world.starts("good"))) == (5, 1)


def test_a_chord_can_be_retried_by_its_headers_id_while_it_still_waits(app, world):
    members = [project.fails_until.s("mended")] * 2 + [add.s(1, 1).set(countdown=60)]
    result = chord(members, total.s()).delay()
    run()
    world.open("mended")
    app.jobs.retry(result.parent.id)
    world.advance(60)
    run()
    assert now(app, result).get() == 4


def test_a_member_can_add_members_or_be_replaced(world):
    members = [
        project.adds_members.s(),
        project.replaced.s("chain"),
        add.s(1, 1) | group(add.s(1), add.s(2)),
    ]
    result = chord(members, echo.s()).delay()
    run()
    assert result.get() == [[[0, 7, [3, 4], 2, 10]], {}]


def test_a_plain_task_can_be_a_member_however_soon_it_finishes(app, world, cluster):
    cluster.standard()
    slow_to_send = [project.plain.s("plain"), *[project.quiet.s(1)] * 300]
    assert chord(slow_to_send, echo.s()).delay().get(PATIENCE)[0][0][0] == "plain"


@pytest.mark.parametrize("how", ["cancel", "revoke", "command"])
def test_a_future_step_stays_cancelled_with_no_worker_to_remember_it(app, cli, world, how):
    last = (effect.si("first") | effect.si("second") | effect.si("third")).delay()
    second = last.parent
    {
        "cancel": lambda: app.jobs.cancel(second.id),
        "revoke": second.revoke,
        "command": lambda: cli("jobs", "cancel", second.id),
    }[how]()
    assert (now(app, second).state, app.jobs.cancel(second.id)) == ("REVOKED", False)
    run()
    assert (world.effects(), world.job(second).state) == ({"first": 1}, "cancelled")
    with pytest.raises(TaskRevokedError):
        now(app, last).get()
    app.jobs.retry(last.id)
    run()
    assert now(app, last).get() == "third"
    with pytest.raises(JobNotFound):
        app.jobs.cancel("no step at all")


def test_a_chords_body_can_be_cancelled_and_restored_before_its_turn(app, world):
    kept, dropped = (
        chord([add.s(1, 2)], effect.si(label)).delay() for label in ("kept", "dropped")
    )
    assert [app.jobs.cancel(each.id) for each in (kept, dropped)] == [True, True]
    app.jobs.retry(kept.id)
    run()
    assert world.effects() == {"kept": 1}


@pytest.mark.skipif(celery.VERSION < (5, 7), reason="it puts the last step in the chord's body")
def test_the_tree_shows_every_step_from_any_of_them(app, cli, world):
    def step(task, name, *args):
        return task.si(*args).set(task_id=name)

    members = [
        step(add, "b", 1, 2),
        step(boom, "c", "c") | step(echo, "d"),
        step(echo, "e").set(countdown=60),
    ]
    world.enqueue(step(echo, "a") | chord(members, step(echo, "f")) | step(echo, "g"))
    run()
    assert cli("jobs", "tree", "g") == cli("jobs", "tree", "a")
    assert re.sub(r"  \S+ \S+Z  waited .*", "", cli("jobs", "tree", "a")) == TREE
    first = cli("jobs", "tree", "d", "--json")["chain"][0]
    assert first.items() >= {"id": "a", "task": echo.name, "state": "succeeded"}.items()
    lone = echo.apply_async(task_id="lone", countdown=60)
    assert cli("jobs", "tree", lone.id) == f"{echo.name}  pending  lone\n"
    assert "no job 'none'" in cli("jobs", "tree", "none", code=1)


TREE = """\
chain
├─ tests.project.echo  succeeded  a
├─ chord
│  ├─ tests.project.add  succeeded  b
│  ├─ chain
│  │  ├─ tests.project.boom  failed  c
│  │  └─ tests.project.echo  cut_off  d
│  ├─ tests.project.echo  pending  e
│  └─ then tests.project.echo  future  f
└─ tests.project.echo  future  g
"""


def test_a_workflow_leaves_nothing_behind_once_pruned_or_rolled_back(app, cli, world):
    def canvas():
        return chord([add.s(1, 2), chord([add.s(1, 1)], total.s())], total.s())

    with app.engine.connect() as connection:
        enqueue(connection, canvas())
    result = canvas().delay()
    assert cli("jobs", "tree", result.parent.id).count("chord") == 2
    run()
    world.advance(2 * 86_400)
    world.prune()
    tables = (
        "payloads",
        "chords",
        "chord_parts",
        "chord_counters",
        "workflows",
        "steps",
        "results",
    )
    assert [world.count(table) for table in tables] == [0] * len(tables)
