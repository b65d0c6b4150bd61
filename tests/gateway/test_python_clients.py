"""The same app and the same commands, with only a URL and a token."""

import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from celery import chord, group, shared_task
from celery.exceptions import TaskRevokedError, TimeLimitExceeded
from celery.result import allow_join_result

from taskqueues import App, Slice, TaskQueuesError, current_job
from tests.project import add, effect, note_start, raises, sleeps, total, waits
from tests.support import PATIENCE, until

HAS_TASKS = True
OFFICE = {"dimensions": {"pool": "office"}}


@shared_task(bind=True, keep_log=True, autoretry_for=[OSError], default_retry_delay=0)
def does_it_all(self, moment):
    job = current_job()
    print("attempt", job.attempt)
    if not job.checkpoint:
        job.save_checkpoint("saved")
        raise OSError("once")
    subprocess.run(["echo", "from a program"], check=True)
    stepped = job.step("step", lambda: job.attempt)
    called = job.call("call", group(add.s(1, 2), add.s(3, 4)).set(**OFFICE))
    job.sleep("sleep", 0.1)
    return [
        moment,
        job.checkpoint,
        self.request.retries,
        stepped,
        called,
        job.wait_for("go"),
        job.devices,
        job.tags,
    ]


@shared_task(ignore_result=True)
def unstored(value):
    return value


@shared_task(bind=True)
def until_stopping(self):
    job = current_job()
    self.update_state(state="BUSY", meta={"n": job.attempt})
    note_start(self, "started")
    while job.attempt == 1 and not job.stopping:
        time.sleep(0.02)
    note_start(self, str(job.stopping))
    if job.attempt == 1:
        job.hand_back()


@shared_task(bind=True)
def dies_once(self):
    if current_job().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@shared_task(bind=True)
def replaces_itself(self):
    self.replace(add.s(1, 2))


@shared_task
def sends_and_calls():
    job = current_job()
    sent = job.step("send", lambda: add.apply_async((1, 2), **OFFICE).id)
    return sent, job.call("c", add.s(1, 2).set(**OFFICE))


class Declined(Exception):
    def __init__(self, order, code):
        super().__init__(f"order {order} was declined")
        self.code = code


@shared_task
def declines():
    raise Declined(7, 51)


@shared_task(bind=True)
def has_every_part(self):
    def book():
        note_start(self, "book")
        raise Declined(1, 2)

    def lasts() -> timedelta:
        return timedelta(seconds=5)

    job, got = current_job(), []
    job.defer("later", add.s(20, 22).set(**OFFICE))
    for part in (
        partial(job.step, "book", book),
        partial(job.call, "c", declines.s().set(**OFFICE)),
    ):
        try:
            part()
        except Declined as error:
            got.append([str(error), error.code])
    slow = job.start("slow", add.s(1, 1).set(countdown=600, **OFFICE), timeout=900)
    quick = job.start("quick", group([add.s(1, 2)]).set(**OFFICE), fail_fast=True)
    got += [job.first("race", [slow, "abort", quick]).result(), job.call("none", group([]))]
    slow.cancel()
    return [*got, job.step("lasts", lasts).seconds, job.wait_for("say"), job.wait_for("say")]


@shared_task(**OFFICE)
def plus(x, y=0):
    return x + y


@shared_task(dimensions={"pool": "office", "os": "Mac"})
def on_a_mac():
    return "ran"


@shared_task(**OFFICE)
def shouts(word):
    return word.upper()


@shared_task(bind=True, **OFFICE)
def sends_every_way(self):
    def large():
        note_start(self, "large")
        return "x" * 5_000_000

    def send():
        both = group(plus.s(1), plus.s(2)).apply_async(kwargs={"y": 5})
        last = (plus.s(1) | plus.s()).delay(y=5)
        for use in (last.get, last.revoke):
            with pytest.raises(TaskQueuesError, match="cannot see the job"), allow_join_result():
                use()
        return [*(each.id for each in both.results), last.id]

    job = current_job()
    with pytest.raises(TaskQueuesError):
        job.step("large", large)
    ids = job.step("send", send)
    job.call("hidden", shouts.s("secret"))
    anywhere = Slice({"pool": "office", "os": None}, 60)
    return ids, job.call("any", on_a_mac.s().set(slices=[anywhere]))


def remote_worker(gateway, *options, name="mac", token=None):
    token = token or gateway.client("office", "--work", "office", "--submit", add.name)
    worker = gateway.cluster.worker(name, "--concurrency=2", *options, env=token.env)
    worker.token = token
    return worker


@pytest.mark.parametrize(
    "pool", ["prefork", "threads", "solo", pytest.param("gevent", marks=pytest.mark.old_celery)]
)
def test_a_remote_worker_has_all_that_a_long_job_needs(app, world, gateway, pool):
    worker = remote_worker(gateway, f"--pool={pool}", "--dimension=os=Mac", "--device=phone=a")
    app.jobs.emit("go", 7)
    moment, needs = datetime.now(UTC), {"pool": "office", "os": "Mac"}
    result = does_it_all.apply_async(
        [moment], dimensions=needs, resources={"phone": 1}, tags={"t": 1}
    )
    assert result.get(PATIENCE) == [moment, "saved", 0, 2, [3, 7], 7, {"phone": ["a"]}, {"t": "1"}]
    assert {each.worker for each in app.jobs.history(result.id)} == {"office/mac@local"}
    assert world.outcomes(result)[:2] == ["retried", "suspended"]
    assert "OSError: once" in app.jobs.history(result.id)[0].error
    until(lambda: "attempt 2" in app.jobs.log(result.id, 2))
    if pool == "prefork":
        until(lambda: "from a program" in app.jobs.log(result.id, 2))
    os.kill(worker.pid, signal.SIGTERM)
    until(lambda: not worker.alive and not world.count("bots"))
    assert worker.token.token not in worker.output() + gateway.process.output()


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "asyncio"])
def test_a_remote_worker_is_registered_when_it_says_that_it_is_ready(world, gateway, pool):
    world.sql("""
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
        CREATE TRIGGER slowly AFTER INSERT ON taskqueues.bots FOR EACH ROW EXECUTE FUNCTION slowly()
    """)
    remote_worker(gateway, f"--pool={pool}").wait_ready()
    assert world.count("bots") == 1
    assert add.apply_async((1, 2), **OFFICE).get(PATIENCE) == 3


@shared_task
def calls_with_an_argsrepr():
    return current_job().call("c", add.s("s3", "cret").set(argsrepr="(x)", **OFFICE))


def test_a_remote_workers_log_hides_the_result_of_a_called_job_with_an_argsrepr(gateway):
    gateway.cluster.plain_worker()
    worker = remote_worker(gateway)
    assert calls_with_an_argsrepr.delay().get(PATIENCE) == "s3cret"
    until(lambda: "succeeded in" in worker.output())
    assert "s3cret" not in worker.output()


def test_a_claim_for_no_jobs_only_reports_the_bot(world, gateway):
    office, result = gateway.client("office", "--work", "office"), add.apply_async((1, 2), **OFFICE)
    assert (office.claim(add, count=0), world.count("bots")) == ([], 1)
    world.reach(result, "queued")
    assert (office.claim(add, count=0), world.job(result).attempts) == ([], 0)
    assert [each["id"] for each in office.claim(add)] == [result.id]


@shared_task(bind=True, autoretry_for=[OSError], default_retry_delay=0, **OFFICE)
def counts_in_steps(self):
    def count(name, breaks):
        note_start(self, [name, job.checkpoint])
        if job.checkpoint is None:
            job.save_checkpoint(f"half of {name}")
            breaks()
        return job.checkpoint

    def fails():
        raise OSError("once")

    job = current_job()
    if job.attempt == 1:
        job.save_checkpoint("outside")
    return [
        job.step("a", count, "a", fails),
        job.step("b", count, "b", lambda: os.kill(os.getpid(), signal.SIGKILL)),
        job.step("c", count, "c", job.hand_back),
        job.checkpoint,
    ]


@shared_task(**OFFICE)
def sends_and_sleeps(is_canvas):
    (group([plus.s(1)]) if is_canvas else plus.s(1)).delay()
    current_job().sleep("z", 600)


def test_a_remote_function_cannot_wait_after_a_send_outside_its_steps(world, gateway):
    remote_worker(gateway, token=gateway.client("office", "--work=office", "--submit", plus.name))
    for is_canvas in (False, True):
        assert "outside a step" in world.reach(sends_and_sleeps.delay(is_canvas), "failed").error


def test_each_step_has_its_own_checkpoint_on_a_remote_worker(world, gateway):
    remote_worker(gateway)
    result = counts_in_steps.delay()
    assert result.get(PATIENCE) == ["half of a", "half of b", "half of c", "outside"]
    assert world.outcomes(result) == ["retried", "lost", "handed_back", "succeeded"]
    read = [each["label"] for each in world.starts()]
    assert read == [[name, saved] for name in "abc" for saved in (None, f"half of {name}")]


def test_a_remote_function_has_every_part(app, world, gateway):
    tasks = (f"--submit={task.name}" for task in (add, declines, has_every_part))
    token = gateway.client("office", "--work", "office", *tasks)
    remote_worker(gateway, token=token)
    result = app.AsyncResult(token.submit(has_every_part, deadline=600, **OFFICE))
    for word in "ab":
        assert token.post("events", name="say", value=word, to=result.id) == {"emitted": True}
    errors = [["order 1 was declined", 2], ["order 7 was declined", 51]]
    assert result.get(PATIENCE) == [*errors, [3], [], 5, "a", "b"]
    until(lambda: app.jobs.count(task=add, state="succeeded") == 2)
    assert (len(world.starts("book")), app.jobs.count(state="cancelled")) == (1, 1)
    stranger = gateway.client("stranger", "--submit", add.name, "--tag", "tenant=b")
    stranger.post("events", 404, name="say", to=result.id)


@pytest.mark.old_celery
def test_canvases_failures_and_refusals_on_a_remote_worker(app, world, gateway):
    remote_worker(gateway)
    flow = chord([add.s(1, 2), unstored.s(4)], total.s()) | unstored.s() | add.s(1)
    assert flow.apply_async(**OFFICE).get(PATIENCE) == 8
    with pytest.raises(ValueError, match="bad"):
        (raises.s("bad") | add.s(1)).apply_async(**OFFICE).get(PATIENCE)
    with pytest.raises(TimeLimitExceeded):
        sleeps.apply_async([600], time_limit=0.5, **OFFICE).get(PATIENCE)
    result = dies_once.apply_async(**OFFICE)
    result.get(PATIENCE)
    assert world.outcomes(result) == ["lost", "succeeded"]
    for task, args, name in [
        (effect, ["x"], "self.session"),
        (replaces_itself, [], "self.replace"),
    ]:
        with pytest.raises(TaskQueuesError, match=f"{name} needs the database"):
            task.apply_async(args, **OFFICE).get(PATIENCE)
    with pytest.raises(Exception, match="over the limit of 4,194,304"):
        large.apply_async(**OFFICE).get(PATIENCE)


@shared_task
def large():
    return "x" * 2**22


def test_a_remote_job_hears_of_a_cancel_a_terminate_and_a_shutdown(app, world, gateway):
    worker = remote_worker(gateway, "--concurrency=1")
    cancelled = until_stopping.apply_async(**OFFICE)
    until(lambda: (cancelled.state, cancelled.info) == ("BUSY", {"n": 1}))
    app.jobs.cancel(cancelled.id)
    until(lambda: world.starts("cancelled"))
    stuck = waits.apply_async(["stuck", "never"], **OFFICE)
    until(lambda: world.starts("stuck"))
    app.jobs.cancel(stuck.id, terminate=True)

    result = until_stopping.apply_async(**OFFICE)
    until(lambda: len(world.starts("started")) == 2)
    os.kill(worker.pid, signal.SIGTERM)
    until(lambda: not worker.alive)
    remote_worker(gateway, name="other", token=worker.token)
    result.get(PATIENCE)
    assert world.outcomes(result) == ["handed_back", "succeeded"]
    assert not world.count("ended_jobs", "runs_until IS NOT NULL")


def test_a_cold_shutdown_stops_a_remote_job_and_gives_it_back(world, gateway):
    worker = remote_worker(gateway)
    result = waits.apply_async(["long", "end"], **OFFICE)
    until(world.starts)
    os.kill(worker.pid, signal.SIGQUIT)
    until(lambda: not worker.alive)
    assert (len(world.starts()), world.outcomes(result)[0]) == (1, "interrupted")
    world.open("end")
    remote_worker(gateway, name="other", token=worker.token)
    world.reach(result, "succeeded")


def test_what_a_remote_job_sends_has_its_tags(app, world, gateway, cli):
    office = remote_worker(gateway).token
    sends_and_calls.apply_async(tags={"tenant": "acme"}, **OFFICE).get(PATIENCE)
    assert {tuple(job.tags.items()) for job in app.jobs.list(task=add.name)} == {
        (("tenant", "acme"),)
    }
    assert office.get("jobs") == {"jobs": [], "next": None}

    beta = gateway.client("beta", "--work", "b", "--submit", add.name, "--tag", "tenant=beta")
    app.send_task("theirs", dimensions={"pool": "b"}, tags={"tenant": "acme"})
    beta.on(*beta.claim("theirs"), "jobs", 403, task=add.name, args=[1, 2])
    cli("tokens", "revoke", "beta")
    assert not world.count("bots", "id = 'beta/b'")


def test_a_job_outlasts_the_absence_of_every_gateway(app, world, unstarted, configure):
    configure(lease_seconds=3)
    remote_worker(gateway := unstarted.start())
    result = waits.apply_async(["long", "gate"], **OFFICE)
    until(lambda: world.count("live_jobs", "renewed"))
    gateway.process.kill()
    until(lambda: world.count("live_jobs", "lease_expires_at < now() - interval '3 seconds'"))
    world.open("gate")
    gateway.cluster.gateway(gateway.port, "again")
    result.get(PATIENCE)
    assert world.outcomes(result) == ["succeeded"]
    assert add.apply_async([1, 2], **OFFICE).get(PATIENCE) == 3


def test_a_remote_producer_sends_jobs_and_canvases(app, world, gateway, monkeypatch):
    gateway.cluster.plain_worker()
    gateway.cluster.bot("mac", "os=Mac")
    rights = ("--submit", "tests.project.*", "--may-tag", "x")
    token = gateway.client("shop", *rights, "--tag", "tenant=acme")
    for name, value in token.env.items():
        monkeypatch.setenv(name, value)
    with App("remote") as remote:
        assert add.delay(1, 2).get(PATIENCE) == 3
        assert (add.s(1, 2) | add.s(3)).delay().get(PATIENCE) == 6
        assert (add.s(2) | group(add.s(1), add.s(2)) | total.s()).delay(1).get(PATIENCE) == 9
        assert group(add.s(n, n) for n in range(3)).delay().get(PATIENCE) == [0, 2, 4]
        assert chord([add.s(1, 2)])(total.s()).get(PATIENCE) == 3
        slices = [Slice({"os": "Mac"}, timedelta(hours=1), wait_for_capacity=True)]
        routed = (add.s(1, 2) | add.s(3).set(tags={"x": 1})).apply_async(
            slices=slices, countdown=0.1
        )
        assert routed.get(PATIENCE) == 6
        with pytest.raises(ValueError, match="bad"):
            (raises.s("bad") | add.s(1)).delay().get(PATIENCE)
        later = [
            add.apply_async((1, 2), key="k", eta=datetime(2040, 1, 1, tzinfo=UTC)) for _ in "ab"
        ]
        assert later[0].id == later[1].id
        later[0].revoke()
        with pytest.raises(TaskRevokedError):
            later[1].get(PATIENCE)
        for complaint, call in {
            "'queue': the gateway takes no such field": lambda: add.apply_async((1, 2), queue="q"),
            "may not send the task": lambda: unstored.delay(1),
            "needs the database": lambda: remote.jobs.get("x"),
        }.items():
            with pytest.raises(TaskQueuesError, match=complaint):
                call()
    job = app.jobs.get(routed.id)
    assert (job.worker, job.tags) == ("mac@local", {"tenant": "acme", "x": "1"})


def test_a_worker_with_a_bad_token_does_not_start(gateway):
    producer = gateway.client("shop", "--submit", add.name)
    for token, complaint in [(producer.token, "--work"), ("tq_wrong", "unknown, revoked")]:
        env = os.environ | producer.env | {"TASKQUEUES_TOKEN": token}
        argv = [sys.executable, "-m", "celery", "-A", "tests.project", "worker"]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=200)
        assert done.returncode == 1
        assert complaint in done.stderr
        assert token not in done.stdout + done.stderr


def test_what_a_remote_job_sends_arrives_whole(app, world, gateway):
    tasks = (f"--submit={task.name}" for task in (plus, on_a_mac, shouts))
    token = gateway.client("office", "--work", "office", *tasks)
    worker = remote_worker(gateway, "--loglevel=INFO", token=token)
    ids, anywhere = sends_every_way.apply_async(argsrepr="(...)").get(PATIENCE)
    assert ([app.AsyncResult(each).get(PATIENCE) for each in ids], anywhere) == ([6, 7, 6], "ran")
    assert len(world.starts("large")) == 1
    assert ": (hidden)" in worker.output()
    assert "secret" not in worker.output().lower()
