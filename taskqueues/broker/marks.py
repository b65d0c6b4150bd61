"""Keys that say only that something was true a moment ago, and that expire by themselves."""

import math
from collections.abc import Sequence

from taskqueues.broker.connection import RedisLink

_LENGTHEN = """
for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) < tonumber(ARGV[2]) then redis.call('SET', key, 1, 'PX', ARGV[1]) end
end
"""


def lengthen(link: RedisLink, keys: Sequence[str], seconds: float, if_under: float) -> None:
    """Give `seconds` to live to each of the keys that has less than `if_under` left."""
    milliseconds = (math.ceil(seconds * 1000), math.ceil(if_under * 1000))
    link.redis.eval(_LENGTHEN, len(keys), *map(link.key, keys), *milliseconds)


def any_is_set(link: RedisLink, keys: Sequence[str]) -> bool:
    return bool(link.redis.exists(*map(link.key, keys)))


def clear(link: RedisLink, keys: Sequence[str]) -> None:
    link.redis.unlink(*map(link.key, keys))


def take_or_keep(link: RedisLink, key: str, holder: str, seconds: float) -> bool:
    """Hold the key for that long, unless another holds it. Two can both succeed in a race."""
    current = link.redis.get(link.key(key))
    if current not in (None, holder, holder.encode()):
        return False
    milliseconds = math.ceil(seconds * 1000)
    return bool(link.redis.set(link.key(key), holder, px=milliseconds, nx=current is None))
