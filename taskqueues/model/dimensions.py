"""Dimensions: key-value pairs, such as `os=Linux`, that say what a task needs or what a bot has.

A *bot* is a worker that has dimensions. It can run a task if it has every value that the task
lists. A task's value can name alternatives, as in "Linux|Mac". Each distinct set of task dimensions
gets its own queue.

The five functions that `taskqueues.dimensions` exports use their input as it is, and give exactly
the same results as LUCI Swarming. Everything else in the library passes dimensions through
`normalise_task` or `normalise_bot` first.
"""

import hashlib
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast
from urllib.parse import quote_plus, unquote_plus

from taskqueues.errors import TaskQueuesError
from taskqueues.model.comparisons import LACKS, OPERATORS, split_key, version
from taskqueues.model.text import show

Dimensions = Mapping[str, Any]
Normalised = dict[str, list[str]]
_Given = Mapping[str, str | Sequence[str]]

_MAX_KEY_LENGTH = 64
_MAX_OPERAND_LENGTH = 256
_MAX_PAIR_LENGTH = _MAX_KEY_LENGTH + 1 + _MAX_OPERAND_LENGTH
_MAX_TASK_KEYS = 32
_MAX_TASK_VALUES = 16
_MAX_COMBINATIONS = 8
_MAX_BOT_PAIRS = 1024
# The limits above are checked after whitespace and duplicates are removed. This one limits the raw
# input, so that cleaning it up cannot take long.
_MAX_RAW = 8192

_KEY = re.compile(r"[a-zA-Z_.-][0-9a-zA-Z_./-]*")
_CONTROL_OR_SURROGATE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ID = re.compile(r"(bot|pool):([^:]+):([1-9][0-9]{0,9})")


def hash_dimensions(dimensions: _Given) -> int:
    """Return the 32-bit number in the queue's id. Different dimensions can have the same number."""
    digest = hashlib.md5(usedforsecurity=False)
    for key in sorted(dimensions):
        for part in (key, *_listed(dimensions[key])):
            digest.update(part.encode() + b"\0")
    return int.from_bytes(digest.digest()[:4], "little") or 1


def expand_dimensions_to_flats(dimensions: _Given) -> list[list[str]]:
    """Return one sorted list of `key:value` for each combination of OR operands."""
    choices = [
        [f"{key}:{operand}" for operand in value.split("|")]
        for key, values in dimensions.items()
        for value in _listed(values)
    ]
    return sorted(sorted(set(combination)) for combination in itertools.product(*choices))


def bot_dimensions_to_flat(dimensions: _Given) -> list[str]:
    """Return a bot's dimensions as one sorted list of `key:value`."""
    pairs = (f"{key}:{value}" for key, values in dimensions.items() for value in _listed(values))
    return sorted({_truncated(pair) for pair in pairs})


def dimensions_to_id(dimensions: _Given) -> str:
    """Return `bot:<id>:<number>` if the task names an `id`, else `pool:<pool>:<number>`."""
    for kind, key in (("bot", "id"), ("pool", "pool")):
        if names := _listed(dimensions.get(key, ())):
            return f"{kind}:{_form_encode(names[0])}:{hash_dimensions(dimensions)}"
    raise TaskQueuesError(f"dimensions {show(dimensions)} name no 'id' and no 'pool'; add one")


def split_id(queue_id: str) -> tuple[str, str, int]:
    """Return the kind, name and number that `dimensions_to_id` put together."""
    if isinstance(queue_id, str) and queue_id.isascii() and (parts := _ID.fullmatch(queue_id)):
        name, number = unquote_plus(parts[2]), int(parts[3])
        if _form_encode(name) == parts[2] and number < 2**32:
            return parts[1], name, number
    raise TaskQueuesError(
        f"{show(queue_id)} is not a queue id; give one that dimensions_to_id returned"
    )


def normalise_task(dimensions: object) -> Normalised:
    """Validate a task's dimensions, and return them in canonical form."""
    found = _normalise(_with_comparisons_as_keys(dimensions), _task_value)
    if len(found) > _MAX_TASK_KEYS:
        raise TaskQueuesError(
            f"dimensions have {len(found)} keys, up to {show(max(found))}; "
            f"a task may have {_MAX_TASK_KEYS}"
        )
    for key, values in found.items():
        if len(values) > _MAX_TASK_VALUES:
            raise _refusal(key, f"has {len(values)} values; a task may have {_MAX_TASK_VALUES}")
    if math.prod(v.count("|") + 1 for vs in found.values() for v in vs) > _MAX_COMBINATIONS:
        keys = [key for key, values in found.items() if any("|" in value for value in values)]
        raise TaskQueuesError(
            f"dimensions {show(keys)} give more than {_MAX_COMBINATIONS} OR combinations; "
            "use fewer '|'"
        )
    pools, ids = found.get("pool", []), found.get("id", [])
    if len(pools) > 1 or any("|" in pool for pool in pools):
        raise _refusal("pool", f"is {show(pools)}; a task names one pool, without '|'")
    if len(ids) > 1:
        raise _refusal("id", f"is {show(ids)}; give one value, such as 'w1|w2' for either bot")
    if not pools and not ids:
        found["pool"] = ["default"]
    return dict(sorted(found.items()))


def normalise_bot(dimensions: object) -> Normalised:
    """Validate a bot's dimensions, and return them in canonical form."""
    found = _normalise(_items(dimensions), _bot_value)
    if len(found.get("id", [])) != 1:
        raise _refusal("id", f"is {show(found.get('id'))}; a bot has exactly one id")
    if (pairs := sum(map(len, found.values()))) > _MAX_BOT_PAIRS:
        largest = max(found, key=lambda key: len(found[key]))
        raise _refusal(largest, f"brings the bot to {pairs} pairs; it may have {_MAX_BOT_PAIRS}")
    found.setdefault("pool", ["default"])
    return dict(sorted(found.items()))


def combined(own: object, extra: object) -> Normalised:
    """Return the dimensions of a job that needs both `own` and `extra`.

    A job can have only one `pool` and one `id`, so for those keys `extra` replaces `own`.
    """
    more = _normalise(_with_comparisons_as_keys(extra), _task_value)
    found = _normalise(_with_comparisons_as_keys(own), _task_value)
    # A job that names a bot by its id does not need the default pool.
    if "id" in more and found.get("pool") == ["default"]:
        del found["pool"]
    for key, values in more.items():
        found[key] = values if key in ("pool", "id") else [*found.get(key, ()), *values]
    return normalise_task(found)


def overridden(own: object, given: object) -> Dimensions:
    """Return `given`, with each key of `own` that it does not name. Nothing is normalised."""

    def name_of(key: object) -> str:
        return str(key).strip().rstrip("<>=!")

    named = {name_of(key) for key, _ in _items(given)}
    kept = [(key, value) for key, value in _items(own) if name_of(key) not in named]
    return cast(Dimensions, dict([*kept, *_items(given)]))


def _items(dimensions: object) -> Iterable[tuple[object, object]]:
    if isinstance(dimensions, Mapping):
        return dimensions.items()
    raise TaskQueuesError(
        f"dimensions are {show(dimensions)}; give a mapping such as {{'os': 'Linux'}}"
    )


def _with_comparisons_as_keys(dimensions: object) -> Iterator[tuple[object, object]]:
    for key, value in _items(dimensions):
        if not isinstance(value, Mapping):
            yield key, value
        elif not value or any(each not in OPERATORS for each in value):
            raise _refusal(_key(key), f"has {show(value)}; compare with {', '.join(OPERATORS)}")
        else:
            yield from ((_key(key) + each, operand) for each, operand in value.items())


def _normalise(
    items: Iterable[tuple[object, object]], clean: Callable[[str, str], str]
) -> Normalised:
    found: dict[str, set[str]] = {}
    entries = 0
    for raw_key, raw in items:
        key = _key(raw_key)
        values = raw if isinstance(raw, list | tuple | set | frozenset) else [raw]
        entries += len(values) or 1
        if entries > _MAX_RAW:
            raise _refusal(key, f"brings the dimensions past {_MAX_RAW} values; give fewer")
        if any(value is not None for value in values):
            found.setdefault(key, set()).update(clean(key, _as_text(key, v)) for v in values)
    return {key: sorted(values) for key, values in found.items()}


def _key(raw: object) -> str:
    key = raw.strip() if isinstance(raw, str) else ""
    name, comparison = split_key(key)
    if (
        len(name) > _MAX_KEY_LENGTH
        or not _KEY.fullmatch(name)
        or comparison not in ("", *OPERATORS)
    ):
        raise TaskQueuesError(
            f"dimension key {show(raw)} is not valid; use 1 to {_MAX_KEY_LENGTH} ASCII letters, "
            "digits, '_', '.', '/' and '-', with no digit or '/' first"
        )
    return key


def _as_text(key: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) and abs(value) < 10**_MAX_OPERAND_LENGTH:
        return str(int(value))
    if isinstance(value, float):
        raise _refusal(key, f"has the float {value!r}; quote it, as 3.10 would be read as 3.1")
    raise _refusal(
        key, f"has {show(value)}; give a string, an integer, a boolean or a list of them"
    )


def _task_value(key: str, text: str) -> str:
    if len(text) > _MAX_RAW:
        raise _too_long(key, text)
    operands = {_operand(key, part, text) for part in text.split("|")}
    for operand in operands:
        if len(operand) > _MAX_OPERAND_LENGTH:
            raise _too_long(key, operand)
    name, comparison = split_key(key)
    if comparison and name == "pool":
        raise _refusal(name, "is compared; a task names one pool")
    if comparison == LACKS and len(operands) > 1:
        raise _refusal(name, f"has != {show(text)}; give a list, without '|'")
    if comparison not in ("", LACKS) and not version(text.strip()):
        raise _refusal(name, f"has {comparison} {show(text)}; give a number like 24 or '12.4'")
    return "|".join(sorted(operands))


def _bot_value(key: str, text: str) -> str:
    if split_key(key)[1]:
        raise _refusal(key, "is a comparison, which only a job can make; a bot has key=value")
    if "|" in text:
        raise _refusal(key, f"has {show(text)}; a bot lists each of its values, without '|'")
    value = _operand(key, text.strip()[:_MAX_RAW], text)
    return _truncated(f"{key}:{value}")[len(key) + 1 :]


def _operand(key: str, text: str, whole: str) -> str:
    operand = unicodedata.normalize("NFC", text.strip())
    if not operand:
        raise _refusal(key, f"has an empty value in {show(whole)}; fill it in or leave it out")
    if _CONTROL_OR_SURROGATE.search(operand):
        raise _refusal(
            key, f"has a control character or lone surrogate in {show(whole)}; remove it"
        )
    return operand


def _too_long(key: str, text: str) -> TaskQueuesError:
    return _refusal(key, f"has {show(text)}; shorten it to {_MAX_OPERAND_LENGTH} characters")


def _refusal(key: str, complaint: str) -> TaskQueuesError:
    return TaskQueuesError(f"dimension {key!r} {complaint}")


def _listed(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _truncated(pair: str) -> str:
    return pair if len(pair) <= _MAX_PAIR_LENGTH else pair[:_MAX_PAIR_LENGTH] + "…"


def _form_encode(name: str) -> str:
    return quote_plus(name).replace("~", "%7E")
