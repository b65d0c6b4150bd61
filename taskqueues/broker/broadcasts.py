"""What the library broadcasts, over the channel of Celery's remote control."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from taskqueues.broker.connection import RedisLink
from taskqueues.model.ids import new_id

# A job has been terminated, so its worker should check its leases now.
CHECK_LEASES = "taskqueues_check_leases"
# There is a new queue, so the bots that match it should poll now.
QUEUE_ADDED = "taskqueues_queue_added"
# These lists have messages, and whoever serves them may not be listening yet. A queue is announced
# when it stops being idle, and a detour once a second for as long as it has jobs.
LISTS_BUSY = "taskqueues_lists_busy"
# Whoever hears of a detour listens to it until it has not been announced for this long.
BUSY_SECONDS = 5


def announce_busy(link: RedisLink, names: Iterable[str]) -> None:
    link.tell_workers(LISTS_BUSY, names=sorted(names))


def listen_for_busy(
    link: RedisLink, on_busy: Callable[[list[str]], None]
) -> Callable[[float], None]:
    """For a process that is not a worker. Return a function that waits for one broadcast."""

    def on_broadcast(body: dict[str, Any], _message: object) -> None:
        if body.get("method") == LISTS_BUSY:
            on_busy(body["arguments"]["names"])

    mailbox = link.mailbox
    mailbox.Node(f"taskqueues-{new_id()}", channel=link.producer.channel).listen(
        callback=on_broadcast
    )

    def wait(seconds: float) -> None:
        with suppress(TimeoutError):
            mailbox.connection.drain_events(timeout=seconds)

    return wait
