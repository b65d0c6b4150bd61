"""The relay's cache of the first job of each flow in one lane.

The package's docstring defines flows, shares and buckets.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, Head


@dataclass(eq=False, slots=True)
class NextJob:
    """The first job of a flow, if that job is due. The flow's length is not known."""

    head: Head
    share: str
    buckets: tuple[Bucket, ...]
    # Its due time and generation. The smallest is the oldest job.
    age: tuple[float, int]
    is_waking: bool
    # A limit held this job back while its lane published another.
    was_overtaken: bool = False
    # The buckets that have had room for this job at some time. See `_reserve_room` in `limits.py`.
    had_room: set[Bucket] = field(default_factory=set)
    # The flow is skipped until this time, since the job was chosen but could not be taken. Its row
    # was locked, or it is backing off.
    skip_until: float = 0


class NextJobs:
    def __init__(self) -> None:
        self.by_flow: dict[str, NextJob] = {}
        # For each share, the first jobs of its flows, oldest first.
        self.by_share: dict[str, list[NextJob]] = {}
        # How many of the flows have a limit.
        self.limited = 0

    def replace(self, stale: Iterable[str], heads: Iterable[Head]) -> None:
        """Update the `stale` flows from `heads`, and drop those that have no head any more.

        If a flow's first job is still the same, its entry and its flags are kept.
        """
        found = {head.flow: head for head in heads}
        for flow in list(stale):
            next_job, head = self.by_flow.get(flow), found.get(flow)
            if next_job and (head is None or head.generation != next_job.head.generation):
                self._remove(next_job)
        for flow, head in found.items():
            if flow not in self.by_flow:
                self._add(head)
            # `refused` means that the job reached a worker, but its limits had filled up by then.
            self.by_flow[flow].was_overtaken |= head.refused

    def _add(self, head: Head) -> None:
        flow = flows.read(head.flow)
        age = head.due_at, head.generation
        next_job = NextJob(head, flow.share, flow.buckets, age, flow.is_waking)
        self.by_flow[head.flow] = next_job
        line = self.by_share.setdefault(next_job.share, [])
        line.append(next_job)
        line.sort(key=lambda each: each.age)
        if next_job.buckets:
            self.limited += 1

    def _remove(self, next_job: NextJob) -> None:
        del self.by_flow[next_job.head.flow]
        self.by_share[next_job.share].remove(next_job)
        if not self.by_share[next_job.share]:
            del self.by_share[next_job.share]
        if next_job.buckets:
            self.limited -= 1
