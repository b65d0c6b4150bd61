"""Tags: short key-value labels on a job, such as `tenant=acme`.

Limits, fair shares, pauses and searches all select jobs by their tags.
"""

import re
from collections.abc import Iterable, Mapping
from uuid import UUID

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show

Tags = Mapping[str, str | int | UUID | None]

MOST_TAGS = 16
# Several tag values can end up in the column `live_jobs.flow`, which must fit in an index entry.
_MOST_VALUE_BYTES = 128
_WORD = re.compile(r"[A-Za-z0-9_./:-]{1,64}")


def check_word(value: object, what: str) -> str:
    """Validate a tag's key or a limit's name, and return it."""
    if isinstance(value, str) and _WORD.fullmatch(value):
        return value
    raise TaskQueuesError(
        f"{what} is {show(value)}; give 1 to 64 ASCII letters, digits and characters of '_./:-'"
    )


def check_tags(tags: object) -> dict[str, str]:
    """Validate tags and convert their values to strings. A tag whose value is None is dropped."""
    if not isinstance(tags, Mapping):
        raise TaskQueuesError(f"tags are {show(tags)}; give a mapping such as {{'tenant': 'acme'}}")
    given = {key: value for key, value in tags.items() if value is not None}
    if len(given) > MOST_TAGS:
        raise TaskQueuesError(f"there are {len(given):,} tags; a job may have {MOST_TAGS}")
    return {check_word(key, "a tag's key"): _value(key, value) for key, value in given.items()}


def merge_tags(inherited: object, own: object) -> object:
    """Lay one `tags=` option over another, without validating either. An empty `own` drops all."""
    if isinstance(inherited, Mapping) and isinstance(own, Mapping) and own:
        return {**inherited, **own}
    return inherited if own is None else own


def parse_tags(pairs: Iterable[str]) -> dict[str, str]:
    """Parse command-line arguments such as `tenant=acme`."""
    tags: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise TaskQueuesError(f"the tag {show(pair)} has no value; write it like tenant=acme")
        if tags.setdefault(key, value) != value:
            raise TaskQueuesError(f"the tag {show(key)} is given twice; a job has one value of it")
    return check_tags(tags)


def _value(key: str, value: object) -> str:
    is_id = isinstance(value, UUID) or (type(value) is int and abs(value) < 10**100)
    text = str(value) if is_id else value
    if isinstance(text, str) and text.isprintable() and 0 < len(text.encode()) <= _MOST_VALUE_BYTES:
        return text
    raise TaskQueuesError(
        f"tag {key!r} is {show(value)}; give an integer, a UUID or a printable string of 1 to "
        f"{_MOST_VALUE_BYTES} bytes"
    )
