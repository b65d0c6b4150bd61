"""The producer. It writes what it expects into the ledger, in the transaction of the jobs."""

import random
import threading
import time
from itertools import count
from typing import Any

from celery import chain, chord, group
from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from bench.chaos import functions
from bench.chaos.functions import Timing
from bench.chaos.tasks import (
    TINY_TASKS,
    after_remote,
    app,
    async_work,
    batch_work,
    batched_work,
    checkpointed_work,
    function_work,
    limited_work,
    program_work,
    remote_work,
    work,
)
from taskqueues import Slice, TaskQueuesError, enqueue

PLAIN_WORKERS = ["plain1", "plain2", "plain3"]
BOTS = {
    "linux": ["os=Linux", "gpu=nvidia", "vram=80"],
    "mac": ["os=Mac", "gpu=apple", "vram=16"],
    "phone": ["os=Android"],
}
CARDS = {"linux": 2, "mac": 1, "phone": 0}
# It matches the phone's jobs. It is in no list below, since it must never finish one.
BROKEN_BOT = ["os=Android"]
# Each one's pools, and its flags. But for its pools, the first would match local bots' jobs.
REMOTE_BOTS = {
    "remote1": (["office"], ["--dimension=os=Linux", "--device=card=0", "--device=card=1"]),
    "remote2": (["office", "lab"], ["--dimension=os=Mac", "--pool=threads", "--concurrency=4"]),
}
# Where a job is sent, and the workers that may run it. Written out, not computed.
_PLACES: list[tuple[dict[str, Any], list[str]]] = [
    ({}, PLAIN_WORKERS),
    ({}, PLAIN_WORKERS),
    ({}, PLAIN_WORKERS),
    ({"dimensions": {"os": "Linux"}}, ["linux"]),
    ({"dimensions": {"os": "Android"}}, ["phone"]),
    ({"dimensions": {"gpu": "nvidia|apple"}}, ["linux", "mac"]),
    ({"dimensions": {"os": "Mac|Android"}}, ["mac", "phone"]),
    ({"resources": {"card": 1}}, ["linux", "mac"]),
    ({"dimensions": {"vram": {">=": 24}}, "resources": {"card": 2}}, ["linux"]),
    ({"slices": [Slice({"os": "BeOS"}, 1, True), Slice({"os": "Mac"}, 86_400, True)]}, ["mac"]),
]
_REMOTE_PLACES: list[tuple[dict[str, Any], list[str]]] = [
    # Jobs on cards are the fewest, or the two cards would set the pace of the whole run.
    *[({"dimensions": {"pool": "office"}}, ["remote1", "remote2"])] * 2,
    *[({"dimensions": {"pool": "lab"}}, ["remote2"])] * 5,
    *[({"dimensions": {"pool": "office", "os": "Mac"}}, ["remote2"])] * 5,
    ({"dimensions": {"pool": "office"}, "resources": {"card": 1}}, ["remote1"]),
    ({"dimensions": {"pool": "office"}, "resources": {"card": 2}}, ["remote1"]),
]
_ON_CARDS = [place for place in _PLACES if "resources" in place[0]]
# A function is given the signatures that it calls as JSON, which a Slice is not.
_UNSLICED = [place for place in _PLACES if "slices" not in place[0]]
# Each task's share of the jobs, in percent.
_SHARES: dict[Any, float] = {
    work: 29,
    async_work: 20,
    batched_work: 35,
    batch_work: 10,
    limited_work: 5,
    checkpointed_work: 0.5,
    program_work: 0.5,
}
# The share of the producer's calls that start a function, and each one's calls, sleeps and waits.
_FUNCTIONS, _PARTS = 0.04, 4
# The share of transactions that are a burst of tiny jobs.
_BURSTS = 0.15
_BACKLOG = 3000
_TRANSACTION = 25

_ORDER = text("""
    INSERT INTO chaos_orders VALUES (
        :label, :workers, now() + :delay * interval '1 second', :after, :line, :is_lone)
""")
_COUNTS = text("SELECT (SELECT count(*) FROM chaos_orders), (SELECT count(*) FROM chaos_effects)")


class Producer(threading.Thread):
    """Keeps a bounded backlog, so that the faults are spread over the whole run."""

    def __init__(self, jobs: int, seed: int) -> None:
        super().__init__(daemon=True)
        self._jobs = jobs
        self._random = random.Random(seed)
        self._labels = map(str, count())
        self.committed = self.effects = 0
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                functions.emit_owed(app)
                with app.engine.connect() as connection:
                    self.committed, self.effects = connection.execute(_COUNTS).one()._tuple()
                    room = min(self._jobs, self.effects + _BACKLOG) - self.committed
                    for _ in range(0, min(room, 400), _TRANSACTION):
                        self._transaction(connection)
            except (DBAPIError, TaskQueuesError):  # committed or not, the ledger agrees
                room = 0
            if room < 400:
                time.sleep(0.5)

    def _transaction(self, connection: Connection) -> None:
        orders: list[dict[str, Any]] = []
        for _ in range(_TRANSACTION if self._random.random() < _BURSTS else 0):
            seconds = 0.3 if self._random.random() < 0.01 else 0
            tiny = self._random.choice(TINY_TASKS).si(seconds).set(**_PLACES[0][0])
            enqueue(connection, tiny | self._step(orders, 0))
        while len(orders) < _TRANSACTION:
            delay = self._random.uniform(0, 5) if self._random.random() < 0.1 else 0
            if self._random.random() < _FUNCTIONS:
                sent = self._function(connection, orders, delay)
            else:
                sent = self._canvas(orders, delay)
            enqueue(connection, sent, countdown=delay)
        connection.execute(_ORDER, orders)
        if self._random.random() < 0.03:
            connection.rollback()
        else:
            connection.commit()

    def _function(self, connection: Connection, orders: list[dict[str, Any]], delay: float) -> Any:
        label, called = next(self._labels), list[dict[str, Any]]()
        plan = [self._part(connection, f"{label} {n}", called) for n in range(_PARTS)]
        rows = [part | {"label": label, "number": n} for n, part in enumerate(plan)]
        connection.execute(functions.PART, rows)
        options, workers = self._random.choice(_PLACES)
        after = [each["label"] for each in called]
        order = {"label": label, "workers": workers, "delay": delay, "after": after}
        deferred = self._step(called, 0, _UNSLICED)
        called[-1]["after"] = [label]
        orders += [*called, order | {"is_lone": False, "line": f"{options} False"}]
        return function_work.si(label, plan, deferred).set(**options)

    def _part(
        self, connection: Connection, event: str, orders: list[dict[str, Any]]
    ) -> dict[str, Any]:
        part = dict.fromkeys(("call", "event", "timing", "seconds"))
        kind, seconds = self._random.random(), self._random.uniform(0, 3)
        if kind < 0.3:
            return part | {"call": self._callee(orders), "is_race": kind < 0.15}
        if kind < 0.45:
            return part | {"seconds": seconds}
        [timing] = self._random.choices(list(Timing), [2, 2, 5, 1])
        if timing == Timing.NEVER or self._random.random() < 0.3:
            functions.emit_and_roll_back(app, event)
        if timing == Timing.BEFORE:
            functions.emit(app, connection, event)
        timeout = seconds if timing == Timing.NEVER else None
        return part | {"event": event, "timing": timing.value, "seconds": timeout}

    def _callee(self, orders: list[dict[str, Any]]) -> Any:
        if self._random.random() < 0.5:
            return self._step(orders, 0, _UNSLICED)
        first, second, third = (self._step(orders, 0, _UNSLICED) for _ in range(3))
        shape = self._random.choice([chain, group, chord])
        if shape is group:
            return group(first, second, third)
        orders[-1]["after"] = [first.args[0], second.args[0]]
        return chain(first, second, third) if shape is chain else chord([first, second], third)

    def _canvas(self, orders: list[dict[str, Any]], delay: float) -> Any:
        kind = self._random.random()
        if kind < 0.08:
            return chain(self._step(orders, delay) for _ in range(3))
        if kind < 0.11:
            members = [self._step(orders, 0) for _ in range(self._random.randint(2, 8))]
            body = self._step(orders, delay)
            orders[-1]["after"] = [member.args[0] for member in members]
            return chord(members, body)
        if kind < 0.21:
            return self._remote_canvas(orders, delay)
        job = self._step(orders, delay)
        orders[-1]["is_lone"] = True
        return job

    def _remote_canvas(self, orders: list[dict[str, Any]], delay: float) -> Any:
        """Return a chain or a chord of remote jobs, whose last step is local."""
        size = self._random.choice([1, 1, 2, 4])
        members = [self._remote_step(orders, delay if size == 1 else 0) for _ in range(size)]
        label, (options, workers) = next(self._labels), self._random.choice(_PLACES)
        after = [member.args[0] for member in members]
        order = {"label": label, "workers": workers, "delay": delay, "after": after}
        orders.append(order | {"is_lone": False, "line": f"{options} False"})
        last = after_remote.s(label).set(**options)
        return chain(*members, last) if size == 1 else chord(members, last)

    def _remote_step(self, orders: list[dict[str, Any]], delay: float) -> Any:
        label, (options, workers) = next(self._labels), self._random.choice(_REMOTE_PLACES)
        order = {"label": label, "workers": workers, "delay": delay, "after": []}
        orders.append(order | {"is_lone": False, "line": f"{options} False"})
        # They take a while, so that a fault finds some running, and a few outlast a lease.
        seconds = self._random.uniform(0, 4 if self._random.random() < 0.03 else 0.5)
        return remote_work.si(label, seconds, self._random.random() < 0.03).set(**options)

    def _step(self, orders: list[dict[str, Any]], delay: float, places: list[Any] = _PLACES) -> Any:
        label = next(self._labels)
        [task] = self._random.choices(list(_SHARES), list(_SHARES.values()))
        options, workers = self._random.choice(_ON_CARDS if task is program_work else places)
        seconds = self._random.uniform(0, 4) if self._random.random() < 0.002 else 0
        order = {"label": label, "workers": workers, "delay": delay, "after": [], "is_lone": False}
        orders.append(order | {"line": f"{options} {task is limited_work}"})
        if task in (checkpointed_work, program_work):  # some cut their own first attempt short
            return task.si(label, self._random.random() < 0.3).set(**options)
        if task is batch_work:
            return task.si(label).set(**options)
        if task is limited_work:
            options, seconds = options | {"tags": {"tenant": self._random.choice("aab")}}, 0.05
        return task.si(label, seconds, retry=self._random.random() < 0.01).set(**options)
