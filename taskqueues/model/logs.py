"""An attempt's log, on its way from a worker to the store and from there to a reader."""

import re
from typing import NamedTuple

from taskqueues.model.text import printable

# How many characters a log keeps of its start, and of its end.
HEAD, TAIL = 250_000, 750_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LINE_END = re.compile(r"\r\n?")
_BETWEEN_TABS_AND_LINES = re.compile(r"[^\t\n]+")


class LogPiece(NamedTuple):
    """Some text for the log of the attempt that was claimed with `token`."""

    job_id: str
    token: str
    text: str
    # How many characters the attempt wrote before this text. It makes a piece safe to send twice.
    start: int
    is_last: bool = False


def readable(log: str) -> str:
    """Drop colours, end a line at a carriage return, and escape the other control characters."""
    return _BETWEEN_TABS_AND_LINES.sub(
        lambda found: found[0] if found[0].isprintable() else printable(found[0]),
        _LINE_END.sub("\n", _COLOUR.sub("", log)),
    )
