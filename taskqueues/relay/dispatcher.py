"""One pass over lanes with due jobs: fill the room each has in Redis, and plan the next."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from taskqueues.model.records import NO_QUEUE_YET
from taskqueues.relay.backlog import Backlog
from taskqueues.relay.dealer import Dealer
from taskqueues.relay.windows import Windows
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import TAKE_BYTES, TAKE_ROWS, PendingLane, Room

_LEAST_PORTION = 10


class Dispatcher:
    def __init__(
        self,
        backlog: Backlog,
        settings: Settings,
        look_again: Callable[[Iterable[str], float], None],
        on_slices_due: Callable[[], None],
    ) -> None:
        """`look_again` asks for a pass over some queues in so many seconds."""
        self._backlog = backlog
        self._look_again = look_again
        self._on_slices_due = on_slices_due
        self._windows = Windows(settings, backlog.now)
        self._dealer = Dealer(backlog, look_again)

    def dispatch(self, queues: Collection[str] | None) -> None:
        """Make a pass over these queues, or over all."""
        if queues is None:
            self._windows.forget_idle()
        elif not (queues := self._dealer.with_rivals(queues)):
            return
        found = self._dealer.look(self._backlog.pending_lanes(queues), queues)
        names = {each.queue for each in found}
        if NO_QUEUE_YET in names:
            self._on_slices_due()
        served = self._backlog.served(names - {NO_QUEUE_YET})
        due = [each for each in found if each.queue in served]
        more = self._fill([self._windows.room_in(each) for each in self._as_in_redis(due)])
        for each in due:
            self._look_again([each.queue], 0 if more else self._windows.pause_for(each.lane))

    def _as_in_redis(self, due: list[PendingLane]) -> list[PendingLane]:
        """Leave out the messages that workers have fetched and not yet claimed.

        A busy worker that has prefetched a whole window must not keep an idle one from work.
        """
        if not (filled := [each for each in due if each.messages]):
            return due
        lengths = self._backlog.lengths_in_redis([each.lane for each in filled])
        return [each for each in due if not each.messages] + [
            each._replace(messages=length, bytes=each.bytes * length // each.messages)
            if length < each.messages
            else each
            for each, length in zip(filled, lengths, strict=True)
        ]

    def _fill(self, rooms: list[Room]) -> bool:
        """Publish a portion for each lane. Say whether there may be room and jobs left."""
        random.shuffle(rooms)  # one statement may not reach them all
        portion = max(TAKE_ROWS // max(sum(room.jobs > 0 for room in rooms), 1), _LEAST_PORTION)
        jobs, more = self._dealer.take(
            [room._replace(jobs=min(room.jobs, portion)) for room in rooms]
        )
        if not jobs:
            return more
        for lane, messages in self._backlog.publish(jobs).items():
            self._windows.note_published(lane, messages)
        most_of_a_lane = max(Counter(job.lane for job in jobs).values())
        size = sum(len(job.envelope) + len(job.body) for job in jobs)
        return more or most_of_a_lane >= portion or len(jobs) == TAKE_ROWS or size >= TAKE_BYTES
