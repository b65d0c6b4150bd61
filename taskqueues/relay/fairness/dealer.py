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
from taskqueues.relay.fairness.deal import Deal, RuledLane
from taskqueues.relay.fairness.fronts import Fronts
from taskqueues.relay.fairness.limits import LimitSharing
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.store.dispatch.lanes import PendingLane, Room
from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import FREE, PERMIT_FREED, FlowIn, Head

_MOST_REMEMBERED = 100_000


# Finding all of a lane's flows may take this part of the time. In between, they are remembered.
_SURVEY_PART = 0.1
_STUCK_SECONDS = 0.25
# A lane's turns are remembered for this long after its last pending job has gone.
_MEMORY_SECONDS = 60


# MERGED: Counting the lanes of one crew in which a share's jobs take turns with other shares'.
#
# A worker that fetches from such a lane for one share's sake also gets the others' jobs. A share that
# is in several would get that many times its due, so it is given that much less weight in each.


@dataclass
class _Trail:
    jobs: int = 0
    # For each lane, the value of `jobs` when it last took one.
    last: dict[Lane, int] = field(default_factory=dict)


class Spreads:
    def __init__(self) -> None:
        self._trails: dict[Hashable, _Trail] = {}

    def count(self, share: Hashable, taken: Mapping[Lane, int], in_redis: int) -> int:
        """Note the jobs that its lanes have just taken. The whole crew has `in_redis` waiting.

        A lane stops counting once the share's other lanes have been refilled a few times without
        it, as when its jobs fit on no worker for now.
        """
        trail = self._trails.pop(share, None) or _Trail()
        self._trails[share] = trail
        if len(self._trails) > _MOST_REMEMBERED:
            del self._trails[next(iter(self._trails))]
        trail.jobs += sum(taken.values())
        trail.last.update(dict.fromkeys(taken, trail.jobs))
        since = trail.jobs - 2 * len(trail.last) - in_redis / 4
        trail.last = {lane: at for lane, at in trail.last.items() if at >= since}
        return len(trail.last)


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
        self._grants = LimitSharing()
        self._spreads = Spreads()

    def with_rivals(self, queues: Collection[str]) -> set[str]:
        """Add the queues that may want the same limits, which must be dealt together."""
        limited = {lane.queue for lane, ruled in self._lanes.items() if ruled.fronts.limited}
        is_ruled = any(lane.queue in queues for lane in self._lanes)
        return (limited if PERMIT_FREED in queues or is_ruled else set()).union(queues) - {
            PERMIT_FREED
        }

    def look(self, found: list[PendingLane], queues: Collection[str] | None) -> list[PendingLane]:
        """Given the pending lanes of these queues, or of all, return those that have a due job."""
        self._follow(found, queues)
        self._survey([each.lane for each in found if each.lane in self._lanes])
        due = []
        for each in found:
            if (ruled := self._lanes.get(each.lane)) is None:
                if each.wait > 0:
                    self._look_again([each.queue], each.wait)
                else:
                    due.append(each)
            elif heads := [front.head for front in ruled.fronts.by_flow.values()]:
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
            return self._backlog.take(plain) if plain else [], False
        deal = Deal(self._backlog, {lane: self._lanes[lane] for lane in ruled}, ruled, self._grants)
        if deal.wait < math.inf:
            self._look_again({lane.queue for lane in ruled}, deal.wait)
        wanted = [*plain, *deal.rooms()]
        jobs = self._backlog.take(wanted) if wanted else []
        dealt = deal.marked([job for job in jobs if job.lane in ruled])
        self._grants.charge(dealt)
        more = self._move_on(deal, dealt)
        return [*(job for job in jobs if job.lane not in ruled), *self._charge(dealt)], more

    def _follow(self, found: list[PendingLane], queues: Collection[str] | None) -> None:
        now, pending = self._backlog.now(), {each.lane for each in found}
        for each in found:
            if each.first_flow != FREE:
                self._lanes.setdefault(each.lane, RuledLane())
            if ruled := self._lanes.get(each.lane):
                ruled.turns.follow(each.jobs, each.messages)
                ruled.seen_at = now
                if each.first_flow == FREE and not ruled.turns.clock.is_ahead(but=("", None)):
                    del self._lanes[each.lane]
        for lane, ruled in list(self._lanes.items()):
            if lane not in pending and (queues is None or lane.queue in queues):
                ruled.fronts, ruled.next_survey = Fronts(), 0
                if now - ruled.seen_at > _MEMORY_SECONDS:
                    del self._lanes[lane]

    def _survey(self, lanes: Sequence[Lane]) -> None:
        began = self._backlog.now()
        stale = {lane for lane in lanes if self._lanes[lane].next_survey <= began}
        if stale:
            known = {lane: self._lanes[lane].fronts.by_flow for lane in stale}
            self._replace(known, self._backlog.all_heads(stale))
        for lane in stale:
            ruled = self._lanes[lane]
            ruled.turns.clock.forget_all_but(ruled.fronts.by_share)
            ruled.next_survey = began + (self._backlog.now() - began) / self._survey_part
        # However many flows there are, the jobs without rules are found at once.
        others = [lane for lane in lanes if lane not in stale]
        self._refresh([FlowIn(lane, FREE) for lane in others])
        for lane in others:
            self._look_again([lane.queue], self._lanes[lane].next_survey - began)

    def _refresh(self, wanted: Collection[FlowIn]) -> None:
        stale = defaultdict(list)
        for each in wanted:
            stale[each.lane].append(each.flow)
        if wanted:
            self._replace(stale, self._backlog.some_heads(wanted))

    def _replace(self, stale: Mapping[Lane, Iterable[str]], heads: Iterable[Head]) -> None:
        due: dict[Lane, list[Head]] = defaultdict(list)
        soonest: dict[str, float] = {}
        for head in heads:
            if head.wait > 0:
                soonest[head.queue] = min(head.wait, soonest.get(head.queue, math.inf))
            else:
                due[head.lane].append(head)
        for lane, names in stale.items():
            self._lanes[lane].fronts.replace(names, due[lane])
        for queue, wait in soonest.items():
            self._look_again([queue], wait)

    def _move_on(self, deal: Deal, jobs: Sequence[Taken]) -> bool:
        """Read the new fronts of the flows that were picked. Say whether room may be left over."""
        taken = Counter(FlowIn(job.lane, job.flow) for job in jobs)
        picked = {FlowIn(front.head.lane, front.head.flow): front for front in deal.picks}
        self._refresh(picked)
        more = False
        for flow, front in picked.items():
            if not taken[flow]:
                front.stuck_until = self._backlog.now() + _STUCK_SECONDS
            has_another = len(self._lanes[flow.lane].fronts.by_share.get(front.share, ())) > 1
            more |= taken[flow] < deal.picks[front] or (has_another and deal.leaves_room(flow.lane))
        return more

    def _charge(self, jobs: Sequence[Taken]) -> list[Taken]:
        by_lane: dict[Lane, list[Taken]] = defaultdict(list)
        for job in jobs:
            by_lane[job.lane].append(job._replace(share=flows.read(job.flow).share))
        charged = []
        for crew in self._by_crew() if jobs else ():
            here = {lane: by_lane[lane] for lane in crew if lane in by_lane}
            spreads = self._spreads_in(crew, here) if len(crew) > 1 else {}
            for lane, its in here.items():
                charged += self._lanes[lane].turns.charge(its, spreads)
        return charged

    def _spreads_in(self, crew: list[Lane], jobs: Mapping[Lane, list[Taken]]) -> dict[str, int]:
        taken: dict[str, Counter[Lane]] = defaultdict(Counter)
        for lane, its in jobs.items():
            ruled = self._lanes[lane]
            shares = {job.share for job in its}.union(islice(ruled.fronts.by_share, 2))
            if len(shares) > 1 or ruled.turns.clock.is_ahead(but=(*shares, None)):
                for job in its:
                    taken[job.share][lane] += 1
        first, in_redis = min(crew), sum(len(self._lanes[lane].turns) for lane in crew)
        return {k: self._spreads.count((first, k), v, in_redis) for k, v in taken.items()}

    def _by_crew(self) -> Collection[list[Lane]]:
        """Group the lanes that have one priority, and whose queues the same workers serve."""
        queues = {lane.queue for lane in self._lanes}
        crews = self._backlog.crews(queues) if len(queues) > 1 else {}
        groups = defaultdict(list)
        for lane in self._lanes:
            groups[crews.get(lane.queue, lane.queue), lane.priority].append(lane)
        return groups.values()
