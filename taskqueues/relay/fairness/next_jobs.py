"""What a relay knows of one lane's flows: the job at the front of each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, Head


@dataclass(eq=False, slots=True)
class NextJob:
    """A flow's first job, which is due. How many are behind it is not known."""

    head: Head
    share: str
    buckets: tuple[Bucket, ...]
    age: tuple[float, int]
    # A limit held it back while its lane took another job.
    was_overtaken: bool = False
    # Those of its buckets that have had room for it at some time.
    had_room: set[Bucket] = field(default_factory=set)
    # It could not be taken, being locked or in a back-off, and is left out until then.
    skip_until: float = 0


class NextJobs:
    def __init__(self) -> None:
        self.by_flow: dict[str, NextJob] = {}
        # Each share's fronts, oldest first.
        self.by_share: dict[str, list[NextJob]] = {}
        self.limited = 0

    def replace(self, stale: Iterable[str], heads: Iterable[Head]) -> None:
        """Take these heads in place of the fronts of the `stale` flows."""
        found = {head.flow: head for head in heads}
        for flow in list(stale):
            next_job, head = self.by_flow.get(flow), found.get(flow)
            if next_job and (head is None or head.generation != next_job.head.generation):
                self._remove(next_job)
        for flow, head in found.items():
            if flow not in self.by_flow:
                self._add(head)
            self.by_flow[flow].was_overtaken |= head.refused

    def _add(self, head: Head) -> None:
        flow = flows.read(head.flow)
        next_job = NextJob(head, flow.share, flow.buckets, (head.due_at, head.generation))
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
