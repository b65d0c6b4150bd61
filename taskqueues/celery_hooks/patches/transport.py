"""What a worker's channel to Redis does differently from kombu's own."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.worker import state
from kombu import Message
from kombu.transport import redis, virtual
from kombu.utils.scheduling import round_robin_cycle
from redis import ConnectionError as RedisConnectionError

from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.messages.stamp import HEADER

logger = logging.getLogger("taskqueues.celery_hooks.transport")


def adapt(channel: redis.Channel, open_among: Callable[[list[str]], list[str]]) -> None:
    """Patch a worker's channel. `open_among` picks the queues that the next fetch may read."""
    channel.qos.can_consume = partial(_unless_shutting_down, channel.qos.can_consume)
    channel.handlers["BRPOP"] = partial(_read_or_drop, channel.handlers["BRPOP"])
    channel._get_pool = partial(_pool_unless_gone, channel, channel._get_pool)
    if type(channel._queue_cycle) is round_robin_cycle:  # else the app has chosen an order
        channel._queue_cycle = _Turns(channel._queue_cycle.items)
    in_turn = channel._queue_cycle.consume
    channel._queue_cycle.consume = lambda count: open_among(in_turn(count))
    # The channel has made its QoS by now, and Celery has set attributes on that very object.
    if type(channel.qos) is redis.QoS:
        channel.qos.__class__ = _QoS


class _Turns(round_robin_cycle):  # type: ignore[misc]
    """Keeps the round-robin order when a queue is added or removed. kombu would restart it."""

    def update(self, queues: list[str]) -> None:
        wanted = set(queues)
        self.items[:] = [each for each in dict.fromkeys([*self.items, *queues]) if each in wanted]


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


def _unless_shutting_down(can_consume: Callable[[], bool]) -> bool:
    # A cold shutdown stops the pool inside its signal handler, and the event loop then takes one
    # more turn. Celery would ask that pool for its size, and end with a traceback.
    return state.should_terminate in (None, False) and can_consume()


def _read_or_drop(read: Callable[[], object]) -> object:
    try:
        return read()
    # kombu could not parse the message. If it was a job's, the relay's audit resends it.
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
