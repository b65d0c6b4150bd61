"""Sparing a job's message the copy that kombu keeps in Redis until it is acknowledged.

That copy costs two round trips in the event loop, and is there to bring back the messages of a
worker that died. For jobs, the leases and the relay's audit do that, and sooner. A worker that
shuts down puts back what it holds from memory.
"""

from typing import Any

from kombu.transport import redis, virtual

from taskqueues.store.claim import HEADER


class _QoS(redis.QoS):  # type: ignore[misc]
    def append(self, message: Any, delivery_tag: str) -> None:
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


def skip_receipts(channel: Any) -> None:
    # The channel has made its QoS by now, and Celery has set attributes on that very object.
    if type(channel.qos) is redis.QoS:
        channel.qos.__class__ = _QoS


def _is_job(message: Any) -> bool:
    return message is not None and isinstance(message.headers, dict) and HEADER in message.headers
