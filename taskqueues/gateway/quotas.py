"""The bounds on what a token can make grow in PostgreSQL. `docs/gateway.md` lists them."""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from taskqueues.db.engine import Database
from taskqueues.db.sql import Transaction
from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.model.grants import Grant
from taskqueues.model.saved import MOST_PARTS
from taskqueues.store import tokens
from taskqueues.store.lifecycle.transitions import WAITING
from taskqueues.store.queries import remote, search
from taskqueues.store.queries.search import Filter

MAX_SAVED_BYTES = 32 * 2**20
MAX_LOG_CHARACTERS = 25_000_000
MAX_ATTEMPTS = 5 * MOST_PARTS

# A count is used for this many times as long as it took, so counting takes a twentieth of the time.
_REST_FACTOR = 20
# A count that would lead to a refusal is made again sooner.
_REST_FACTOR_WHEN_FULL = 1
_QUEUE_CACHE_SECONDS = 3600


class OverQuota(TaskQueuesError):
    """The request may succeed later, once some of the token's jobs have started."""


@dataclass
class _Tally:
    """A count from PostgreSQL, plus what this gateway has added since."""

    value: int = 0
    counted_at: float = 0
    took: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, more: int, most: int, count: Callable[[], int]) -> bool:
        with self.lock:
            rest = _REST_FACTOR_WHEN_FULL if self.value + more > most else _REST_FACTOR
            if (began := time.monotonic()) >= self.counted_at + rest * self.took:
                self.value = count()
                self.counted_at = time.monotonic()
                self.took = self.counted_at - began
            if fits := self.value + more <= most:
                self.value += more
            return fits


class Quotas:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._tallies: dict[tuple[object, ...], _Tally] = {}
        # By token: when this was emptied, and the queues that have been recorded since.
        self._queues: dict[object, tuple[float, set[str]]] = {}

    def add_jobs(self, grant: Grant, tags: dict[str, str], jobs: int) -> None:
        """Count new jobs against the waiting ones that have the token's tasks, and these tags."""
        which = Filter(WAITING, tags=tags or None, task_patterns=grant.task_patterns)
        tally = self._tallies.setdefault((grant.sender, "jobs", bool(tags)), _Tally())
        if not tally.add(jobs, grant.max_waiting, lambda: search.count(self._db, which).total()):
            raise OverQuota(
                f"this token may have {grant.max_waiting:,} waiting jobs; "
                "wait for some to start, or raise its --max-waiting"
            )

    def add_event(self, grant: Grant, to: str | None) -> None:
        if to and remote.count_unread_events(self._db, to) >= MOST_PARTS:
            raise OverQuota(f"that job has {MOST_PARTS:,} events that it has not read")
        tally = self._tallies.setdefault((grant.sender, "events"), _Tally())
        if not (to or tally.add(1, grant.max_waiting, lambda: self._count_events(grant))):
            raise OverQuota(
                f"this token may have {grant.max_waiting:,} stored events; "
                "send them to one job, or raise its --max-waiting"
            )

    def use_queues(self, grant: Grant, names: Collection[str]) -> None:
        def record(transaction: Transaction) -> None:
            if tokens.note_queues(transaction, grant.name, new) > grant.max_queues:
                raise Forbidden(
                    f"this token may use {grant.max_queues:,} different sets of dimensions and "
                    "resources in a day; use fewer, or raise its --max-queues"
                )

        key, now = (grant.name, grant.created_at), time.monotonic()
        since, known = self._queues.setdefault(key, (now, set()))
        if now - since > _QUEUE_CACHE_SECONDS:
            since, known = self._queues[key] = now, set()
        if new := set(names) - known:
            self._db.transact(record)
            known |= new

    def add_bot(self, grant: Grant, bot_id: str) -> None:
        if remote.count_other_bots(self._db, grant.bot_id(""), bot_id) >= grant.max_bots:
            raise OverQuota(
                f"this token may have {grant.max_bots:,} bots; "
                "have one leave, or raise its --max-bots"
            )

    def check_saved(self, job_id: str, more_bytes: int = 0) -> None:
        rows, size = remote.saved_size(self._db, job_id)
        if rows > MOST_PARTS + 1:
            raise TaskQueuesError(f"a job may have {MOST_PARTS:,} parts")
        if size + more_bytes > MAX_SAVED_BYTES:
            raise TaskQueuesError(
                f"a remote job's saved values may take {MAX_SAVED_BYTES:,} bytes together; "
                "store the data elsewhere, and save its address"
            )

    def _count_events(self, grant: Grant) -> int:
        return remote.count_events(self._db, grant.sender)
