"""Parsing dimensions and resource amounts from text such as `os=Linux,gpu=a100`."""

import json
import logging
import re
import shlex
from collections.abc import Iterable

from taskqueues.errors import TaskQueuesError
from taskqueues.model.dimensions import Dimensions
from taskqueues.model.text import first_line, show

# The logger for warnings about ambiguous input. For example, `os=Linux,Mac` is read as one value,
# but may have been meant as two. The command line prints these warnings on standard error.
ambiguity_logger = logging.getLogger("taskqueues.typed")

_KEY = r"[a-zA-Z_.-][\w./-]*"
_COMPARISON = re.compile(r"([^=<>!]*?)\s*(>=|<=|!=|>|<)(.*)", re.DOTALL)
# A value can contain commas and spaces, so they separate pairs only if a new `key=` follows.
_SEPARATOR = re.compile(rf"(?<![,;\s])[,;\s]+(?={_KEY}=)")
_SEPARATOR_OF_NEEDS = re.compile(rf"(?<![,;\s])[,;\s]+(?={_KEY}(?:[=<>]|!=))")


def parse_pairs(pairs: Iterable[str]) -> dict[str, list[str]]:
    """Parse the arguments of a repeated `--dimension` option, each of which is one pair."""
    given = list(pairs)
    for pair in given:
        if len(parts := _split_at_commas(pair)) > 1:
            flags = shlex.join(word for part in parts for word in ("--dimension", part))
            ambiguity_logger.warning(
                "%s is one value. For several, write: %s", show(pair), show(flags)
            )
    return _pairs(given)


def parse_text(text: str, *, warn: bool = True, compares: bool = False) -> Dimensions:
    """Parse a JSON object, or `key=value` pairs separated by commas, semicolons or spaces.

    With `compares`, a comparison such as `vram>=24` also starts a new pair.
    """
    if text.startswith("{"):
        try:
            found: Dimensions = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise TaskQueuesError(f"{show(text)} is not JSON: {first_line(error)}") from None
        return found
    separator = _SEPARATOR_OF_NEEDS if compares else _SEPARATOR
    pairs = separator.split(text.strip(",;")) if text else []
    for pair in pairs:
        if warn and len(parts := _split_at_commas(pair)) > 1:
            several = ",".join(
                re.sub(r"\s*(?:[<>!]?=|[<>])\s*", "=", each, count=1) for each in parts
            )
            ambiguity_logger.warning(
                "%s is one value. For several, write: %s", show(pair), show(several)
            )
    return _pairs(pairs)


def parse_amounts(texts: Iterable[str]) -> dict[str, object]:
    amounts: dict[str, object] = {}
    for text in texts:
        for name, given in parse_text(text, warn=False).items():
            for amount in given if isinstance(given, list) else [given]:
                if amounts.setdefault(name, as_number(amount)) != as_number(amount):
                    raise TaskQueuesError(f"resource {show(name)} is given twice; give its total")
    return amounts


def as_number(given: object) -> object:
    """Convert numeric text to a float. Return anything else as it is, for later validation."""
    is_number = isinstance(given, str) and re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", given)
    return float(str(given)) if is_number else given


def _pairs(pairs: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if compared := _COMPARISON.fullmatch(pair):
            key, value = compared[1] + compared[2], compared[3]
        elif not equals:
            raise TaskQueuesError(f"{show(pair)} has no '='; write it as key=value")
        found.setdefault(key, []).append(value)
    return found


def _split_at_commas(pair: str) -> list[str]:
    """Split a pair at its commas, to suggest what the user may have meant.

    For example, `os=Linux,Mac` gives `["os=Linux", "os=Mac"]`.
    """
    parts: list[str] = []
    for part in filter(None, map(str.strip, pair.split(","))):
        is_pair = not parts or re.match(rf"{_KEY}\s*(?:[=<>]|!=)", part)
        parts.append(part if is_pair else f"{parts[-1].partition('=')[0]}={part}")
    return parts
