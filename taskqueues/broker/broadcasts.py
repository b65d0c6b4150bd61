"""The commands that the library broadcasts to workers, over Celery's remote control channel."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from taskqueues.broker.connection import Hints, RedisLink
from taskqueues.model.ids import new_id

# Running jobs have been ended, so their workers should check their leases now.
CHECK_LEASES = "taskqueues_check_leases"
# There is a new queue, so the bots that match it should poll now.
QUEUE_ADDED = "taskqueues_queue_added"
# The named Redis lists have messages, and the workers that serve them may not be listening to them
# yet. A relay announces a queue when it goes from idle to busy. It announces a detour (see
# `model/detours.py`) once a second, for as long as the detour has jobs.
LISTS_BUSY = "taskqueues_lists_busy"
# A worker stops listening to a detour that has not been announced for this many seconds.
BUSY_SECONDS = 5


def ask_to_check_leases(hints: Hints, job_ids: Collection[str]) -> None:
    """If this broadcast is lost, the jobs' workers find out at their next heartbeat."""
    if job_ids:
        hints.attempt(lambda link: link.tell_workers(CHECK_LEASES, job_ids=sorted(job_ids)))


def announce_busy(link: RedisLink, names: Iterable[str]) -> None:
    link.tell_workers(LISTS_BUSY, names=sorted(names))


def listen_for_busy(
    link: RedisLink, on_busy: Callable[[list[str]], None]
) -> Callable[[float], None]:
    """Subscribe to `LISTS_BUSY` in a process that is not a Celery worker, such as the gateway.

    Return a function that waits up to a number of seconds for one broadcast, and handles it.
    """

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
