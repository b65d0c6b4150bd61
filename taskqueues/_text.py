"""Users' text, made safe for messages, terminals and PostgreSQL."""

import reprlib

from taskqueues.errors import TaskQueuesError

MAX_NAME_LENGTH = 255
_MAX_ERROR_LENGTH = 20_000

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


def storable(text: str) -> str:
    """Escape the two things that a `text` column cannot hold: NUL and lone surrogates."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def storable_error(error: str | None) -> str | None:
    """Keep the start and the end of a long traceback or message."""
    if error and len(error) > _MAX_ERROR_LENGTH:
        error = f"{error[: _MAX_ERROR_LENGTH // 2]}\n[...]\n{error[-_MAX_ERROR_LENGTH // 2 :]}"
    return error and storable(error)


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
