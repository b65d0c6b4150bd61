"""Users' text, made safe for messages and terminals."""

import reprlib

from taskqueues.errors import TaskQueuesError

MAX_NAME_LENGTH = 255
MAX_ERROR_LENGTH = 20_000
_GAP = " [...] "

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 90
_brief.maxlevel = 3


def show(value: object) -> str:
    """Quote a value for an error message: short, on one line, with no control character."""
    try:
        return printable(_brief.repr(value))
    except ValueError:  # an integer with more digits than Python prints
        return f"a huge {type(value).__name__}"


def printable(text: str) -> str:
    """Escape whatever a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def shortened(error: str) -> str:
    """Keep the start and the end of a long traceback or message."""
    if len(error) <= MAX_ERROR_LENGTH:
        return error
    half = (MAX_ERROR_LENGTH - len(_GAP)) // 2
    return error[:half] + _GAP + error[-half:]


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return printable(lines[0].rstrip(". ")) if lines else type(error).__name__


def last_line(error: str | None) -> str:
    """Return the line of a traceback that names the exception."""
    return (error or "").strip().rpartition("\n")[2]


def check_name(value: object, what: str) -> str:
    """Accept an id or a name that is stored, indexed and logged as it is."""
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable():
        return value
    raise TaskQueuesError(
        f"{what} is {show(value)}; give a string of 1 to {MAX_NAME_LENGTH} printable characters"
    )
