"""Notifying the clients that wait in `get()` that a result has changed, through Redis pub/sub.

A notification is only a *hint*: it can be lost, so clients also poll PostgreSQL. Result ids are
hashed onto a fixed number of channels, which limits the subscriptions needed for a large group.
"""

import json
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

import redis
from redis.client import PubSub

from taskqueues.blocking import off_loop
from taskqueues.broker.connection import Hints, RedisLink
from taskqueues.model.records import Result

_CHANNELS = 1024
_MAX_PROGRESS_BYTES = 2**16
_PUBLISH = "for at = 1, #ARGV, 2 do redis.call('PUBLISH', ARGV[at], ARGV[at + 1]) end"


def announce_ready(hints: Hints, result_ids: Collection[str]) -> None:
    """Announce that these results are ready. Call it only after they have been committed."""
    _publish(hints, dict.fromkeys(result_ids))


def announce_progress(hints: Hints, result_id: str, progress: Result) -> None:
    """Announce a running task's new state, from `update_state`.

    The hint contains the state itself, because the next update may overwrite it in PostgreSQL
    before the client reads it there.
    """
    if len(progress.record or "") <= _MAX_PROGRESS_BYTES:
        _publish(hints, {result_id: progress})


class Subscription:
    def __init__(self, pubsub: PubSub | None) -> None:
        self._pubsub = pubsub

    @property
    def is_live(self) -> bool:
        return self._pubsub is not None

    @off_loop
    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        """Wait up to `timeout` seconds for a hint, and return None if none comes.

        A hint is a result id with its progress, or with None if the result is ready. Channels are
        shared, so the id may be one that the caller is not waiting for.
        """
        if self._pubsub is None:
            time.sleep(timeout)
            return None
        try:
            message = self._pubsub.get_message(timeout=timeout)
            if message and message["type"] == "message":
                result_id, progress = json.loads(message["data"])
                return result_id, progress and Result(*progress)
        except (redis.RedisError, OSError, ValueError, TypeError):
            self._pubsub = None
        return None


@contextmanager
def subscribed(hints: Hints, result_ids: Collection[str]) -> Iterator[Subscription]:
    def subscribe(link: RedisLink) -> PubSub:
        pubsub: PubSub = link.redis.pubsub()
        try:
            pubsub.subscribe(*{_channel(link, each) for each in result_ids})
            # Wait for Redis to confirm the subscription. Until then, a hint could be missed.
            pubsub.get_message(timeout=1)
        except BaseException:
            pubsub.close()
            raise
        return pubsub

    pubsub = hints.attempt(subscribe)
    try:
        yield Subscription(pubsub)
    finally:
        with suppress(redis.RedisError, OSError):
            if pubsub:
                pubsub.close()


def _publish(hints: Hints, news: Mapping[str, Result | None]) -> None:
    def publish(link: RedisLink) -> None:
        pairs = ((_channel(link, each[0]), json.dumps(each)) for each in news.items())
        link.start_script(_PUBLISH, [], [text for pair in pairs for text in pair])

    if news:
        hints.attempt(publish)


def _channel(link: RedisLink, result_id: str) -> str:
    return link.key(f"taskqueues:results:{zlib.crc32(result_id.encode()) % _CHANNELS}")
