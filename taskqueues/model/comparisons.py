"""How comparisons, resources and reservations are encoded in normalised dimensions.

Normalised dimensions map each key to a list of strings. These three features use keys that a user's
own dimension cannot have. Stored jobs contain such keys, so their form must not change.

- A comparison appends its operator to the key. `{"vram": {">=": 24}}` becomes `{"vram>=": ["24"]}`.
- A resource starts with `#`. A bot with four GPUs has `{"#gpu": ["4"]}`, and a job that needs two
  has `{"#gpu>=": ["2"]}`.
- `!only` lists the dimensions and resources that a bot is reserved for. The bot takes only jobs
  that ask for one of them. This key sorts before every other key.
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
    """Split "vram>=" into ("vram", ">="). The operator is empty for an ordinary key."""
    name = key.rstrip("<>!=")
    return name, key[len(name) :]


def version(text: str) -> Version | None:
    """Parse a dotted number like "12.4", or return None. "12" and "12.0" give the same result."""
    if not _VERSION.fullmatch(text):
        return None
    parts = list(map(int, text.split(".")))
    while len(parts) > 1 and not parts[-1]:
        parts.pop()
    return tuple(parts)


def typed(key: str, value: object) -> str:
    """Format a key and value as on a command line, such as `os=Linux` or `vram>=24`."""
    name, comparison = split_key(key)
    if name.startswith(RESOURCE):
        return f"{name[1:]}\N{MULTIPLICATION SIGN}{float(str(value)):.15g}"
    return f"{name}{comparison or '='}{value}"
