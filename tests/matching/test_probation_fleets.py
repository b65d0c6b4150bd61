"""Probation in simulated fleets (`fleet.py`). `pytest -s` prints the figures."""

import random
from dataclasses import replace

import pytest

from taskqueues.model.attempts import Outcome
from tests.matching.fleet import Fleet, Job, Slot

pytestmark = pytest.mark.usefixtures("no_errors")
SEED = 1


@pytest.fixture
def no_errors(configure, caplog):
    """A `FailureTracker` only logs an error in the rules, and lets its bot go on."""
    configure(bot_seen_seconds=100_000, bot_timeout_seconds=200_000)
    yield
    assert not [each for each in caplog.get_records("call") if each.exc_info]


def bots(count, processes=1):
    return [Slot(f"bot{n}") for n in range(count) for _ in range(processes)]


def phones(count):
    return [Slot("lab", f"phone{n}") for n in range(count)]


def good(rng, count, seconds=1, **options):
    return [Job(seconds * rng.uniform(0.5, 1.5), **options) for _ in range(count)]


def bad(count, **options):
    return [Job(is_bad=True, **options) for _ in range(count)]


def bursts(rng, between, seconds=1, sizes=(5, 12), **options):
    for _ in range(3):
        yield from good(rng, between, seconds, **options)
        yield from bad(rng.randint(*sizes), **options)
    yield from good(rng, between, seconds, **options)


def scattered(rng, count, share, seconds=1, **options):
    return [
        Job(seconds * rng.uniform(0.5, 1.5), rng.random() < share, **options) for _ in range(count)
    ]


def waiting(rng, outcome):
    """One bot takes the first job, and meanwhile the other sees only waits and bad inputs."""
    return [Job(5), *scattered(rng, 60, 0.25, 0.3, waits=(outcome,), away=5)]


SOUND = {
    "bursts": (bots(2), lambda rng: bursts(rng, 60)),
    "bursts of five": (bots(2), lambda rng: bursts(rng, 60, sizes=(5, 5))),
    "bursts with retries on phones": (phones(2), lambda rng: bursts(rng, 60, retries=1)),
    "bursts on five bots": (bots(5), lambda rng: bursts(rng, 40, 5, (10, 25))),
    "bursts on four processes each": (bots(2, 4), lambda rng: bursts(rng, 20, 20)),
    "bursts among jobs of six seconds": (bots(2), lambda rng: bursts(rng, 25, 6)),
    "bursts among long jobs": (bots(2), lambda rng: bursts(rng, 3, 60, (5, 30))),
    "bursts beside a long job": (bots(2), lambda rng: [Job(200), *bursts(rng, 40)]),
    "retries beside a long job": (bots(2), lambda rng: [Job(90), *bursts(rng, 40, retries=1)]),
    "a long job amid a burst": (
        bots(2),
        lambda rng: [*good(rng, 9), *bad(5), Job(100), *bad(8), *good(rng, 100)],
    ),
    "one bad input in four": (bots(3), lambda rng: scattered(rng, 200, 0.25)),
    "four bad inputs in five": (bots(2), lambda rng: scattered(rng, 150, 0.8, 5)),
    "functions": (bots(2), lambda rng: waiting(rng, Outcome.SUSPENDED)),
    "polling": (bots(2), lambda rng: waiting(rng, Outcome.RETRIED)),
}


@pytest.mark.guarantee("blame-needs-evidence")
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_fleet_keeps_its_capacity(world, name):
    slots, jobs = SOUND[name]
    fleet = Fleet(world, slots).run(jobs(random.Random(SEED)))
    print(f"{name}: {fleet.capacity:.1%} of its capacity")
    assert fleet.capacity >= 0.95


def alike(seconds=1, **options):
    return [Job(seconds, **options) for _ in range(200)]


def broken(slots, count=1, at=0):
    return [*slots[:-count], *(replace(slot, breaks_at=at) for slot in slots[-count:])]


# For each: the fleet, its jobs, and the most good jobs that may fail.
BROKEN = {
    "one of two bots": (broken(bots(2)), lambda _: alike(), 9),
    "one of two bots, with a retry": (broken(bots(2)), lambda _: alike(retries=1), 0),
    "one of two phones": (broken(phones(2)), lambda _: alike(), 9),
    "one of two phones, with a retry": (broken(phones(2)), lambda _: alike(retries=1), 0),
    "two of five bots, with a retry": (broken(bots(5), 2), lambda _: alike(retries=1), 9),
    "one bad input in ten": (broken(bots(2), at=30), lambda rng: scattered(rng, 200, 0.1), 25),
    "jobs of five seconds": (broken(bots(2), at=30), lambda _: alike(5), 9),
    "jobs of a minute": (broken(bots(2), at=30), lambda _: alike(60), 100),
}


@pytest.mark.guarantee("blame-needs-evidence")
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_machine_fails_few_jobs(world, name):
    slots, jobs, most = BROKEN[name]
    fleet = Fleet(world, slots).run(jobs(random.Random(SEED)), seconds=250)
    print(f"{name}: {fleet.failed} failed")
    assert fleet.failed <= most


def test_a_broken_bot_beside_a_long_job_is_slowed_down(world):
    fleet = Fleet(world, broken(bots(2))).run([Job(3600), *alike()], seconds=600)
    print(f"beside a long job: {fleet.failed} failed in ten minutes")
    assert fleet.failed <= 120
    assert not world.count("streaks", "probation_since IS NOT NULL")


def test_fifty_bad_inputs_beside_a_long_job_delay_the_rest_by_seconds(world):
    fleet = Fleet(world, bots(2)).run([Job(3600), *bad(50), *alike()], seconds=60)
    print(f"fifty bad inputs: held back for {fleet.held_back:.0f} s")
    assert fleet.held_back <= 15
