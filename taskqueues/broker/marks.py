"""Redis keys that serve as flags and expire by themselves.

They record short-lived facts, such as that a bot has recently polled for a queue, or which relay is
the leader.
"""

import math
from collections.abc import Sequence

from taskqueues.broker.connection import RedisLink

_LENGTHEN = """
for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) < tonumber(ARGV[2]) then redis.call('SET', key, 1, 'PX', ARGV[1]) end
end
"""


def lengthen(link: RedisLink, keys: Sequence[str], seconds: float, if_under: float) -> None:
    """Set each key to expire in `seconds`, if it is missing or has less than `if_under` left."""
    milliseconds = (math.ceil(seconds * 1000), math.ceil(if_under * 1000))
    link.redis.eval(_LENGTHEN, len(keys), *map(link.key, keys), *milliseconds)


def any_is_set(link: RedisLink, keys: Sequence[str]) -> bool:
    return bool(link.redis.exists(*map(link.key, keys)))


def clear(link: RedisLink, keys: Sequence[str]) -> None:
    link.redis.unlink(*map(link.key, keys))


def take_or_keep(link: RedisLink, key: str, holder: str, seconds: float) -> bool:
    """Acquire or renew the key for `holder`, and return False if someone else holds it.

    This is not a strict lock: in a race, two callers can both get True.
    """
    current = link.redis.get(link.key(key))
    if current not in (None, holder, holder.encode()):
        return False
    milliseconds = math.ceil(seconds * 1000)
    return bool(link.redis.set(link.key(key), holder, px=milliseconds, nx=current is None))
