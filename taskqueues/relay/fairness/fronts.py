"""What a relay knows of one lane's flows: the job at the front of each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from taskqueues.store.flow_control import flows
from taskqueues.store.flow_control.flows import Bucket, Head


@dataclass(eq=False, slots=True)
class Front:
    """A flow's first job, which is due. How many are behind it is not known."""

    head: Head
    share: str
    buckets: tuple[Bucket, ...]
    age: tuple[float, int]
    # A limit held it back while its lane took another job.
    was_passed: bool = False
    # Those of its buckets that have had room for it at some time.
    had_room: set[Bucket] = field(default_factory=set)
    # It could not be taken, being locked or in a back-off, and is left out until then.
    stuck_until: float = 0


class Fronts:
    def __init__(self) -> None:
        self.by_flow: dict[str, Front] = {}
        # Each share's fronts, oldest first.
        self.by_share: dict[str, list[Front]] = {}
        self.limited = 0

    def replace(self, stale: Iterable[str], heads: Iterable[Head]) -> None:
        """Take these heads in place of the fronts of the `stale` flows."""
        found = {head.flow: head for head in heads}
        for flow in list(stale):
            front, head = self.by_flow.get(flow), found.get(flow)
            if front and (head is None or head.generation != front.head.generation):
                self._remove(front)
        for flow, head in found.items():
            if flow not in self.by_flow:
                self._add(head)
            self.by_flow[flow].was_passed |= head.refused

    def _add(self, head: Head) -> None:
        flow = flows.read(head.flow)
        front = Front(head, flow.share, flow.buckets, (head.due_at, head.generation))
        self.by_flow[head.flow] = front
        line = self.by_share.setdefault(front.share, [])
        line.append(front)
        line.sort(key=lambda each: each.age)
        self.limited += bool(front.buckets)

    def _remove(self, front: Front) -> None:
        del self.by_flow[front.head.flow]
        self.by_share[front.share].remove(front)
        if not self.by_share[front.share]:
            del self.by_share[front.share]
        self.limited -= bool(front.buckets)
