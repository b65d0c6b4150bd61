"""Retries that go elsewhere, probation and quarantine, on real workers."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import shared_task

from taskqueues import WaitTimeout, current_job
from tests.project import folder, note_start, wait_at, worker_of
from tests.support import command, throughout, until

HAS_TASKS = True
MAC = {"dimensions": {"os": "mac"}}
PHONE = {**MAC, "resources": {"phone": 1}}


@shared_task(bind=True)
def check(self, gate=None, retries=0, seconds=0, dies=False):
    """Fails at once on a bot or a phone for which there is a file `broken-NAME`."""
    [place] = self.request.devices.get("phone", [worker_of(self)])
    is_broken = (folder() / f"broken-{place}").exists()
    note_start(self, place)
    if is_broken:
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        raise self.retry(exc=OSError("no <b>disk</b> at slot 3"), countdown=0, max_retries=retries)
    wait_at(gate)
    if not (folder() / "hurry").exists():
        time.sleep(seconds)
    return place


@shared_task(bind=True, max_retries=1)
def polls(self, in_except=False):
    if not self.request.retries:
        try:
            raise LookupError("not ready")
        except LookupError:
            if in_except:
                raise self.retry(countdown=0)  # noqa: B904 - as users write it
        raise self.retry(countdown=0)
    return worker_of(self)


@shared_task(bind=True, autoretry_for=[WaitTimeout], max_retries=1, default_retry_delay=0)
def times_out_once(self):
    if not self.request.retries:
        current_job().wait_for("never", timeout=0)
    return worker_of(self)


def macs(cluster, *names, options=()):
    cluster.relay()
    bots = [cluster.bot(name, "os=mac", options=options) for name in names]
    cluster.wait_ready()
    return bots


def phones(cluster):
    cluster.relay()
    cluster.bot("lab", "os=mac", options=["-c", "2", "--device=phone=dead,fine"])
    cluster.wait_ready()


def on_probation(world):
    rows = world.sql("SELECT * FROM taskqueues.streaks WHERE probation_since IS NOT NULL")
    return [row.unit or row.bot_id.partition("@")[0] for row in rows]


def failed(world):
    return world.count("ended_jobs", "state = 'failed'")


def with_good_busy(world, cluster):
    """Return two bots: one that fails every job, and one that has yet to finish its first."""
    world.open("broken-bad")
    [good] = macs(cluster, "good")
    world.enqueue(check.s("gate"), **MAC)
    until(world.starts)
    bad = cluster.bot("bad", "os=mac")
    bad.wait_ready()
    return bad, good


def with_bad_on_probation(world, cluster, **options):
    """Return a broken bot, and a sound one that works through a backlog until `hurry` opens."""
    world.open("broken-bad")
    bad, good = macs(cluster, "bad", "good")
    world.enqueue_all([check.s(seconds=0.6, **options)] * 150, **MAC)
    until(lambda: on_probation(world) == ["bad"])
    return bad, good


def put_trial(world, when):
    """Move the next trial, and return how long after the last failure it was due."""
    wait = world.value("SELECT date_part('epoch', trial_at - failed_at) FROM taskqueues.streaks")
    world.sql(f"UPDATE taskqueues.streaks SET trial_at = taskqueues.now() + interval '{when}'")
    return wait


def test_a_broken_bot_gets_ever_rarer_trials_until_one_succeeds(app, world, cluster, cli):
    bad, _ = with_bad_on_probation(world, cluster)
    assert put_trial(world, "1 hour") >= 10
    before = failed(world)
    assert before <= 15
    said = "'bad@local' is on probation: [0-9]+ jobs in a row failed .* no <b>disk</b> at slot 3'"
    assert re.search(said, cli("status", code=3))

    bad.stop()
    cluster.bot("again", "os=mac", options=["--hostname=bad@local"]).wait_ready()
    throughout(1, lambda: failed(world) == before)
    for number, (trials, wait) in enumerate([(1, 60), (2, 180), (3, 600), (99, 1800)], 1):
        done = len(world.starts("good"))
        until(lambda done=done: len(world.starts("good")) >= done + 2)
        world.sql("UPDATE taskqueues.streaks SET trials = :trials - 1", trials=trials)
        put_trial(world, "0")
        until(lambda trials=trials: world.count("streaks", f"trials = {trials}"))
        assert wait <= put_trial(world, "1 hour") < 2 * wait
        assert failed(world) == before + number

    (world.folder / "broken-bad").unlink()
    world.open("hurry"), world.all_ended()
    put_trial(world, "0")
    until(lambda: world.enqueue(check.s(), **MAC).get(60) == "bad")
    until(lambda: not on_probation(world))


def test_no_job_with_a_retry_fails_and_probation_ends_with_the_last_sound_bot(app, world, cluster):
    _, good = with_bad_on_probation(world, cluster, retries=1)
    put_trial(world, "1 hour")
    assert "OSError: no <b>disk</b> at slot 3" in world.value(
        "SELECT cause FROM taskqueues.streaks"
    )
    # It still serves a queue that has no other bot.
    world.reach(world.enqueue(check.s(), dimensions={"id": "bad@local"}), "failed")
    world.open("hurry"), world.all_ended()
    assert failed(world) == 1
    good.stop()
    until(lambda: not on_probation(world))
    alone = world.enqueue(check.s(retries=1), **MAC)
    world.reach(alone, "failed")
    assert world.outcomes(alone) == ["retried", "failed"]


def test_when_all_fail_alike_both_go_on(app, world, cluster):
    macs(cluster, "a", "b", options=["-Q", "celery"])
    world.open("broken-a"), world.open("broken-b")
    # The failures of a plain queue do not count at all.
    for plain in world.enqueue_all([check.s()] * 4):
        world.reach(plain, "failed")
    assert not world.count("streaks")
    world.enqueue_all([check.s()] * 40, **MAC)
    until(lambda: failed(world) == 44)
    for name in ("a", "b"):
        started = len(world.starts(name))

        def starts_more(name=name, started=started):
            world.reach(world.enqueue(check.s(), **MAC), "failed")
            return len(world.starts(name)) >= started + 6

        until(starts_more)
    until(lambda: not on_probation(world))


def test_a_bad_trial_does_not_count_while_no_other_bot_takes_jobs(app, world, cluster):
    with_bad_on_probation(world, cluster)
    put_trial(world, "1 hour")
    world.open("hurry"), world.all_ended()
    world.reach(world.enqueue(check.s("gate"), dimensions={"id": "good@local"}), "running")
    # The successes are too old to say anything about the trials that follow.
    world.advance(120)
    before = failed(world)
    world.enqueue_all([check.s()] * 4, **MAC)
    put_trial(world, "0")
    until(lambda: failed(world) == before + 4)
    assert not world.count("streaks", "trials > 0")


@pytest.mark.parametrize("in_except", [False, True])
def test_a_retry_without_an_error_is_no_failure(app, world, cluster, in_except):
    with_good_busy(world, cluster)
    results = world.enqueue_all([polls.s(in_except)] * 6, **MAC)
    assert [result.get(60) for result in results] == ["bad"] * 6
    assert not world.count("streaks")


def test_a_tenant_whose_jobs_all_fail_puts_nobody_on_probation(app, world, cluster):
    macs(cluster, "a", "b")
    world.enqueue(check.s("gate"), tags={"tenant": "sound"}, **MAC)
    until(world.starts)
    world.open("broken-a"), world.open("broken-b")
    world.enqueue_all([check.s()] * 25, tags={"tenant": "broken"}, **MAC)
    until(lambda: on_probation(world) or failed(world) == 25)
    assert not on_probation(world)


@pytest.mark.parametrize("ending", ["it comes free", "it is quarantined", "ten minutes pass"])
def test_an_operators_retry_waits_for_a_busy_bot_until(configure, app, world, cluster, cli, ending):
    configure(bot_seen_seconds=3600, bot_timeout_seconds=7200, lease_seconds=3600)
    world.open("broken-bad")
    macs(cluster, "bad", "good")
    world.reach(world.enqueue(check.s("gate"), dimensions={"id": "good@local"}), "running")
    world.reach(result := world.enqueue(check.s(), **MAC), "failed")
    (world.folder / "broken-bad").unlink()
    app.jobs.retry(result.id)
    until(lambda: world.count("live_jobs", "detour IS NOT NULL"))
    assert "failed on bad@local, so it waits for another bot" in cli("explain", result.id)
    if ending == "it comes free":
        assert world.enqueue(check.s(), **MAC).get(60) == "bad"  # other jobs pass it
        world.open("gate")
    elif ending == "it is quarantined":
        app.matcher.quarantine("good@local")
    else:
        world.advance(601)
    assert result.get(60) == ("good" if ending == "it comes free" else "bad")


def test_a_dead_phone_goes_on_probation_and_its_jobs_go_to_the_other(app, world, cluster, cli):
    put_off_trial = "UPDATE taskqueues.streaks SET trial_at = now() + '1h' WHERE unit = 'dead'"
    world.open("broken-dead")
    phones(cluster)
    results = world.enqueue_all([check.s(seconds=0.6, retries=1)] * 60, **PHONE)
    until(lambda: on_probation(world) == ["dead"])
    world.sql(put_off_trial)
    world.open("hurry"), world.all_ended()
    world.reach(world.enqueue(check.s("gate"), **PHONE), "running")
    # Only a trial can fail now, and its retry finds the other phone busy.
    results.append(world.enqueue(check.s(retries=1), **PHONE))
    world.sql("UPDATE taskqueues.streaks SET trial_at = taskqueues.now() WHERE unit = 'dead'")
    until(lambda: world.count("live_jobs", "detour > ''"))
    until(lambda: world.count("streaks", "unit = 'dead' AND trial_at > starts[1]"))
    world.sql(put_off_trial)
    waiting = until(lambda: world.sql("SELECT id FROM taskqueues.live_jobs WHERE detour > ''"))
    said = cli("explain", waiting[0].id)
    assert "failed on phone=dead of lab@local, so it waits for another" in said
    assert "The unit phone=dead of the bot 'lab@local' is on probation" in said
    results += world.enqueue_all([check.s()] * 10, **PHONE)
    world.open("gate")
    assert {result.get(60) for result in results} == {"fine"}
    cli("bots", "release", "lab@local", "--device", "phone=dead")
    assert not on_probation(world)


def test_another_bot_comes_before_another_unit(app, world, cluster):
    world.open("broken-dead")
    phones(cluster)
    result = world.enqueue(check.s(), **PHONE)
    world.reach(result, "failed")
    cluster.bot("other", "os=mac", options=["--device=phone=spare"]).wait_ready()
    app.jobs.retry(result.id)
    world.reach(result, "succeeded")
    assert len(world.starts("spare")) == 1


def test_a_lost_delivery_goes_elsewhere_even_with_probation_off(configure, app, world, cluster):
    configure(probation_after=0)
    world.open("broken-dead")
    phones(cluster)
    result = world.enqueue(check.s(dies=True), **PHONE)
    assert result.get(60) == "fine"
    assert world.outcomes(result) == ["lost", "succeeded"]
    assert not world.count("streaks")


def test_the_command_waits_until_a_quarantined_bot_is_idle(app, world, cluster):
    macs(cluster, "a")
    result = world.enqueue(check.s("gate"), **MAC)
    world.reach(result, "running")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(command, "bots", "quarantine", "a@local", "--wait")
        try:
            until(lambda: world.count("quarantines"))
            throughout(2, lambda: not waiting.done())
        finally:
            world.open("gate")
        assert waiting.result(60).stdout == "Quarantined 'a@local'. It is idle.\n"
    assert world.job(result).state == "succeeded"


def test_a_unit_is_quarantined_and_awaited_and_released(app, world, cluster, cli):
    phones(cluster)
    world.reach(world.enqueue(check.s("gate"), **PHONE), "running")
    unit = ["lab@local", "--device", "phone=dead"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(app.matcher.quarantine, "lab@local", device="phone=dead", wait=True)
        try:
            throughout(2, lambda: not waiting.done())
        finally:
            world.open("gate")
        waiting.result(60)
    # A job that needs both phones must not keep the other one idle.
    both = world.enqueue(check.s(), **MAC, resources={"phone": 2})
    world.reach(both, "queued")
    results = world.enqueue_all([check.s(seconds=0.2)] * 8, **PHONE)
    assert {result.get(60) for result in results} == {"fine"}
    said = cli("explain", both.id, code=3)
    assert "Too many of their units are quarantined" in said
    assert "bots release --device=phone=dead -- lab@local" in said
    cli("bots", "release", *unit)
    until(lambda: world.job(both).attempts)
    assert "is not quarantined" in cli("bots", "release", *unit, code=1)
    assert "has no unit 'phone=x'" in cli("bots", "quarantine", *unit[:2], "phone=x", code=1)
    assert "name one unit" in cli("bots", "quarantine", *unit[:2], "phone", code=1)


def test_the_error_of_a_wait_is_not_the_bots(world, cluster):
    with_good_busy(world, cluster)
    assert world.enqueue(times_out_once.s(), **MAC).get(60) == "bad"
    assert not world.count("streaks")


def test_a_retry_does_not_expire_while_it_avoids_a_bot(app, world, cluster):
    with_good_busy(world, cluster)
    result = world.enqueue(check.s(retries=1), **MAC, expires=400)
    until(lambda: world.count("live_jobs", "detour IS NOT NULL"))
    (world.folder / "broken-bad").unlink()
    world.advance(210)
    assert result.get(60) == "bad"


def test_erasing_a_job_erases_its_error_and_tags_from_its_bots_streak(app, world, cluster):
    world.open("broken-bad")
    macs(cluster, "bad")
    world.enqueue(check.s(), tags={"tenant": "acme"}, **MAC)
    until(lambda: world.count("streaks", "streaks::text ~ 'acme.*disk'"))
    assert app.jobs.delete_many(tags={"tenant": "acme"}) == 1
    assert not world.count("streaks", "streaks::text ~ 'acme|disk'")
