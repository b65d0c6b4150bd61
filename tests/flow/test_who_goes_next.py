"""What must happen in the end, in a simulation of the real dispatch code.

A test that takes `mode` runs twice: with long jobs that go one by one, and with short ones in sets.
"""

import random
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from celery import Celery

from taskqueues import Limit
from taskqueues.broker.connection import Broker
from taskqueues.model.batching import CUT_SECONDS, LATEST_START_SECONDS
from taskqueues.relay.fairness import limits as limit_sharing
from taskqueues.relay.fairness.lane_scheduler import LaneScheduler
from taskqueues.relay.fairness.picker import SharedLaneCounter
from taskqueues.relay.publishing.windows import FEWEST_TICKETS
from taskqueues.store.flow_control.allowance import Allowance
from taskqueues.store.flow_control.flows import RESERVED_SECONDS
from taskqueues.worker.fetching import Rotation
from taskqueues.worker.pool.taking import Taker
from tests.flow.simulation import Farm, SetFarm, Stream, Worker
from tests.support import PATIENCE

ENDLESS = 10**6
ONE, OTHER = Limit("one", concurrency=1), Limit("other", concurrency=1)
LIMITS = [ONE, OTHER, Limit("each", concurrency=2, per="tenant"), Limit("pace", rate=1, burst=1)]

FASTER = {"pace": Limit("pace", rate=100, burst=4)}


class OneByOne:
    has_sets = False
    # How many jobs stand for each one that a test names.
    scale = 1
    farm = Farm

    def shortened(self, streams, slow=None):
        return streams


class InSets:
    has_sets, scale = True, 5

    def __init__(self, link):
        self.farm = partial(SetFarm, link)

    def shortened(self, streams, slow=0.005):
        """Turn each second into 2 ms, with more jobs, of which a few are slow."""
        return [
            replace(
                each,
                seconds=each.seconds / 500,
                at=each.at / 500 * self.scale,
                jobs=each.jobs * self.scale if each.jobs > 1 else 1,
                limits=tuple(FASTER.get(limit.name, limit) for limit in each.limits),
                slow=slow,
            )
            for each in streams
        ]


@pytest.fixture
def in_sets(redis):
    with (
        Celery(broker=redis.url, set_as_current=False) as app,
        Broker(app, PATIENCE).link() as link,
    ):
        yield InSets(link)


@pytest.fixture(params=["one by one", "in sets"])
def mode(request):
    return request.getfixturevalue("in_sets") if request.param == "in sets" else OneByOne()


def backlog(**terms):
    """It never runs out, and never has more than it takes to fill a window."""
    return Stream(**{"jobs": 12, "followers": ENDLESS, **terms})


def chain(**terms):
    return Stream(**{"followers": ENDLESS, **terms})


def starts_by_tenant(farm, skip=0):
    return Counter(job.stream.tenant for job in farm.started[skip:])


def assert_about_equal(starts, parties, factor):
    assert len(starts) == parties, starts
    assert max(starts.values()) <= factor * min(starts.values()), starts


# The cases that were seen on real servers


@pytest.mark.parametrize("big", ["big", ""])
@pytest.mark.parametrize("limits", [(Limit("vendor", rate=5, burst=1),), ()])
def test_a_backlog_gets_as_much_as_each_chain(big, limits):
    alike = {"limits": limits, "seconds": 0.05}
    streams = [backlog(tenant=big, jobs=60, **alike), *(chain(tenant=t, **alike) for t in "abc")]
    farm = Farm(streams, [Worker(processes=4 if limits else 1)]).run(300)
    assert_about_equal(starts_by_tenant(farm), 4, 1.2)


def test_a_stream_of_new_tenants_starves_no_old_one(mode):
    new = [Stream(tenant=str(n), at=n * 0.9 / mode.scale) for n in range(100 * mode.scale)]
    farm = mode.farm(mode.shortened([backlog(tenant="old"), *new], slow=0), [Worker()])
    farm.run(90 * mode.scale)
    assert starts_by_tenant(farm, skip=30 * mode.scale)["old"] >= 3


def test_an_urgent_job_on_a_busy_queue_gets_a_limit_that_it_shares(mode):
    urgent = Stream("live", limits=(ONE,), at=1)
    streams = [backlog(queue="bulk", limits=(ONE,), priority=6, seconds=0.3), urgent]
    streams += [backlog(queue="live", priority=6, seconds=10)]
    farm = mode.farm(streams, [Worker(("bulk",)), Worker(("live",))]).run(seconds=65)
    assert [job.started_at < 21 for job in farm.started if job.stream is urgent] == [True]


def test_a_job_with_two_limits_is_passed_by_a_few_with_one(mode):
    both = Stream(limits=(ONE, OTHER), at=1)
    streams = [backlog(limits=(ONE,), priority=6, seconds=0.7), both]
    streams += [backlog(limits=(OTHER,), priority=6, seconds=1.1)]
    streams = mode.shortened(streams)
    both, farm = streams[1], mode.farm(streams, [Worker(processes=4)]).run(60)
    assert [job.stream for job in farm.started if job.started_at > both.at].index(both) <= 3


def test_jobs_that_need_nothing_run_beside_many_queues_that_do_not_fit(mode):
    wants = {f"m{n}": {"gpu": 1, "memory": n + 1} for n in range(70)}
    streams = [Stream(queue, seconds=1000, at=n > 0) for n, queue in enumerate(wants)]
    worker = Worker((*wants, "q"), 2, {"gpu": 1, "memory": 100})
    farm = mode.farm([*streams, Stream(jobs=3, at=5)], [worker], wants).run(seconds=20)
    assert [job.lane.queue for job in farm.started] == ["m0", "q", "q", "q"]


@pytest.mark.parametrize("memory", [10, 100])
@pytest.mark.parametrize("theirs", ["m1", "m9"])
def test_a_tenant_gains_nothing_from_many_amounts(mode, memory, theirs):
    wants = {f"m{n}": {"memory": n} for n in range(1, 10)}
    streams = [backlog(queue=f"m{n}", tenant="many") for n in range(1, 9)]
    worker = Worker(tuple(wants), 1, {"memory": memory})
    streams = mode.shortened([*streams, backlog(queue=theirs, tenant="one")])
    farm = mode.farm(streams, [worker], wants).run(120)
    assert_about_equal(starts_by_tenant(farm), 2, 2 if mode.has_sets else 1.7)
    assert {job.lane.queue for job in farm.started[40:]} >= {f"m{n}" for n in range(1, 9)}


def test_a_tenant_gains_nothing_from_another_amount_for_each_job(mode):
    wants = {f"m{n}": {"memory": n} for n in range(1, 151)}
    streams = [Stream(queue, "many") for queue in wants] + [backlog(tenant=t) for t in "abc"]
    worker = Worker((*wants, "q"), 1, {"memory": 200})
    farm = mode.farm(mode.shortened(streams), [worker], wants).run(100 * mode.scale)
    assert_about_equal(starts_by_tenant(farm), 4, 1.5)


def test_a_tenant_gains_nothing_from_sharing_each_of_its_queues_with_another(mode):
    streams = [backlog(queue=name, tenant=each) for name in "abcde" for each in (name, "many")]
    farm = mode.farm(mode.shortened(streams), [Worker(tuple("abcde"))]).run(300 * mode.scale)
    assert_about_equal(starts_by_tenant(farm, skip=60 * mode.scale), 6, 1.5)


def test_a_tenant_loses_nothing_by_its_jobs_that_cannot_run(mode):
    wants = {f"m{n}": {"gpu": 1} for n in range(5)}
    streams = [backlog(tenant="a"), backlog(tenant="b")]
    streams += [backlog(queue=queue, tenant="a", at=1) for queue in wants]
    streams = [Stream("m0", seconds=10_000), *mode.shortened(streams)]
    farm = mode.farm(streams, [Worker((*wants, "q"), 2, {"gpu": 1})], wants).run(400 * mode.scale)
    assert_about_equal(starts_by_tenant(farm, skip=200 * mode.scale), 2, 1.1)


@pytest.mark.guarantee("safe-deploys")
def test_in_a_deploy_jobs_wait_in_order_for_the_busy_worker_that_knows_their_task(mode):
    streams = [Stream("own", seconds=30), Stream(task="new", limits=(ONE,), jobs=5, at=1)]
    workers = [Worker(tasks=("old",)), Worker(("q", "own"))]
    farm = mode.farm([*streams, Stream(jobs=3, at=2)], workers).run(seconds=100)
    assert [job.stream.task for job in farm.started] == ["old"] * 4 + ["new"] * 5
    assert (order := [job.generation for job in farm.started[4:]]) == sorted(order)


# What only sets could get wrong


def test_the_jobs_of_a_set_that_is_cut_keep_their_order(in_sets):
    farm = in_sets.farm([Stream(jobs=400, seconds=0.001, slow=0.01)], [Worker()]).run()
    assert len(farm.given_back) >= 5
    assert len(farm.started) == 400
    assert (order := [job.generation for job in farm.started]) == sorted(order)


@pytest.mark.parametrize("bulk", [backlog(jobs=100), chain()], ids=["backlog", "chain"])
@pytest.mark.parametrize(
    "terms",
    [{"priority": 0}, {"priority": 0, "task": "new"}, {"queue": "other"}, {"tenant": "small"}],
    ids=["urgent", "urgent and never run", "other queue", "other tenant"],
)
def test_a_job_waits_for_a_few_sets_and_not_for_a_whole_turn(in_sets, bulk, terms):
    bulk = replace(bulk, priority=6, seconds=0.001, tenant="big" if bulk.jobs > 1 else "")
    late = [Stream(**{"priority": 6, "seconds": 0.001, "at": n / 7, **terms}) for n in range(1, 8)]
    farm = in_sets.farm([bulk, *late], [Worker(("q", "other"))]).run(seconds=1.2)
    waits = [job.started_at - job.due_at for job in farm.started if job.stream is not bulk]
    assert len(waits) == len(late)
    # The relay may rest for as long as a set takes, and then one set is running and one is held.
    assert max(waits) < 0.07


# Random farms


def draw_farm(seed):
    draw = random.Random(seed)
    queues = [f"q{number}" for number in range(draw.randint(1, 3))]
    wants = {queue: draw.choice([{}, {}, {"gpu": 1}, {"gpu": 2}]) for queue in queues}
    workers = []
    for number in range(draw.randint(1, 3)):
        own = tuple(draw.sample(queues, draw.randint(1, len(queues))) if number else queues)
        totals = {"gpu": 2} if any(wants[queue] for queue in own) else {}
        tasks = ("old",) if number and draw.random() < 0.2 else ("old", "new")
        workers.append(Worker(own, draw.randint(1, 3), totals, tasks))
    streams = [
        Stream(
            queue=draw.choice(queues),
            tenant=draw.choice(["", "", "a", "b"]),
            limits=tuple(draw.sample(LIMITS, draw.choice([0, 0, 1, 1, 2]))),
            priority=draw.choice([0, 0, 0, 6]),
            seconds=draw.choice([0.3, 1, 1, 7]) * draw.uniform(1, 1.5),
            task=draw.choice(["old", "old", "new"]),
            at=draw.uniform(0, 3),
            jobs=draw.choice([1, 1, 2, 6]),
            followers=draw.choice([0, 0, 1, 4]),
        )
        for _ in range(draw.randint(2, 5))
    ]
    handovers = [draw.uniform(0, 20) for _ in range(draw.randint(0, 2))]
    return streams, workers, wants, handovers


def random_farm(mode, seed):
    streams, workers, wants, handovers = draw_farm(seed)
    if mode.has_sets:  # a process takes few jobs at a time until it has timed their task
        streams = [replace(each, jobs=each.jobs + 2) for each in streams]
    streams, handovers = (
        mode.shortened(streams, slow=0.02),
        [at / mode.scale**2 for at in handovers],
    )
    return streams, mode.farm(streams, workers, wants, seed=seed, handovers=handovers)


def could_start(farm, job):
    """Return the workers that could start it now."""
    crew = [worker for worker in farm.workers if job.lane.queue in worker.queues]
    free = [worker for worker in crew if worker.can_run(job, farm.wants[job.lane.queue])]
    # A relay lets a rate's tokens gather for up to 20 ms.
    tokens = {each: 1.01 + 0.02 * (farm.limits[each.name].rate or 0) for each in job.buckets}
    return free if free and all(map(farm.has_room, tokens, tokens.values())) else []


def is_room_kept(farm, job, worker):
    """Say whether a job that cannot start yet has first call on what this one would take."""
    if farm.wants[job.lane.queue] and worker.resources.kept_for:
        return True
    return any(
        other is not job
        and is_rival(job, other)
        and (other.queued_at is not None or len(other.buckets) > 1)
        for other in farm.waiting
    )


@pytest.mark.parametrize("quarter", range(4))
@pytest.mark.guarantee("no-idling")
def test_no_process_idles_beside_a_job_that_it_may_run_and_every_job_runs(mode, quarter):
    farms = []
    for seed in range(quarter, 80 if mode.has_sets else 2000, 4):
        streams, farm = random_farm(mode, seed)

        def check(farm=farm, seed=seed):
            for job in farm.waiting:
                is_free = job.resume_at < farm.time and job.taken_at is None
                for worker in could_start(farm, job) if is_free else ():
                    assert is_room_kept(farm, job, worker), (seed, farm.time, job)

        farm.on_rest = check
        farm.run(seconds=10_000)
        assert len(farm.started) == sum(each.jobs * (1 + each.followers) for each in streams), seed
        assert len(set(farm.started)) == len(farm.started), seed
        farms.append(farm)
    if mode.has_sets:
        published = [job for farm in farms for job in farm.started if job.queued_at is not None]
        assert sum(not job.leads for job in published) > 50
        assert sum(len(farm.given_back) for farm in farms) > 3
        # A process that holds jobs keeps them from the idle ones, but only briefly.
        assert max(farm.longest_held for farm in farms) <= LATEST_START_SECONDS + CUT_SECONDS


def endless_farm(mode, seed):
    streams, workers, wants, _ = draw_farm(seed)
    endless = {"followers": ENDLESS, "task": "old"}
    streams = [replace(each, seconds=min(each.seconds, 3), **endless) for each in streams]
    return streams, mode.farm(mode.shortened(streams), workers, wants, seed=seed)


def is_rival(job, other):
    return not set(job.buckets).isdisjoint(other.buckets)


def lines_in(jobs):
    return {(job.lane.queue, job.flow) for job in jobs}


def is_in_a_timed_wait(farm, job):
    """Say whether a pool process holds the job, or a rival's reservation keeps it back.

    Both end after a fixed time, in which any number of short jobs may start.
    """
    rivals = (x for x in farm.waiting if x.queued_at is not None and x.lane != job.lane)
    return job.taken_at or any(is_rival(job, x) and farm.is_fresh(x) for x in rivals)


@pytest.mark.parametrize("half", range(2))
@pytest.mark.guarantee("no-starving")
def test_the_first_job_of_a_line_is_passed_by_a_bounded_number(mode, half):
    """A whole set counts as one."""
    for seed in range(half, 24 if mode.has_sets else 200, 2):
        (streams, farm), passes = endless_farm(mode, seed), Counter()

        def count(started, farm=farm, passes=passes):
            for job in {(job.lane, job.flow): job for job in reversed(farm.waiting)}.values():
                urgent = [x for x in farm.waiting if x.lane.priority < job.lane.priority]
                passes[job] += bool(
                    started.leads
                    and (job.lane.priority, job.due_at) < (started.lane.priority, started.due_at)
                    and (job.lane.queue in started.worker.queues or is_rival(job, started))
                    and not any(is_rival(job, other) for other in urgent)
                    and could_start(farm, job)
                    and not (mode.has_sets and is_in_a_timed_wait(farm, job))
                )

        farm.on_start = count
        farm.run(120 * mode.scale)
        assert max(passes.values(), default=0) <= 2 * FEWEST_TICKETS * len(streams), seed
        # Nor does it wait for ever for a moment at which it could start.
        most_urgent = min(each.priority for each in streams)
        lines = {(s.queue, s.flow) for s in streams if s.priority == most_urgent}
        if mode.has_sets and not lines <= lines_in(farm.started[20 * mode.scale :]):
            farm.run(seconds=farm.time + RESERVED_SECONDS)  # a rival's reservation may outlast it
        assert lines <= lines_in(farm.started[20 * mode.scale :]), seed


def unfairness(mode, seed, queues):
    """Return the most that one tenant got for its weight, over the least."""
    draw = random.Random(seed)
    weights = {tenant: draw.choice([1, 1, 2, 3]) for tenant in "abc"[: draw.randint(2, 3)]}
    limits = draw.choice([(), (), (ONE,), (Limit("pace", rate=0.5, burst=1), LIMITS[2])])
    names = [f"q{number}" for number in range(queues)]
    streams = []
    for tenant, weight in weights.items():
        terms = {"tenant": tenant, "weight": weight, "limits": limits}
        # One job at a time can use a third of a lone process at most, as the next is sent late.
        # Beside sets it can use far less.
        if 3 * weight <= sum(weights.values()) and draw.random() < 0.5 and not mode.has_sets:
            streams.append(chain(queue=draw.choice(names), **terms))
        else:
            own = draw.sample(names, draw.randint(1, queues))
            streams += [backlog(queue=queue, **terms) for queue in own]
    streams, handovers = mode.shortened(streams), [draw.uniform(0, 100) / mode.scale**2]
    farm = mode.farm(streams, [Worker(tuple(names))], seed=seed, handovers=handovers)
    scale = 1 if limits else mode.scale  # under these limits no sets form
    starts = starts_by_tenant(farm.run(220 * scale), skip=20 * scale)
    shares = [starts[tenant] / weight for tenant, weight in weights.items()]
    return max(shares) / max(min(shares), 1e-9)


@pytest.mark.parametrize(("queues", "factor"), [(1, 1.2), (4, 2)])
@pytest.mark.guarantee("fair-shares")
def test_tenants_get_starts_in_proportion_to_their_weights(mode, queues, factor):
    for seed in range(10 if mode.has_sets else 40):
        assert unfairness(mode, seed, queues) <= factor, seed


CONTROLS = {
    "sync_with_redis": (
        LaneScheduler,
        None,
        lambda _: test_a_backlog_gets_as_much_as_each_chain("big", ()),
    ),
    "_turn_of": (
        Rotation,
        None,
        partial(test_a_tenant_gains_nothing_from_many_amounts, memory=100, theirs="m9"),
    ),
    "count": (
        SharedLaneCounter,
        1,
        test_a_tenant_gains_nothing_from_sharing_each_of_its_queues_with_another,
    ),
    "kept_for": (Allowance, {}, test_an_urgent_job_on_a_busy_queue_gets_a_limit_that_it_shares),
    "_reserve_room": (limit_sharing, None, test_a_job_with_two_limits_is_passed_by_a_few_with_one),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_the_simulation_notices_when_a_mechanism_is_turned_off(monkeypatch, name):
    owner, answer, case = CONTROLS[name]
    monkeypatch.setattr(owner, name, lambda *_: answer)
    with pytest.raises((AssertionError, ValueError)):
        case(OneByOne())


def test_the_simulation_notices_when_a_pool_process_stays_with_one_queue(monkeypatch, in_sets):
    monkeypatch.setattr(Taker, "_charge", lambda *_: None)
    with pytest.raises(AssertionError):
        test_a_job_waits_for_a_few_sets_and_not_for_a_whole_turn(
            in_sets, backlog(jobs=100), {"queue": "other"}
        )
