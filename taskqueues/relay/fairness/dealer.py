"""Choosing which jobs go to Redis next, in lanes whose jobs have limits, fair shares or pauses.

Each share of a lane offers its oldest job that may start. `grants.py` shares the limits among those
offers, and `turns.py` then shares each lane's room among them. Other lanes pass straight through.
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

_MOST_REMEMBERED = 100_000
# Finding all of a lane's flows may take this part of the time. In between, they are remembered.
_SURVEY_PART = 0.1
_SKIP_SECONDS = 0.25
# A lane's turns are remembered for this long after its last pending job has gone.
_MEMORY_SECONDS = 60


class Dealer:
    def __init__(
        self,
        backlog: Backlog,
        look_again: Callable[[Iterable[str], float], None] = lambda *_: None,
        survey_part: float = _SURVEY_PART,
    ) -> None:
        self._backlog = backlog
        self._look_again = look_again
        self._survey_part = survey_part
        self._lanes: dict[Lane, RuledLane] = {}
        self._limit_sharing = LimitSharing()
        self._shared_lanes = SharedLaneCounter()

    def with_rivals(self, queues: Collection[str]) -> set[str]:
        """Add the queues that may want the same limits, which must be dealt together."""
        limited = {lane.queue for lane, ruled in self._lanes.items() if ruled.next_jobs.limited}
        is_ruled = any(lane.queue in queues for lane in self._lanes)
        together = set(queues) - {PERMIT_FREED}
        if PERMIT_FREED in queues or is_ruled:
            together |= limited
        return together

    def look(self, found: list[PendingLane], queues: Collection[str] | None) -> list[PendingLane]:
        """Given the pending lanes of these queues, or of all, return those that have a due job."""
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
                # Size the window from the flows' largest pack and smallest payload.
                batch_size = max(head.batch_size for head in heads)
                size, wait = min(head.bytes for head in heads), min(head.wait for head in heads)
                due.append(each._replace(wait=wait, first_batch_size=batch_size, first_bytes=size))
        return due

    def take(self, rooms: Sequence[Room]) -> tuple[list[Taken], bool]:
        """Return the jobs to publish, in order, and whether another try may find more at once."""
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
        now, pending = self._backlog.now(), {each.lane for each in found}
        for each in found:
            if each.first_flow != FREE:
                self._lanes.setdefault(each.lane, RuledLane())
            if ruled := self._lanes.get(each.lane):
                ruled.scheduler.sync_with_redis(each.jobs, each.messages)
                ruled.seen_at = now
                if each.first_flow == FREE and not ruled.scheduler.clock.is_ahead(but=("", None)):
                    del self._lanes[each.lane]
        for lane, ruled in list(self._lanes.items()):
            if lane not in pending and (queues is None or lane.queue in queues):
                ruled.next_jobs, ruled.next_scan = NextJobs(), 0
                if now - ruled.seen_at > _MEMORY_SECONDS:
                    del self._lanes[lane]

    def _scan_flows(self, lanes: Sequence[Lane]) -> None:
        began = self._backlog.now()
        stale = {lane for lane in lanes if self._lanes[lane].next_scan <= began}
        if stale:
            known = {lane: self._lanes[lane].next_jobs.by_flow for lane in stale}
            self._store_heads(known, self._backlog.all_heads(stale))
        for lane in stale:
            ruled = self._lanes[lane]
            ruled.scheduler.clock.forget_all_but(ruled.next_jobs.by_share)
            ruled.next_scan = began + (self._backlog.now() - began) / self._survey_part
        # However many flows there are, the jobs without rules are found at once.
        others = [lane for lane in lanes if lane not in stale]
        self._refresh([FlowIn(lane, FREE) for lane in others])
        for lane in others:
            self._look_again([lane.queue], self._lanes[lane].next_scan - began)

    def _refresh(self, wanted: Collection[FlowIn]) -> None:
        stale = defaultdict(list)
        for each in wanted:
            stale[each.lane].append(each.flow)
        if wanted:
            self._store_heads(stale, self._backlog.some_heads(wanted))

    def _store_heads(self, stale: Mapping[Lane, Iterable[str]], heads: Iterable[Head]) -> None:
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
        """Read the new fronts of the flows that were picked. Say whether room may be left over."""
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
        """Group the lanes that have one priority, and whose queues the same workers serve."""
        queues = {lane.queue for lane in self._lanes}
        crews = self._backlog.crews(queues) if len(queues) > 1 else {}
        groups = defaultdict(list)
        for lane in self._lanes:
            groups[crews.get(lane.queue, lane.queue), lane.priority].append(lane)
        return groups.values()


# MERGED: Counting the lanes of one crew in which a share's jobs take turns with other shares'.
#
# A worker that fetches from such a lane for one share's sake also gets the others' jobs. A share that
# is in several would get that many times its due, so it is given that much less weight in each.


@dataclass
class _ShareHistory:
    jobs: int = 0
    # For each lane, the value of `jobs` when it last took one.
    last: dict[Lane, int] = field(default_factory=dict)


class SharedLaneCounter:
    def __init__(self) -> None:
        self._histories: dict[Hashable, _ShareHistory] = {}

    def count(self, share: Hashable, taken: Mapping[Lane, int], in_redis: int) -> int:
        """Note the jobs that its lanes have just taken. The whole crew has `in_redis` waiting.

        A lane stops counting once the share's other lanes have been refilled a few times without
        it, as when its jobs fit on no worker for now.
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
