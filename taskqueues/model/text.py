"""Making users' text safe to print and store, and picking the useful parts out of tracebacks."""

import re
import reprlib

from taskqueues.errors import TaskQueuesError

MAX_NAME_LENGTH = 255
MAX_ERROR_LENGTH = 20_000
_GAP = " [...] "

_CAUSE_LENGTH = 200
_NAME_AND_CODE = re.compile(r"[\w.]+: (\[Errno -?\d+\]|\d{3} )?")
_VARYING = re.compile(r"""(?<!\w)['"]|[\w-]*\d""")
_GROUP = "  + Exception Group Traceback (most recent call last):\n"
_IN_GROUP = re.compile(r"^ +\| (?!(?:Exception Group )?Traceback \()(\S.*)", re.MULTILINE)
# The frames at the top of a traceback, through which Celery and taskqueues call the task. In an
# exception group's traceback each line starts with a "  | " margin. `celery_hooks/running` is not
# in this release, but appears in tracebacks that earlier releases have stored.
_FRAMEWORK_FRAMES = re.compile(
    r"(?<=Traceback \(most recent call last\):\n)"
    r'(?:(  \| |)  File ".*/(?:celery/app|taskqueues/(?:worker/pool|celery_hooks/running))/'
    r'\w+\.py".*\n'
    r"(?:\1    .*\n)*)+"
)
_GROUP_SIZE = re.compile(r" \(\d+ sub-exceptions?\)$")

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
    """Escape control characters and other characters that are not printable."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def shortened(error: str) -> str:
    """Cut the middle out of a long traceback or message."""
    if len(error) <= MAX_ERROR_LENGTH:
        return error
    half = (MAX_ERROR_LENGTH - len(_GAP)) // 2
    return error[:half] + _GAP + error[-half:]


def cut_to(length: int, text: str) -> str:
    """Cut the end off a text that is longer than `length`, and mark the cut."""
    return text if len(text) <= length else text[:length] + _GAP.rstrip()


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return printable(lines[0].rstrip(". ")) if lines else type(error).__name__


def exception_line(error: str | None) -> str:
    """Return the line of a traceback that names the exception, like "KeyError: 'x'".

    If the text is not a traceback, return its first line. For an exception group, return the
    group's message followed by the line of the first exception in it that is not a group.
    """
    _, has_frames, rest = (error or "").rpartition('\n  File "')
    if _GROUP in rest:
        group, *members = _IN_GROUP.findall(rest.rpartition(_GROUP)[2]) or [""]
        plain = [line for line in members if not _GROUP_SIZE.search(line)]
        return ": ".join([_GROUP_SIZE.sub("", group), *plain[:1]])
    lines = rest.splitlines()[1:] if has_frames else rest.splitlines()
    return next((line for line in lines if line[:1].strip()), "")


def from_the_task(error: str) -> str:
    """Remove from a traceback the frames through which Celery and taskqueues called the task."""
    return _FRAMEWORK_FRAMES.sub("", error)


def cause_in(error: str) -> str:
    """Return the part of an error that similar failures share, so that they can be grouped.

    This is the `exception_line`, cut off at the first quote or word with a digit, where
    job-specific data is likely to begin. "ValueError: no user 42" gives "ValueError: no user".
    """
    line = printable(exception_line(error))[:_CAUSE_LENGTH].strip()
    start = _NAME_AND_CODE.match(line)
    varying = _VARYING.search(line, start.end() if start else 0)
    if varying is None:
        return line
    return line[: varying.start()].rstrip() or line


def check_name(value: object, what: str) -> str:
    """Validate an id or a name that will be stored, indexed and logged without escaping."""
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable():
        return value
    raise TaskQueuesError(
        f"{what} is {show(value)}; give a string of 1 to {MAX_NAME_LENGTH} printable characters"
    )
