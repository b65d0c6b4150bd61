"""How comparisons, resources and reservations are written among normalised dimensions.

Each is under a key that no user's dimension can have, and stored jobs hold these forms:

- `vram>=` has the operands of that comparison.
- `#gpu` has a bot's total of a resource, and `#gpu>=` what a job holds of it.
- `!only` has the names that a bot is reserved for. It sorts before every other key.
"""

import operator
import re
from collections.abc import Callable

Version = tuple[int, ...]

ORDERED: dict[str, Callable[[Version, Version], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}
LACKS = "!="
OPERATORS = (*ORDERED, LACKS)
RESOURCE = "#"
ONLY_FOR = "!only"

_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*")


def split_key(key: str) -> tuple[str, str]:
    """Return its name and its operator, which is empty for a literal."""
    name = key.rstrip("<>!=")
    return name, key[len(name) :]


def version(text: str) -> Version | None:
    """Read dot-separated whole numbers. 12 and 12.0 are equal."""
    if not _VERSION.fullmatch(text):
        return None
    parts = list(map(int, text.split(".")))
    while len(parts) > 1 and not parts[-1]:
        parts.pop()
    return tuple(parts)


def typed(key: str, value: object) -> str:
    """Write one pair as it is typed on a command line."""
    name, comparison = split_key(key)
    if name.startswith(RESOURCE):
        return f"{name[1:]}\N{MULTIPLICATION SIGN}{float(str(value)):.15g}"
    return f"{name}{comparison or '='}{value}"
