"""Reading and writing the Redis lists in which kombu keeps messages.

Each queue has one list for each of kombu's priority steps. Messages are pushed on the left and
popped from the right, so the oldest is at index -1.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

from kombu import Producer
from kombu.transport.redis import Channel
from redis import Redis, ResponseError

from taskqueues.broker.connection import RedisLink
from taskqueues.model.records import Lane

# A serialised message, as Redis stores it.
Raw = bytes | str

_EPOCH_KEY = "taskqueues:epoch"
_POP_FIRST = """
for _, key in ipairs(KEYS) do
    local message = redis.call('RPOP', key)
    if message then return {key, message} end
end
"""
_PIPELINE = 100
_WAKE_MILLISECONDS = 2000


class Popped(NamedTuple):
    key: str
    message: bytes


def pop(link: RedisLink, keys: Sequence[str], wait: int = 0) -> Popped | None:
    """Take the oldest message of the first list that has one, waiting up to `wait` seconds."""
    client = link.redis
    found = client.brpop(list(keys), wait) if wait else client.eval(_POP_FIRST, len(keys), *keys)
    key, message = cast(tuple[bytes, bytes], found or (b"", b""))
    return Popped(key.decode(), message) if key else None


def push_back(link: RedisLink, popped: Popped) -> None:
    """Return a popped message to the front of its list, so that it is the next to be popped."""
    link.redis.rpush(popped.key, popped.message)


def end_wait(link: RedisLink, key: str) -> None:
    """Interrupt a blocking `pop`, by pushing an empty message to a wake-up key that it watches."""
    with link.redis.pipeline(transaction=False) as pipeline:
        pipeline.lpush(key, "")
        pipeline.pexpire(key, _WAKE_MILLISECONDS)
        pipeline.execute()


def keep_for(link: RedisLink, lanes: Iterable[Lane], seconds: int) -> None:
    """Make these lists expire after `seconds`. Calling this again extends their life."""
    with link.redis.pipeline(transaction=False) as pipeline:
        for lane in lanes:
            pipeline.expire(link.list_key(lane.queue, lane.priority), seconds)
        pipeline.execute()


def lane_lengths(link: RedisLink, lanes: Sequence[Lane]) -> list[int]:
    return _lengths(link, (link.list_key(lane.queue, lane.priority) for lane in lanes))


def queue_lengths(link: RedisLink, queues: Sequence[str]) -> list[int]:
    keys = [link.list_keys(queue) for queue in queues]
    lengths = iter(_lengths(link, (key for each in keys for key in each)))
    return [sum(islice(lengths, len(each))) for each in keys]


def oldest(link: RedisLink, keys: Sequence[str]) -> list[Raw | None]:
    """Return the oldest message of each list, or None for an empty one."""
    found: list[Raw | None] = []
    for start in range(0, len(keys), _PIPELINE):
        with link.redis.pipeline(transaction=False) as pipeline:
            for key in keys[start : start + _PIPELINE]:
                pipeline.lindex(key, -1)
            found += pipeline.execute()
    return found


def page(link: RedisLink, key: str, skip: int, count: int) -> list[Raw]:
    """Return up to `count` messages, oldest first, skipping the `skip` oldest."""
    return link.redis.lrange(key, -skip - count, -skip - 1)[::-1]


def remove(link: RedisLink, key: str, messages: Iterable[Raw]) -> None:
    with link.redis.pipeline(transaction=False) as pipeline:
        for message in messages:
            pipeline.lrem(key, -1, cast(str, message))
        pipeline.execute()


def delete(link: RedisLink, queues: Iterable[str]) -> None:
    link.redis.unlink(*(key for queue in queues for key in link.list_keys(queue)))


def last_wiped(link: RedisLink, now: float) -> float:
    """Return the Unix time at which a relay last noticed that Redis had lost its data.

    That time is kept in a key that never expires. If the key is missing, Redis has been wiped (or
    is new), and the key is set to `now`.
    """
    # Try GET first: when Redis is out of memory it rejects a SET NX, even if the key exists.
    if (epoch := link.redis.get(link.key(_EPOCH_KEY))) is None:
        link.redis.set(link.key(_EPOCH_KEY), now, nx=True)
    return float(epoch or now)


def wake(channel: Channel, queue: str) -> None:
    """Push an empty message, to end the wait of a worker that is blocked in BRPOP on that queue."""
    # Redis rejects the push when it is out of memory. Ignore that, because only workers that keep
    # consuming can free memory.
    with suppress(ResponseError):
        Producer(channel, auto_declare=False).publish("", exchange="", routing_key=queue)
        # Add the key prefix by hand, since kombu 5.5's own client omits it for PEXPIRE.
        client = Redis(connection_pool=channel.pool)
        client.pexpire(f"{channel.global_keyprefix}{queue}", _WAKE_MILLISECONDS)


def _lengths(link: RedisLink, keys: Iterable[str]) -> list[int]:
    with link.redis.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.llen(key)
        return list(pipeline.execute())
