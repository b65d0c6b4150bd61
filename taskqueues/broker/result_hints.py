"""Telling whoever waits for a result that it has changed. A hint can be lost, so waiters also poll.

Ids share a fixed number of Redis channels, so that waiting for a large group takes few of them.
"""

import json
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

import redis
from redis.client import PubSub

from taskqueues.broker.connection import Hints, RedisLink
from taskqueues.model.records import Result

_CHANNELS = 1024
_MAX_PROGRESS_BYTES = 2**16


def announce_ready(hints: Hints, result_ids: Collection[str]) -> None:
    """Call this after the commit."""
    _publish(hints, dict.fromkeys(result_ids))


def announce_progress(hints: Hints, result_id: str, progress: Result) -> None:
    """The hint holds the state itself, since the next one may replace it before it is read."""
    if len(progress.record or "") <= _MAX_PROGRESS_BYTES:
        _publish(hints, {result_id: progress})


class Subscription:
    def __init__(self, pubsub: PubSub | None) -> None:
        self._pubsub = pubsub

    @property
    def is_live(self) -> bool:
        return self._pubsub is not None

    def next(self, timeout: float) -> tuple[str, Result | None] | None:
        """Return an id, with its progress or with None if it is ready. It may be anybody's."""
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
            pubsub.get_message(timeout=1)  # until Redis has said so, a hint could still be missed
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
        with link.redis.pipeline(transaction=False) as pipeline:
            for result_id, progress in news.items():
                pipeline.publish(_channel(link, result_id), json.dumps([result_id, progress]))
            pipeline.execute()

    if news:
        hints.attempt(publish)


def _channel(link: RedisLink, result_id: str) -> str:
    return link.key(f"taskqueues:results:{zlib.crc32(result_id.encode()) % _CHANNELS}")
