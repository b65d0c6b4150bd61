"""The pieces in which a worker sends an attempt's log, and cleaning a log up for display."""

import re
from typing import NamedTuple

from taskqueues.model.text import printable

# A long log keeps its first `HEAD` and its last `TAIL` characters. The middle is dropped.
HEAD, TAIL = 250_000, 750_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LINE_END = re.compile(r"\r\n?")
_BETWEEN_TABS_AND_LINES = re.compile(r"[^\t\n]+")


class LogPiece(NamedTuple):
    """Some text for the log of the attempt that was claimed with `token`."""

    job_id: str
    token: str
    text: str
    # The offset of this text in the log, in characters. A piece that is sent twice has the same
    # offset, and so is stored only once.
    start: int
    is_last: bool = False


def readable(log: str) -> str:
    """Remove colour codes, turn carriage returns into newlines, and escape control characters."""
    return _BETWEEN_TABS_AND_LINES.sub(
        lambda found: found[0] if found[0].isprintable() else printable(found[0]),
        _LINE_END.sub("\n", _COLOUR.sub("", log)),
    )
