"""One pass over lanes with due jobs: fill the room each has in Redis, and plan the next."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from taskqueues.model.records import NO_QUEUE_YET
from taskqueues.relay.fairness.picker import JobPicker
from taskqueues.relay.publishing.backlog import Backlog
from taskqueues.relay.publishing.windows import Windows
from taskqueues.settings import Settings
from taskqueues.store.dispatch.lanes import TAKE_ROWS, PendingLane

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
        self._picker = JobPicker(backlog, look_again)

    def dispatch(self, queues: Collection[str] | None) -> None:
        """Make a pass over these queues, or over all."""
        if queues is None:
            self._windows.forget_idle()
        elif not (queues := self._picker.with_rivals(queues)):
            return
        elif rest := self._windows.rest_of(queues):
            self._look_again(set(queues), rest)
            return
        found = self._picker.look(self._backlog.pending_lanes(queues), queues)
        names = {each.queue for each in found}
        if NO_QUEUE_YET in names:
            self._on_slices_due()
        served = self._backlog.served(names - {NO_QUEUE_YET})
        due = [each for each in found if each.queue in served]
        more = self._fill(self._as_in_redis(due))
        for each in due:
            self._look_again([each.queue], 0 if more else self._windows.pause_for(each.lane))

    def _as_in_redis(self, due: list[PendingLane]) -> list[PendingLane]:
        """Leave out of each lane's count the jobs that workers have fetched and not yet claimed.

        A worker that holds a whole window, as under Celery's `rate_limit`, must not keep an idle
        one from work.
        """
        if not (filled := [each for each in due if each.jobs]):
            return due
        lengths = self._backlog.lengths_in_redis([each.lane for each in filled])
        return [each for each in due if not each.jobs] + [
            each._replace(jobs=min(each.jobs, length * each.first_batch_size))
            for each, length in zip(filled, lengths, strict=True)
        ]

    def _fill(self, due: list[PendingLane]) -> bool:
        """Publish a portion for each lane. Say whether there may be room and jobs left."""
        rooms = [self._windows.room_in(each) for each in due]
        random.shuffle(rooms)  # one statement may not reach them all
        portion = max(TAKE_ROWS // max(sum(room.jobs > 0 for room in rooms), 1), _LEAST_PORTION)
        # A portion is of whole batches.
        sizes = {each.lane: each.first_batch_size for each in due}
        portions = {lane: max(portion - portion % size, size) for lane, size in sizes.items()}
        jobs, more = self._picker.take(
            [room._replace(jobs=min(room.jobs, portions[room.lane])) for room in rooms]
        )
        if not jobs:
            return more
        for lane, count in (sent := self._backlog.publish(jobs)).items():
            self._windows.note_published(lane, count)
        taken = Counter(job.lane for job in jobs)
        any_full = any(count >= portions[lane] for lane, count in taken.items())
        # A job that waits for its batch has used none of its lane's room.
        return more or any_full or len(jobs) == TAKE_ROWS or sent.total() < len(jobs)
