"""Patches to a worker's kombu channel for Redis.

They let the worker decide when to fetch and from which queues, skip kombu's `unacked` copy of a
job's message, and keep a garbled message or a lost connection from crashing the worker.

kombu keeps a Redis list for each queue and *priority step*, which is a range of priorities. A
*fetch* is one BRPOP that names all of those lists, the most urgent step first.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

from kombu import Message
from kombu.transport import redis, virtual
from redis import ConnectionError as RedisConnectionError

from taskqueues.errors import GARBLED
from taskqueues.model.messages.ticket import HEADER

logger = logging.getLogger(__name__)


class FetchPolicy(Protocol):
    def has_room(self) -> bool:
        """Say whether the worker should fetch another message now."""

    def plan(self, queues: list[str]) -> list[list[str]]:
        """Return, for each priority step, the queues that the next fetch is to name, in order."""

    def note_source(self, queue: str) -> None:
        """Record the queue from which the message that is about to be handled was fetched."""


def has_default_order(channel: redis.Channel) -> bool:
    """Say whether the transport option `queue_order_strategy` is still round-robin."""
    return bool(channel.queue_order_strategy == "round_robin")


def adapt(channel: redis.Channel, intake: FetchPolicy) -> None:
    channel.qos.can_consume = partial(_can_consume, intake, channel.qos.can_consume)
    channel.handlers["BRPOP"] = partial(_read_or_drop, channel.handlers["BRPOP"])
    channel._get_pool = partial(_pool_unless_gone, channel, channel._get_pool)
    channel._queue_cycle = _Cycle(channel._queue_cycle, intake)
    # The channel has made its QoS by now, and Celery has set attributes on that very object.
    if type(channel.qos) is redis.QoS:
        channel.qos.__class__ = _QoS


class _Cycle:
    """Replaces kombu's round-robin of queues, which has one order for all priority steps."""

    def __init__(self, original: Any, intake: FetchPolicy) -> None:
        self.update = original.update
        # kombu calls `rotate` with the queue of each message that it has fetched.
        self.rotate = intake.note_source
        self._in_original_order = original.consume
        self._plan = intake.plan

    def consume(self, count: int) -> Iterable[str]:
        by_step = self._plan(self._in_original_order(count))
        return _ByStep(by_step) if any(by_step) else ()


class _ByStep:
    """An iterable that yields the next priority step's queues each time that it is iterated.

    kombu builds its BRPOP by looping over the queues once for each step.
    """

    def __init__(self, by_step: list[list[str]]) -> None:
        self._steps = iter(by_step)

    def __iter__(self) -> Iterator[str]:
        return iter(next(self._steps))


class _QoS(redis.QoS):  # type: ignore[misc]
    """For a job's message, skips the `unacked` copy that kombu keeps in Redis.

    That copy costs two round trips in the event loop, and exists to restore the messages of a
    worker that died. For jobs, the leases and the relay's audit do that, and sooner. A worker that
    shuts down restores its messages from memory instead, which takes kombu's private methods.
    """

    def append(self, message: Message, delivery_tag: str) -> None:
        (virtual.QoS if _is_job(message) else redis.QoS).append(self, message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        message = self._delivered.get(delivery_tag)
        (virtual.QoS if _is_job(message) else redis.QoS).ack(self, delivery_tag)

    def restore_by_tag(self, tag: str, client: Any = None, leftmost: bool = False) -> None:
        message = self._delivered.get(tag)
        if not _is_job(message):
            super().restore_by_tag(tag, client, leftmost)
        elif tag not in self._dirty:  # else it has been acknowledged
            where = message.delivery_info["exchange"], message.delivery_info["routing_key"]
            with self.channel.conn_or_acquire(client) as connected:
                self.channel._do_restore_message(message._raw, *where, connected, leftmost)


def _is_job(message: Message | None) -> bool:
    return message is not None and isinstance(message.headers, dict) and HEADER in message.headers


def _can_consume(intake: FetchPolicy, original: Callable[[], bool]) -> bool:
    return intake.has_room() and original()


def _read_or_drop(read: Callable[[], object]) -> object:
    try:
        return read()
    # kombu could not parse the message. If it was a job's, `relay/recovery/audit.py` sends it
    # again.
    except GARBLED:
        logger.exception("Dropped a garbled message")
        return None


def _pool_unless_gone(
    channel: redis.Channel, get_pool: Callable[..., object], **options: object
) -> object:
    # After losing Redis, Celery still acknowledges and restores messages on the old channel. It
    # handles a connection error there, but kombu would raise an AttributeError, which crashes the
    # worker.
    if channel.connection is None or channel.connection.client is None:
        raise RedisConnectionError("the message came on a connection that has since been lost")
    return get_pool(**options)
