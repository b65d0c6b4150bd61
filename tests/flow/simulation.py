"""The real code of dispatch and of fetching, with PostgreSQL, Redis and the clock simulated.

`Farm` plays `Backlog` for two relays' `Dispatcher`s, and its workers fetch through `FetchPlanner`.
`test_model.py` holds the statements that it imitates to the same behaviour.

A `Farm`'s processes get each job from their main process. Those of a `SetFarm` go on to take sets
by themselves, through `Taker`. Its lists are in a real Redis, since a Lua script pops the sets.
"""

import bisect
import heapq
import itertools
import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from taskqueues.broker import tickets
from taskqueues.broker.tickets import Outgoing
from taskqueues.model.attempts import Delivery
from taskqueues.model.batching import (
    CUT_SECONDS,
    LATEST_START_SECONDS,
    SET_MILLISECONDS,
    SET_OVERHEAD,
)
from taskqueues.model.detours import Detour, is_detour, queue_behind
from taskqueues.model.messages.ticket import ticket_for, ticket_of
from taskqueues.model.records import BusyQueue, Lane, Taken
from taskqueues.model.resources import Inventory
from taskqueues.relay.publishing.dispatcher import Dispatcher
from taskqueues.relay.publishing.windows import _REST_SECONDS
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import PendingLane
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.allowance import Allowance, BucketRoom, Rooms, UnderWay
from taskqueues.store.flow_control.flows import FREE, PERMIT_FREED, RESERVED_SECONDS, Head
from taskqueues.worker.bot.resources import FreeResources
from taskqueues.worker.fetching import FetchPlanner
from taskqueues.worker.pool import taking
from taskqueues.worker.pool.taking import Memory, Permission, Taker
from taskqueues.worker.pool.turn import _TURN_SECONDS
from taskqueues.worker.subscriptions import FEW_QUEUES, worth_listening_to

SETTINGS, STEPS = Settings(), (0, 6)
# From a commit until a relay acts on it, and from a change until a bot's next poll.
NOTIFY_SECONDS, POLL_SECONDS = 0.005, 0.5
SLOW_SECONDS = 4 * CUT_SECONDS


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
    # The chance that a job takes `SLOW_SECONDS` instead, and so has its set cut.
    slow: float = 0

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
    # When a pool process took it, if that has neither begun it nor returned it yet.
    taken_at: float | None = None
    # True if it is the first of its set. A chain's steps make one set for every 20 ms.
    leads: bool = True

    def __post_init__(self):
        self.id = str(self.generation)
        self.buckets = flows.read(self.flow).buckets
        is_slow = self.stream.slow and random.random() < self.stream.slow
        self.seconds = SLOW_SECONDS if is_slow else self.stream.seconds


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
        # The queues that its last fetch named, for each priority step.
        self.plan = []
        # The `Memory` of each idle process that has had a turn.
        self.memories = deque()

    def can_run(self, job, wants):
        """Say whether it could start the job now, limits aside."""
        if len(self.holdings) == self.processes or job.stream.task not in self.tasks:
            return False
        held = [each.amounts for each in self.holdings.values()]
        return all(sum(h.get(k, 0) for h in held) + v <= self.totals[k] for k, v in wants.items())


class Lists:
    """Redis's lists of tickets."""

    def __init__(self):
        self.lengths, self._lists = Counter(), defaultdict(deque)

    def push(self, messages):
        for ticket, lane, detour, place in messages:
            line = self._lists[lane._replace(queue=detour or lane.queue)]
            line.insert(len(line) if place is None else place, ticket)
        self._count(messages)

    def pop(self, lane):
        self.lengths -= {lane: 1}
        return self._lists[lane].popleft()

    def _count(self, messages):
        self.lengths.update(x.lane._replace(queue=x.detour or x.lane.queue) for x in messages)


class ListsInRedis(Lists):
    """It counts the tickets too, so that most questions need no round trip."""

    def __init__(self, link):
        super().__init__()
        self._link = link
        link.redis.flushdb()

    def push(self, messages):
        tickets.push(self._link, messages)
        self._count(messages)

    def pop(self, lane):
        self.lengths -= {lane: 1}
        return ticket_of(self._link.redis.rpop(self._link.list_key(*lane)))

    def take(self, sources, appetite):
        lane, taken = tickets.pop(self._link, sources, appetite)
        self.lengths -= {lane: len(taken)}
        return lane, taken


class Farm:
    def __init__(self, streams, workers, wants=None, *, seed=0, handovers=()):
        """`wants` has each queue's resources. At each of `handovers` the other relay takes over."""
        random.seed(seed)
        self.workers, self.wants = workers, defaultdict(dict, wants or {})
        self.limits = {limit.name: limit for stream in streams for limit in stream.limits}
        self.time = 0.0
        self.waiting, self.started = [], []
        self.permits, self.tokens = Counter(), {}
        self.lists, self._jobs = Lists(), {}
        self.on_start = lambda job: None
        self.on_rest = lambda: None
        self._events, self._numbers, self._looks = [], itertools.count(1), {}
        self._poll_is_due, self._timetable = False, defaultdict(float)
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
        self._at(self.time + seconds, function, *args)

    def _at(self, time, function, *args):
        heapq.heappush(self._events, (time, next(self._numbers), function, args))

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
        return [self.lists.lengths[lane] for lane in lanes]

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
        terms = {"bytes": 1, "revived": False, "queued_at": 0, "patience": SET_MILLISECONDS}
        return [
            Taken(
                job.id,
                job.stream.task,
                job.generation,
                *job.lane,
                flow=job.flow,
                weight=job.stream.weight,
                **terms,
            )
            for job in sorted(taken, key=lambda job: job.generation)
        ]

    def publish(self, jobs):
        sent, messages = Counter(), []
        for taken in jobs:
            job, detour = self._jobs[taken.id], None
            if job.was_unknown and any(job.stream.task in w.tasks for w in self._crew(job)):
                detour = Detour(job.lane.queue, job.stream.task).name
            messages.append(Outgoing(ticket_for([taken]), job.lane, detour, taken.place))
            sent[job.lane] += not detour
        self.lists.push(messages)
        if any(self._jobs[job.id].buckets for job in jobs):  # a full pass sees reservations lapse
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
        self._add(self._new_job(stream, followers))

    def _new_job(self, stream, followers):
        lane = Lane(stream.queue, stream.priority)
        job = Job(stream, lane, stream.flow, next(self._numbers), self.time, followers)
        self._jobs[job.id] = job
        return job

    def _add(self, job):
        bisect.insort(self.waiting, job, key=lambda job: job.generation)
        self._wake([job.lane.queue])

    def _wake(self, queues, seconds=NOTIFY_SECONDS):
        self._wake_at(self.time + seconds, queues)

    def _wake_at(self, at, queues):
        if at not in self._looks:
            self._at(at, lambda: self._relays[0].dispatch(self._looks.pop(at)))
        self._looks.setdefault(at, set()).update(queues)

    def _look_again(self, queues, seconds):
        """Leave out the looks at windows, since `_fetch` has one made after each change."""
        if not seconds:
            self._wake(queues, 1e-4)
        elif isinstance(queues, set):  # a wait for a rate, or a busy queue's rest
            at = self.time + max(seconds, 1e-6)
            # Of two requests for a queue, the earlier wins, as in `Timetable`.
            queues = {q for q in queues if not self.time < self._timetable[q] <= at}
            self._timetable.update(dict.fromkeys(queues, at))
            if queues and seconds < _REST_SECONDS + 1e-9:  # too short to count as idling
                self._wake_at(at, queues)
            elif queues:
                self._at(at, self._wake, queues, 0)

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
                ticket = self.lists.pop(lane)
                job = self._jobs[ticket.ids[0]]
                worker.fetching.note(lane, ticket.share, ticket.weight)
                if job.stream.task in worker.tasks:
                    self._hand_to_pool(worker, job, ticket)
                else:
                    self._turn_down(job)
                self._wake([job.lane.queue])
                self._have_polled()

    def _pop_for(self, worker):
        full = {lane for lane in self.lists.lengths if queue_behind(lane.queue) in worker.queues}
        if not full:
            return None
        detours = {Detour.named(lane.queue) for lane in full if is_detour(lane.queue)}
        names = worker.listening + sorted(d.name for d in detours if d.is_for("w", worker.tasks))
        worker.plan = worker.fetching.plan(names)
        for step, queues in zip(STEPS, worker.plan, strict=True):
            for queue in queues:
                if (queue, step) in full:
                    return Lane(queue, step)
        return None

    def _turn_down(self, job):
        job.resume_at = self.time + job.was_unknown
        job.queued_at, job.was_unknown = None, True
        self.after(job.resume_at - self.time, self._wake, [job.lane.queue])

    def _hand_to_pool(self, worker, job, _ticket):
        if self._claim(job):
            self._begin(worker, job)
            self._take_room(job)
            worker.holdings[job] = worker.resources.take(job.lane.queue)
            self.after(job.seconds, self._end, job)

    def _claim(self, job):
        """Say whether its limits admit it."""
        if not all(map(self.has_room, job.buckets)):
            job.queued_at, job.refused = None, job.refused or not self.is_fresh(job)
            return False
        self.waiting.remove(job)
        return True

    def _take_room(self, job):
        for bucket in job.buckets:
            self.permits[bucket] += 1
            if (tokens := self.room_of(bucket).tokens) is not None:
                self.tokens[bucket] = tokens - 1, self.time

    def _begin(self, worker, job):
        job.started_at, job.worker = self.time, worker
        self.started.append(job)
        self.on_start(job)

    def _end(self, job):
        del job.worker.holdings[job]
        if job.followers:
            self._send(job.stream, job.followers - 1)
        self._free_permits(job)

    def _free_permits(self, job):
        self.permits.subtract(job.buckets)
        if job.buckets:
            self._wake([PERMIT_FREED])
        self._have_polled()


@dataclass(eq=False)
class Turn:
    worker: Worker
    memory: Memory
    taker: Taker | None
    ends_at: float
    delivery: Delivery | None = None
    claimed_at: float = 0
    set_began_at: float = 0
    # Its set's jobs that have not begun, and those that have ended and are yet to commit.
    claimed: deque = field(default_factory=deque)
    finished: list = field(default_factory=list)
    # The next steps of the finished jobs' chains.
    steps: list = field(default_factory=list)
    is_cut: bool = False


class SetFarm(Farm):
    """It follows `worker/pool/turn.py`, and `worker/main/cuts.py` for a set that is cut."""

    def __init__(self, link, *args, **options):
        super().__init__(*args, **options)
        self.lists = ListsInRedis(link)
        self.given_back = []
        # The longest that any job has been out of other workers' reach without running.
        self.longest_held = 0

    def run(self, *args, **options):
        with patch.object(taking, "time", SimpleNamespace(monotonic=self.now)):
            return super().run(*args, **options)

    def _hand_to_pool(self, worker, job, ticket):
        is_new = len(worker.memories) + len(worker.holdings) < worker.processes
        memory = Memory() if is_new else worker.memories.popleft()
        holding, taker = worker.resources.take(job.lane.queue), None
        delivery = Delivery.of([ticket], job.lane, "w")
        if not holding.amounts:
            servers = SimpleNamespace(take=self.lists.take, settings=SETTINGS)
            task = SimpleNamespace(name=job.stream.task)
            taker = Taker(servers, self._permission(worker), task, delivery, memory)
            delivery = taker.first_set()
        turn = Turn(worker, memory, taker, self.time + _TURN_SECONDS)
        worker.holdings[turn] = holding
        self._claim_set(turn, delivery)

    def _permission(self, worker):
        queues = set().union(*worker.plan)
        closed = {q for q in queues if is_detour(q) or worker.resources.wants_resources(q)}
        by_step = dict(zip(STEPS, worker.plan, strict=True))
        nothing, shares = frozenset(), worker.resources.first_shares
        return Permission(by_step, True, frozenset(closed), nothing, None, nothing, nothing, shares)

    def _jobs_of(self, delivery):
        return [self._jobs[each] for each in delivery.ids] if delivery else []

    def _claim_set(self, turn, delivery):
        turn.delivery, turn.claimed_at = delivery, self.time
        if delivery.tickets or self.time - turn.set_began_at >= SET_MILLISECONDS / 1000:
            turn.set_began_at = self.time
        for job in self._jobs_of(delivery):
            # A chain's step, which has no ticket, can be claimed only if no rule applies to it.
            if (delivery.tickets or job.flow == FREE) and self._claim(job):
                self._take_room(job)
                job.taken_at = job.taken_at or self.time
                job.leads = not turn.claimed and turn.set_began_at == self.time
                turn.claimed.append(job)
            else:
                self._note_released(job)
        self._wake([delivery.lane.queue])
        self._have_polled()
        self.after(SET_OVERHEAD / 1000, self._go_on, turn)

    def _go_on(self, turn):
        taker, is_late = turn.taker, self.time > turn.claimed_at + LATEST_START_SECONDS
        if turn.claimed and not is_late:
            self._run_job(turn, turn.claimed.popleft())
        elif taker and not (turn.claimed or turn.is_cut or taker.is_stale) and self._take(turn):
            self._commit(turn)
            self._claim_set(turn, taker.next_set())
        else:
            self._release(turn)
            del turn.worker.holdings[turn]
            turn.worker.memories.append(turn.memory)

    def _take(self, turn):
        """Say whether the turn has jobs for another set."""
        if not turn.taker.held and self.time < turn.ends_at:
            steps = [
                SimpleNamespace(id=job.id, task=job.stream.task, envelope="", **job.lane._asdict())
                for job in turn.steps
            ]
            endings = [SimpleNamespace(follow_ups=SimpleNamespace(jobs=steps))]
            for job in self._jobs_of(turn.taker.take(math.inf, endings, turn.delivery.lane)):
                job.taken_at = self.time
        return bool(turn.taker.held)

    def _run_job(self, turn, job):
        self._note_released(job)
        # `on_start` sees the process as free, since it could have been running any other job.
        holding = turn.worker.holdings.pop(turn)
        self._begin(turn.worker, job)
        turn.worker.holdings[turn] = holding
        if job.seconds > CUT_SECONDS:
            self.after(CUT_SECONDS, self._cut, turn)
        self.after(job.seconds, self._finish, turn, job)

    def _finish(self, turn, job):
        turn.finished.append(job)
        if job.followers:
            turn.steps.append(self._new_job(job.stream, job.followers - 1))
        if turn.taker:
            turn.taker.timings.note(job.stream.task, job.seconds)
        self._go_on(turn)

    def _commit(self, turn):
        for step in turn.steps:
            self._add(step)
        for job in turn.finished:
            self._free_permits(job)
        turn.steps, turn.finished = [], []

    def _cut(self, turn):
        turn.is_cut = True
        self._release(turn)

    def _release(self, turn):
        """Commit the jobs that have ended, and give back those that have not begun."""
        self._commit(turn)
        if turn.taker and (held := turn.taker.held):
            self._give_back(held, self._jobs_of(held))
            turn.taker.held = None
        for job in turn.claimed:
            job.refused = False
            self._add(job)
            self._free_permits(job)
        self._give_back(turn.delivery, turn.claimed)
        turn.claimed.clear()
        self._have_polled()

    def _give_back(self, delivery, jobs):
        for job in jobs:
            job.queued_at = self.time
            self._note_released(job)
        if returned := delivery.only({job.id for job in jobs}):
            self.lists.push([Outgoing(ticket, delivery.lane, place=0) for ticket in returned])
            self.given_back += jobs

    def _note_released(self, job):
        self.longest_held = max(self.longest_held, self.time - (job.taken_at or self.time))
        job.taken_at = None
