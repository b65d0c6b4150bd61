"""What must not put a sound bot on probation, on real workers."""

import pytest
from celery import shared_task

from taskqueues import current_job
from tests.project import folder, note_start, wait_at, worker_of
from tests.support import until

HAS_TASKS = True
MAC = {"dimensions": {"os": "mac"}}


@shared_task(bind=True)
def convert(self, given, retries=0):
    """`given` is a good input, a bad one, or the way in which the job's first attempt ends."""
    is_first = not (folder() / self.request.id).exists()
    (folder() / self.request.id).touch()
    note_start(self, given)
    if given == "bad":
        raise self.retry(exc=ValueError("bad input"), countdown=0, max_retries=retries)
    if given == "long":
        wait_at("gate")
    elif given == "sleeps":
        current_job().sleep("nap", 3600)
    elif given == "waits":
        current_job().wait_for("never")
    elif given == "calls":
        current_job().call("child", convert.s("good").set(queue="unserved"))
    elif given == "polls":
        raise self.retry(countdown=3600)
    elif given == "replaced":
        raise self.replace(convert.s("good").set(queue="unserved"))
    elif given == "handed back" and is_first:
        current_job().hand_back()
    elif given == "handed back":
        wait_at("gate")
    return worker_of(self)


@pytest.fixture
def idle(world, cluster):
    """The idle one of two sound bots. The other has done a few jobs, and is now on a long one."""
    cluster.relay()
    cluster.bot("busy", "os=mac")
    cluster.wait_ready()
    for result in world.enqueue_all([convert.s("good")] * 3, **MAC):
        result.get(60)
    world.enqueue(convert.s("long"), **MAC)
    until(lambda: world.starts("long"))
    bot = cluster.bot("idle", "os=mac")
    bot.wait_ready()
    yield bot
    world.open("gate")


def ever_on_probation(cluster):
    return any("is on probation" in log.read_text() for log in cluster.logs.iterdir())


@pytest.mark.guarantee("blame-needs-evidence")
@pytest.mark.parametrize(("count", "retries"), [(8, 0), (8, 1), (30, 0)])
def test_good_jobs_follow_a_burst_of_bad_input(world, cluster, idle, count, retries):
    jobs = [convert.s("bad", retries)] * count + [convert.s("good")] * 20
    results = world.enqueue_all(jobs, **MAC)
    assert [result.get(60) for result in results[count:]] == ["idle"] * 20
    # The idle bot has shown that it works, so the retries do not wait for the busy one.
    until(lambda: world.count("ended_jobs", "state = 'failed'") == count)
    assert not ever_on_probation(cluster)


def test_retries_that_fail_again_do_not_count_against_the_second_bot(world, cluster, idle):
    world.enqueue_all([convert.s("bad", 1)] * 8, **MAC)
    until(lambda: len(world.starts("bad")) == 8)
    assert world.enqueue(convert.s("good"), **MAC).get(60) == "idle"
    world.open("gate")
    until(lambda: world.count("ended_jobs", "state = 'failed' AND worker = 'busy@local'") == 8)
    until(lambda: world.enqueue(convert.s("good"), **MAC).get(60) == "busy")
    assert not ever_on_probation(cluster)


def test_every_sound_ending_ends_a_streak(world, cluster, idle):
    def streak():
        return world.value("SELECT coalesce(max(failures), 0) FROM taskqueues.streaks")

    for ending in ("sleeps", "waits", "calls", "polls", "replaced", "handed back"):
        world.enqueue_all([convert.s("bad")] * 3, **MAC)
        until(lambda: streak() == 3)
        world.enqueue(convert.s(ending), **MAC)
        until(lambda: streak() == 0)
    assert not world.count("ended_jobs", "state = 'succeeded' AND worker = 'idle@local'")


def test_functions_that_wait_with_one_bad_input_in_four(world, cluster, idle):
    world.enqueue_all([convert.s(each) for each in ("sleeps", "waits", "calls", "bad")] * 20, **MAC)
    until(lambda: world.count("ended_jobs", "state = 'failed'") == 20)
    assert not world.count("streaks", "failures >= 5")
    assert not ever_on_probation(cluster)
