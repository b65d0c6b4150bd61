"""The page that shows the totals for the whole system, and lists the queues."""

from collections.abc import Iterator

from taskqueues.dashboard.bot_pages import out_of_service_table
from taskqueues.dashboard.cells import (
    Badge,
    Code,
    Field,
    FilterForm,
    Link,
    Notice,
    Pairs,
    Section,
    Table,
    Totals,
)
from taskqueues.dashboard.history_page import worst_of
from taskqueues.dashboard.job_filters import NO_QUEUE
from taskqueues.dashboard.page import Page, matching, no_match, paged
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import DatabaseUnavailable
from taskqueues.matching.report import BOT_COUNT_LIMIT
from taskqueues.model.display import counted, duration, pairs_of
from taskqueues.model.parsing.durations import DAY
from taskqueues.ops.overdue import LongRuns, LongWaits
from taskqueues.ops.snapshot import Queue, ServedQueue, Snapshot, with_workers
from taskqueues.ops.trends import trends
from taskqueues.store.stats.tables import HOUR
from taskqueues.store.system import SYSTEM_QUEUES

# Queues are sorted by state in this order, and then by name. Sorted by backlog, the rows would jump
# around on each refresh.
_STATES = ("unserved", "held", "busy", "idle")
_COLUMNS = (
    *("Needs", "State", "Served by", "Waiting", "Running", "Delayed", "Oldest"),
    *("Busy", "Clears in", "Workers needed", ""),
)
_MOST_OVERDUE = 5
_BEHIND_SECONDS = 900
_NEEDED = "Workers needed is how many in all would start the due jobs within five minutes."


class QueuesPage(Page):
    tab = "queues"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        snapshot = dashboard.sampler.latest()
        if snapshot is None:
            raise DatabaseUnavailable(dashboard.sampler.trouble or "The queues are being counted.")
        self.as_of = snapshot.taken_at
        for role in snapshot.roles.needed(dashboard.commands):
            if not role.alive:
                yield Notice(
                    "danger", [(f"No {role.name} is running. Start one:", Code(role.remedy))]
                )
        for relay in snapshot.roles.failing_relays():
            yield Notice("danger", [f"A relay is failing {relay}"])
        for stuck in sorted(snapshot.roles.stuck_workers().values()):
            yield Notice("danger", [stuck])
        yield from self._overdue(snapshot)
        yield from self._behind(snapshot)
        changes = trends(dashboard.db, "task", snapshot.taken_at, HOUR, DAY)
        if worse := list(worst_of(self, "task", changes)):
            yield Notice("warning", ["In the last hour, against the day before:", *worse])
        yield self._totals(snapshot)
        yield from out_of_service_table(self, snapshot.out_of_service)

        typed = self.text("q")
        names = sorted({word for queue in snapshot.queues for word in _words(queue)})
        yield FilterForm([Field("q", "Find a queue", "os=Mac, or held", [*_STATES, *names])])
        found = matching(
            typed, snapshot.queues, lambda x: [_state(x), x.held and "held", *_words(x)]
        )
        found.sort(key=lambda queue: (_STATES.index(_state(queue)), _words(queue)))
        shown, pager = paged(self, found)
        rows = [
            self._row(each)
            for each in with_workers(dashboard.db, dashboard.settings, snapshot.roles, shown)
        ]
        none = no_match("queue", typed, names) if typed else "No queue has arisen yet."
        yield Table("Queues", _COLUMNS, rows, none, pager)
        if any(each.waiting for each in shown):
            yield Notice("secondary", [_NEEDED])

    def _overdue(self, snapshot: Snapshot) -> Iterator[Notice]:
        for runs in snapshot.long_runs[:_MOST_OVERDUE]:
            over = f"{runs.over_seconds:.0f}s"
            everyone = self.url("jobs", task=runs.task, running_over=over)
            yield self._notice(runs, everyone)
        for waits in snapshot.long_waits[:_MOST_OVERDUE]:
            yield self._notice(waits, self.url("jobs", waiting_for=waits.event))

    def _behind(self, snapshot: Snapshot) -> Iterator[Notice]:
        slow = [each for each in snapshot.queues if (each.backlog_seconds or 0) > _BEHIND_SECONDS]
        lines = [
            f"The queue {' '.join(_words(each))} is behind: at its present rate, its "
            f"{counted(each.waiting, 'job')} will take {duration(each.backlog_seconds or 0)}."
            for each in slow[:_MOST_OVERDUE]
        ]
        if lines:
            yield Notice("warning", lines)

    def _notice(self, overdue: LongRuns | LongWaits, everyone: str) -> Notice:
        links = [Link("Open it", self.url("job", overdue.id))]
        if overdue.jobs > 1:
            links.append(Link("List them", everyone))
        return Notice("warning", [(str(overdue), *links)])

    def _totals(self, snapshot: Snapshot) -> Totals:
        totals = snapshot.totals()
        return Totals(
            {
                "Waiting": totals["waiting"],
                **{
                    name.title(): totals[name] and Link(totals[name], self.url("queues", q=name))
                    for name in ("unserved", "held")
                },
                "Running": totals["running"],
                **({"Stopping": totals["stopping"]} if totals["stopping"] else {}),
                "Oldest wait": duration(totals["oldest_wait_seconds"]),
                "Live bots": totals["live_bots"],
                **{
                    f"{state.title()} bots": Link(count, self.url("bots", state=state))
                    for state, count in snapshot.troubled_bots.items()
                    if count
                },
            }
        )

    def _row(self, queue: ServedQueue) -> list[object]:
        jobs = self.url("jobs", queue=queue.name or NO_QUEUE)
        plain = Link(f"queue {queue.name}" if queue.name else "a slice, once due", jobs)
        held = [Badge(f"held: {queue.held:,}", self.url("limits"))] if queue.held else []
        states = held if _state(queue) == "held" else [Badge(_state(queue)), *held]
        or_more = "+" if queue.workers == BOT_COUNT_LIMIT else ""
        workers: list[object] = [f"{queue.workers}{or_more}"]
        if queue.silent:
            workers.append(Badge(f"silent: {queue.silent}", self.url("bots", state="silent")))
        workers += [Link(bot_id, self.url("bot", bot_id)) for bot_id in queue.some_bots]
        needed: object = queue.workers_needed
        if needed is None and queue.places_needed:
            needed = f"room for {counted(queue.places_needed, 'job')}"
        elif (queue.workers_needed or 0) > queue.workers and not or_more:
            needed = Badge(f"behind: needs {queue.workers_needed:,}")
        history = self.url("history", by="queue", name=queue.name)
        return [
            Pairs(pairs_of(queue.dimensions), jobs) if queue.dimensions else plain,
            tuple(states),
            tuple(workers) if queue.served else "nobody",
            Link(queue.waiting, f"{jobs}&state=pending,queued"),
            queue.running,
            queue.delayed,
            queue.oldest_wait_seconds and duration(queue.oldest_wait_seconds),
            None if queue.busy is None else f"{queue.busy:.0%}",
            queue.backlog_seconds and duration(queue.backlog_seconds),
            needed,
            Link("History", history) if queue.name and queue.name not in SYSTEM_QUEUES else None,
        ]


def _state(queue: Queue) -> str:
    if queue.stuck:
        return "unserved"
    if queue.held:
        return "held"
    return "busy" if queue.waiting or queue.running or queue.delayed else "idle"


def _words(queue: Queue) -> list[str]:
    return pairs_of(queue.dimensions) if queue.dimensions else [queue.name]
