"""Taking the jobs to publish, and keeping the state that fair scheduling needs between passes.

The jobs of a lane without rules are simply taken in due order. For the lanes with rules, a pass has
four steps:

1. Read the first job of each flow (`next_jobs.py`).
2. Each share offers its oldest such job, and the limits allow some of those (`limits.py`).
3. Each lane's room in Redis is divided among the allowed offers (`lane_scheduler.py`).
4. Mark the chosen jobs as queued, and charge their shares for those that were really taken.

`selection.py` does steps 2 and 3. The package's docstring defines the terms.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from taskqueues.model.records import Lane, Taken
from taskqueues.relay.fairness.limits import LimitSharing
from taskqueues.relay.fairness.next_jobs import NextJobs
from taskqueues.relay.fairness.selection import RuledLane, Selection
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.store.dispatch.lanes import PendingLane, Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import FREE, PERMIT_FREED, FlowIn, Head

# The most shares whose history `SharedLaneCounter` keeps.
_MOST_REMEMBERED = 100_000
# Scanning a lane for all of its flows may take this fraction of the relay's time. Between two
# scans, the relay works with the flows that it knows.
_SURVEY_PART = 0.1
# How long a flow is skipped after its first job was chosen but could not be taken.
_SKIP_SECONDS = 0.25
# A lane's state is kept for this long after its last pending job has gone, so that a short gap does
# not reset its shares' turns.
_MEMORY_SECONDS = 60


class JobPicker:
    """Takes jobs to publish. In each pass, call `look` and then `take`."""

    def __init__(
        self,
        backlog: Backlog,
        look_again: Callable[[Iterable[str], float], None] = lambda *_: None,
        scan_fraction: float = _SURVEY_PART,
    ) -> None:
        """`look_again(queues, seconds)` asks for another pass over those queues after that time.

        `scan_fraction` is the fraction of the time that may go to scanning for flows. With
        infinity, every `look` scans.
        """
        self._backlog = backlog
        self._look_again = look_again
        self._survey_part = scan_fraction
        self._lanes: dict[Lane, RuledLane] = {}
        self._limit_sharing = LimitSharing()
        self._shared_lanes = SharedLaneCounter()

    def with_rivals(self, queues: Collection[str]) -> set[str]:
        """Return `queues`, plus the queues that may compete with them for a limit.

        Those must be in the same pass, or the queue that happened to be woken would get all of the
        limit's room. `queues` may hold the marker `PERMIT_FREED`, which means that a job with a
        limit has ended.
        """
        limited = {lane.queue for lane, ruled in self._lanes.items() if ruled.next_jobs.limited}
        is_ruled = any(lane.queue in queues for lane in self._lanes)
        together = set(queues) - {PERMIT_FREED}
        if PERMIT_FREED in queues or is_ruled:
            together |= limited
        return together

    def look(self, found: list[PendingLane], queues: Collection[str] | None) -> list[PendingLane]:
        """Update the lanes' state from `found`, and return the lanes that have a due job.

        `found` has the lanes with pending jobs in `queues`, or in all queues if that is None.
        """
        self._track_lanes(found, queues)
        self._scan_flows([each.lane for each in found if each.lane in self._lanes])
        due = []
        for each in found:
            if (ruled := self._lanes.get(each.lane)) is None:
                if each.wait > 0:
                    self._look_again([each.queue], each.wait)
                else:
                    due.append(each)
            elif heads := [next_job.head for next_job in ruled.next_jobs.by_flow.values()]:
                # Leave room for a whole batch, whichever flow goes next.
                batch_size = max(head.batch_size for head in heads)
                wait = min(head.wait for head in heads)
                due.append(each._replace(wait=wait, first_batch_size=batch_size))
        return due

    def take(self, rooms: Sequence[Room]) -> tuple[list[Taken], bool]:
        """Mark as queued the jobs that fit into `rooms`.

        Return them in the order in which to publish them, and whether an immediate second call may
        find more.
        """
        plain = [room for room in rooms if room.jobs > 0 and room.lane not in self._lanes]
        ruled = {room.lane: room for room in rooms if room.lane in self._lanes}
        if not ruled:
            return (self._backlog.take(plain) if plain else []), False
        selection = Selection(
            self._backlog, {lane: self._lanes[lane] for lane in ruled}, ruled, self._limit_sharing
        )
        if selection.wait < math.inf:
            self._look_again({lane.queue for lane in ruled}, selection.wait)
        wanted = [*plain, *selection.rooms()]
        jobs = self._backlog.take(wanted) if wanted else []
        selected = selection.marked([job for job in jobs if job.lane in ruled])
        self._limit_sharing.charge(selected)
        more = self._advance_flows(selection, selected)
        return [*(job for job in jobs if job.lane not in ruled), *self._charge(selected)], more

    def _track_lanes(self, found: list[PendingLane], queues: Collection[str] | None) -> None:
        """Start tracking the lanes that have rules, and stop tracking those that no longer do."""
        now, pending = self._backlog.now(), {each.lane for each in found}
        for each in found:
            if each.first_flow != FREE:
                self._lanes.setdefault(each.lane, RuledLane())
            if ruled := self._lanes.get(each.lane):
                ruled.scheduler.sync_with_redis(each.jobs)
                ruled.seen_at = now
                # Only jobs without rules are left. Keep the lane's state while some share is still
                # ahead of the clock, or that share would escape paying for its last jobs.
                if each.first_flow == FREE and not ruled.scheduler.clock.is_ahead(but=("", None)):
                    del self._lanes[each.lane]
        for lane, ruled in list(self._lanes.items()):
            if lane not in pending and (queues is None or lane.queue in queues):
                ruled.next_jobs, ruled.next_scan = NextJobs(), 0
                if now - ruled.seen_at > _MEMORY_SECONDS:
                    del self._lanes[lane]

    def _scan_flows(self, lanes: Sequence[Lane]) -> None:
        """Read the first job of every flow, in those of the lanes whose next scan is due."""
        began = self._backlog.now()
        stale = {lane for lane in lanes if self._lanes[lane].next_scan <= began}
        if stale:
            known = {lane: self._lanes[lane].next_jobs.by_flow for lane in stale}
            self._store_heads(known, self._backlog.all_heads(stale))
        for lane in stale:
            ruled = self._lanes[lane]
            ruled.scheduler.clock.forget_all_but(ruled.next_jobs.by_share)
            ruled.next_scan = began + (self._backlog.now() - began) / self._survey_part
        # In the other lanes, read only the flow of the jobs without rules. That is one index probe,
        # so these jobs never wait for a scan.
        others = [lane for lane in lanes if lane not in stale]
        self._refresh([FlowIn(lane, FREE) for lane in others])
        for lane in others:
            self._look_again([lane.queue], self._lanes[lane].next_scan - began)

    def _refresh(self, wanted: Collection[FlowIn]) -> None:
        """Read the first job of each of these flows again."""
        stale = defaultdict(list)
        for each in wanted:
            stale[each.lane].append(each.flow)
        if wanted:
            self._store_heads(stale, self._backlog.some_heads(wanted))

    def _store_heads(self, stale: Mapping[Lane, Iterable[str]], heads: Iterable[Head]) -> None:
        """Replace what is known of the `stale` flows with `heads`, which have just been read.

        If a flow's first job is not due yet, the flow is left out, and a pass is requested for when
        it is.
        """
        due: dict[Lane, list[Head]] = defaultdict(list)
        soonest: dict[str, float] = {}
        for head in heads:
            if head.wait > 0:
                soonest[head.queue] = min(head.wait, soonest.get(head.queue, math.inf))
            else:
                due[head.lane].append(head)
        for lane, names in stale.items():
            self._lanes[lane].next_jobs.replace(names, due[lane])
        for queue, wait in soonest.items():
            self._look_again([queue], wait)

    def _advance_flows(self, selection: Selection, jobs: Sequence[Taken]) -> bool:
        """Read the new first job of each flow that was picked from.

        Return whether a lane may still have both room and jobs: either a flow gave fewer jobs than
        were picked, or its share has another flow that could use the remaining room.
        """
        taken = Counter(FlowIn(job.lane, job.flow) for job in jobs)
        picked = {
            FlowIn(next_job.head.lane, next_job.head.flow): next_job for next_job in selection.picks
        }
        self._refresh(picked)
        more = False
        for flow, next_job in picked.items():
            if not taken[flow]:
                next_job.skip_until = self._backlog.now() + _SKIP_SECONDS
            has_another = len(self._lanes[flow.lane].next_jobs.by_share.get(next_job.share, ())) > 1
            more |= taken[flow] < selection.picks[next_job] or (
                has_another and selection.leaves_room(flow.lane)
            )
        return more

    def _charge(self, jobs: Sequence[Taken]) -> list[Taken]:
        """Charge each job to its share, and return each lane's jobs in the order of their turns."""
        if not jobs:
            return []
        by_lane: dict[Lane, list[Taken]] = defaultdict(list)
        for job in jobs:
            by_lane[job.lane].append(job._replace(share=flows.read(job.flow).share))
        charged = []
        for group in self._competing_lanes():
            here = {lane: by_lane[lane] for lane in group if lane in by_lane}
            lane_counts = self._count_shared_lanes(group, here) if len(group) > 1 else {}
            for lane, lane_jobs in here.items():
                charged += self._lanes[lane].scheduler.charge(lane_jobs, lane_counts)
        return charged

    def _count_shared_lanes(
        self, group: list[Lane], jobs: Mapping[Lane, list[Taken]]
    ) -> dict[str, int]:
        """Return, for each share, in how many lanes of `group` it competes with other shares."""
        taken: dict[str, Counter[Lane]] = defaultdict(Counter)
        for lane, lane_jobs in jobs.items():
            ruled = self._lanes[lane]
            shares = {job.share for job in lane_jobs}.union(islice(ruled.next_jobs.by_share, 2))
            if len(shares) > 1 or ruled.scheduler.clock.is_ahead(but=(*shares, None)):
                for job in lane_jobs:
                    taken[job.share][lane] += 1
        first, in_redis = min(group), sum(len(self._lanes[lane].scheduler) for lane in group)
        return {
            share: self._shared_lanes.count((first, share), by_lane, in_redis)
            for share, by_lane in taken.items()
        }

    def _competing_lanes(self) -> Collection[list[Lane]]:
        """Group the lanes that have the same priority and are served by the same workers."""
        queues = {lane.queue for lane in self._lanes}
        crews = self._backlog.crews(queues) if len(queues) > 1 else {}
        groups = defaultdict(list)
        for lane in self._lanes:
            groups[crews.get(lane.queue, lane.queue), lane.priority].append(lane)
        return groups.values()


@dataclass
class _ShareHistory:
    # How many of the share's jobs have been published, in all of the lanes together.
    jobs: int = 0
    # For each lane, the value of `jobs` when the share last published a job there.
    last: dict[Lane, int] = field(default_factory=dict)


class SharedLaneCounter:
    """Counts the lanes in which a share competes with other shares for the same workers.

    Each lane is scheduled separately, and a worker that fetches from a lane gets whichever share's
    job is first there. So a tenant with jobs in three such lanes would get three times its fair
    share. To prevent that, its weight in each lane is divided by this count.
    """

    def __init__(self) -> None:
        self._histories: dict[Hashable, _ShareHistory] = {}

    def count(self, share: Hashable, taken: Mapping[Lane, int], in_redis: int) -> int:
        """Record how many jobs the share has just published in each lane, and return its count.

        `in_redis` is the number of jobs that all the competing lanes have in Redis. A lane stops
        counting once the share's other lanes have been refilled a few times without it. That
        happens, for example, while the lane's jobs fit on no worker.
        """
        history = self._histories.pop(share, None) or _ShareHistory()
        self._histories[share] = history
        if len(self._histories) > _MOST_REMEMBERED:
            del self._histories[next(iter(self._histories))]
        history.jobs += sum(taken.values())
        history.last.update(dict.fromkeys(taken, history.jobs))
        since = history.jobs - 2 * len(history.last) - in_redis / 4
        history.last = {lane: at for lane, at in history.last.items() if at >= since}
        return len(history.last)
