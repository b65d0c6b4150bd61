"""The real code of dispatch and of fetching, with PostgreSQL, Redis and the clock simulated.

`Farm` plays `Backlog` for two relays' `Dispatcher`s, and its workers fetch through `FetchPlanner`.
`test_model.py` holds the statements that it imitates to the same behaviour.
"""

import heapq
import itertools
import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from taskqueues.model.detours import Detour, is_detour, queue_behind
from taskqueues.model.records import BusyQueue, Lane, Taken
from taskqueues.model.resources import Inventory
from taskqueues.relay.publishing.dispatcher import Dispatcher
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import PendingLane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance, BucketRoom, Rooms, UnderWay
from taskqueues.store.flow_control.flows import FREE, PERMIT_FREED, RESERVED_SECONDS, Head
from taskqueues.worker.bot.resources import FreeResources
from taskqueues.worker.fetching import FetchPlanner
from taskqueues.worker.subscriptions import FEW_QUEUES, worth_listening_to

SETTINGS, STEPS = Settings(), (0, 6)
# From a commit until a relay acts on it, and from a change until a bot's next poll.
NOTIFY_SECONDS, POLL_SECONDS = 0.005, 0.5


@dataclass
class Stream:
    """Some jobs that are alike: a backlog, and chains in which each job sends the next."""

    queue: str = "q"
    tenant: str = ""
    limits: tuple = ()
    priority: int = 0
    weight: float = 1
    seconds: float = 1
    task: str = "old"
    at: float = 0
    jobs: int = 1
    # How many more each of those jobs leads to, one after another.
    followers: int = 0

    @property
    def flow(self):
        lines = (f"\n{each.name}\t{self.tenant if each.per else ''}" for each in self.limits)
        flow = f"+{self.tenant}" + "".join(sorted(lines))
        return FREE if flow == "+" else flow


@dataclass(eq=False)
class Job:
    stream: Stream
    lane: Lane
    flow: str
    generation: int
    due_at: float
    followers: int
    queued_at: float | None = None
    started_at: float | None = None
    worker: "Worker | None" = None
    refused: bool = False
    was_unknown: bool = False
    resume_at: float = 0

    def __post_init__(self):
        self.buckets = flows.read(self.flow).buckets


@dataclass(eq=False)
class Worker:
    queues: tuple = ("q",)
    processes: int = 1
    totals: dict = field(default_factory=dict)
    tasks: tuple = ("old", "new")
    holdings: dict = field(default_factory=dict)

    def start(self):
        self.resources = FreeResources(Inventory(self.totals), None, self.holdings.values)
        self.fetching = FetchPlanner(self.resources, STEPS)
        self.listening = []

    def can_run(self, job, wants):
        """Say whether it could start the job now, limits aside."""
        if len(self.holdings) == self.processes or job.stream.task not in self.tasks:
            return False
        held = [each.amounts for each in self.holdings.values()]
        return all(sum(h.get(k, 0) for h in held) + v <= self.totals[k] for k, v in wants.items())


class Farm:
    def __init__(self, streams, workers, wants=None, *, seed=0, handovers=()):
        """`wants` has each queue's resources. At each of `handovers` the other relay takes over."""
        random.seed(seed)
        self.workers, self.wants = workers, defaultdict(dict, wants or {})
        self.limits = {limit.name: limit for stream in streams for limit in stream.limits}
        self.time = 0.0
        self.waiting, self.started = [], []
        self.permits, self.tokens = Counter(), {}
        self.lists = defaultdict(deque)
        self.on_start = lambda job: None
        self.on_rest = lambda: None
        self._events, self._numbers, self._looks = [], itertools.count(1), {}
        self._poll_is_due = False
        self._relays = deque(self.new_relay() for _ in range(2))
        for worker in workers:
            worker.start()
        self._poll()
        for stream in streams:
            for _ in range(stream.jobs):
                self.after(stream.at, self._send, stream, stream.followers)
        for at in handovers:
            self.after(at, self._hand_over)

    def new_relay(self):
        return Dispatcher(self, SETTINGS, self._look_again, lambda: None)

    def after(self, seconds, function, *args):
        heapq.heappush(self._events, (self.time + seconds, next(self._numbers), function, args))

    def run(self, starts=math.inf, seconds=math.inf):
        while self._events and len(self.started) < starts and self._events[0][0] < seconds:
            self.time, _, function, args = heapq.heappop(self._events)
            function(*args)
            if not self._events or self._events[0][0] > self.time:
                self._fetch()
                if not self._looks and not self._poll_is_due:
                    self.on_rest()
        return self

    # What a relay sees

    def now(self):
        return self.time

    def served(self, queues):
        return set(self.crews(queues))

    def crews(self, queues):
        found = {queue: tuple(id(w) for w in self.workers if queue in w.queues) for queue in queues}
        return {queue: hash(crew) for queue, crew in found.items() if crew}

    def pending_lanes(self, queues):
        firsts, queued = {}, Counter()
        for job in self.waiting:
            if job.queued_at is not None:
                queued[job.lane] += 1
            elif queues is None or job.lane.queue in queues:
                firsts[job.lane] = min(job.flow, firsts.get(job.lane, FREE))
        return [PendingLane(*k, flow, 0, 1, queued[k]) for k, flow in firsts.items()]

    def lengths_in_redis(self, lanes):
        return [len(self.lists.get(lane, ())) for lane in lanes]

    def all_heads(self, lanes):
        firsts = {}
        for job in self.waiting:
            if job.queued_at is None and job.lane in lanes:
                firsts.setdefault((job.lane, job.flow), job)
        return [
            Head(*job.lane, job.flow, 0, job.due_at, job.generation, 1, job.refused)
            for job in firsts.values()
        ]

    def some_heads(self, wanted):
        heads = self.all_heads({lane for lane, _ in wanted})
        return [head for head in heads if (head.lane, head.flow) in wanted]

    def allowance(self):
        under_way = [
            UnderWay(*job.lane, job.flow, 1, self.is_fresh(job), job.refused)
            for job in self.waiting
            if job.queued_at is not None and job.buckets
        ]
        drawn = {bucket: self.room_of(bucket) for job in self.waiting for bucket in job.buckets}
        served = self.served({each.queue for each in under_way})
        return Allowance(under_way, Rooms(drawn, {}, {}, {}), served)

    def take(self, rooms):
        taken = []
        for room in rooms:
            where = room.lane, room.flow, None
            line = [j for j in self.waiting if (j.lane, j.flow, j.queued_at) == where]
            line = [job for job in line[: 1 if room.only else None] if job.resume_at <= self.time]
            taken += line[: room.jobs]
        for job in taken:
            job.queued_at = self.time
        self._taken = {str(job.generation): job for job in taken}
        return [
            Taken(
                name,
                job.stream.task,
                job.generation,
                *job.lane,
                1,
                False,
                0,
                job.flow,
                job.stream.weight,
            )
            for name, job in sorted(self._taken.items(), key=lambda item: item[1].generation)
        ]

    def publish(self, jobs):
        sent = Counter()
        for taken in jobs:
            job, lane = self._taken[taken.id], taken.lane
            if job.was_unknown and any(job.stream.task in w.tasks for w in self._crew(job)):
                lane = lane._replace(queue=Detour(lane.queue, job.stream.task).name)
            messages = self.lists[lane]
            messages.insert(len(messages) if taken.place is None else taken.place, (job, taken))
            sent[taken.lane] += lane == taken.lane
        if any(self._taken[job.id].buckets for job in jobs):  # a full pass sees reservations lapse
            self.after(RESERVED_SECONDS + 0.1, self._wake, [PERMIT_FREED])
        self._have_polled()
        return sent

    # The limits

    def is_fresh(self, job):
        return self.time - job.queued_at < RESERVED_SECONDS

    def room_of(self, bucket):
        limit, tokens = self.limits[bucket.name], None
        if rate := limit.rate:
            most = limit.burst + min(rate / 10, 0.5)
            saved, at = self.tokens.get(bucket, (most, 0))
            tokens = min(saved + (self.time - at) * rate + 1e-9, most)
        permits = limit.concurrency and limit.concurrency - self.permits[bucket]
        return BucketRoom(permits, tokens, limit.concurrency, rate, rate and most)

    def has_room(self, bucket, tokens=1):
        room = self.room_of(bucket)
        return room.permits != 0 and (room.tokens is None or room.tokens >= tokens)

    # What happens

    def _crew(self, job):
        return [worker for worker in self.workers if job.lane.queue in worker.queues]

    def _send(self, stream, followers):
        lane = Lane(stream.queue, stream.priority)
        self.waiting.append(
            Job(stream, lane, stream.flow, next(self._numbers), self.time, followers)
        )
        self._wake([stream.queue])

    def _wake(self, queues, seconds=NOTIFY_SECONDS):
        at = self.time + seconds
        if at not in self._looks:
            self.after(seconds, lambda: self._relays[0].dispatch(self._looks.pop(at)))
        self._looks.setdefault(at, set()).update(queues)

    def _look_again(self, queues, seconds):
        """Leave out the looks at windows, since `_fetch` has one made after each change."""
        if not seconds:
            self._wake(queues, 1e-4)
        elif isinstance(queues, set):  # a wait for a rate
            self.after(seconds, self._wake, queues, 0)

    def _hand_over(self):
        self._relays.rotate()
        self._wake({job.lane.queue for job in self.waiting})

    def _have_polled(self):
        if not self._poll_is_due and any(
            w.totals or len(w.queues) > FEW_QUEUES for w in self.workers
        ):
            self._poll_is_due = True
            self.after(POLL_SECONDS, self._poll)

    def _poll(self):
        self._poll_is_due = False
        queued = [job for job in self.waiting if job.queued_at is not None]
        queued.sort(key=lambda job: (job.lane.priority, job.queued_at))
        for worker in self.workers:
            firsts, ranks = {}, Counter()
            for job in queued:
                if job.lane.queue in worker.queues and not job.was_unknown:
                    firsts.setdefault(job.lane.queue, BusyQueue(*job.lane, job.stream.tenant))

            def place_of(first, ranks=ranks):
                ranks[first.priority, first.share] += 1
                return first.priority, ranks[first.priority, first.share]

            busy = sorted(firsts.values(), key=place_of)
            worker.resources.follow(
                {q: self.wants[q] for q in worker.queues if self.wants[q]}, busy
            )
            is_many = len(worker.queues) > FEW_QUEUES
            heard = worth_listening_to(busy, worker.resources) if is_many else worker.queues
            worker.listening = [queue for queue in worker.queues if queue in heard]

    def _fetch(self):
        for worker in random.sample(self.workers, len(self.workers)):
            while len(worker.holdings) < worker.processes and (lane := self._pop_for(worker)):
                job, taken = self.lists[lane].popleft()
                if not self.lists[lane]:
                    del self.lists[lane]
                worker.fetching.note(lane, taken.share, taken.weight)
                self._claim(worker, job)
                self._wake([job.lane.queue])
                self._have_polled()

    def _pop_for(self, worker):
        full = {lane for lane in self.lists if queue_behind(lane.queue) in worker.queues}
        if not full:
            return None
        detours = {Detour.named(lane.queue) for lane in full if is_detour(lane.queue)}
        names = worker.listening + sorted(d.name for d in detours if d.is_for("w", worker.tasks))
        for step, queues in zip(STEPS, worker.fetching.plan(names), strict=True):
            for queue in queues:
                if (queue, step) in full:
                    return Lane(queue, step)
        return None

    def _claim(self, worker, job):
        if job.stream.task not in worker.tasks:
            job.resume_at = self.time + job.was_unknown
            job.queued_at, job.was_unknown = None, True
            self.after(job.resume_at - self.time, self._wake, [job.lane.queue])
        elif not all(map(self.has_room, job.buckets)):
            job.queued_at, job.refused = None, job.refused or not self.is_fresh(job)
        else:
            job.started_at, job.worker = self.time, worker
            self.waiting.remove(job)
            self.started.append(job)
            self.on_start(job)
            for bucket in job.buckets:
                self.permits[bucket] += 1
                if (tokens := self.room_of(bucket).tokens) is not None:
                    self.tokens[bucket] = tokens - 1, self.time
            worker.holdings[job] = worker.resources.take(queue_behind(job.lane.queue))
            self.after(job.stream.seconds, self._end, job)

    def _end(self, job):
        del job.worker.holdings[job]
        self.permits.subtract(job.buckets)
        if job.followers:
            self._send(job.stream, job.followers - 1)
        if job.buckets:
            self._wake([PERMIT_FREED])
        self._have_polled()
