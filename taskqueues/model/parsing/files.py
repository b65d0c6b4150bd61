"""Reading hand-written JSON and TOML files.

Editors differ in their encodings, byte order marks and line endings, so the common ones are all
accepted.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line, printable, show

# A file's parsed contents. The caller must validate the values.
Parsed = dict[str, Any]

MAX_MAPPING_BYTES = 2**20
MAX_LINES_BYTES = 64 * 2**20

_LINE_END = re.compile(r"\r*\n|\r")
_BLANKS = " \t\u00a0\ufeff\x1a"


@contextmanager
def located(path: Path | None, line: int | None = None) -> Iterator[None]:
    """Prefix any `TaskQueuesError` raised in the block with the file's name and the line."""
    try:
        yield
    except TaskQueuesError as error:
        if path is None:
            raise
        where = printable(str(path)) + (f", line {line}" if line else "")
        raise TaskQueuesError(f"{where}: {error}") from None


def read_mapping(path: Path) -> Parsed:
    """Read one JSON object or one TOML table."""
    text = "\n".join(line.strip(_BLANKS) for line in _read_lines(path, MAX_MAPPING_BYTES))
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return _json_object(path, text, first_line_number=1)
    with located(path):
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise TaskQueuesError(f"not valid TOML: {first_line(error)}") from None


def read_json_lines(path: Path) -> Iterator[tuple[int, Parsed]]:
    """Yield the line number and the JSON object of each line that is not blank."""
    for number, line in enumerate(_read_lines(path, MAX_LINES_BYTES), start=1):
        if text := line.strip(_BLANKS):
            yield number, _json_object(path, text, number)


def _json_object(path: Path, text: str, first_line_number: int) -> Parsed:
    line = first_line_number
    try:
        found = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(found, dict):
            return found
        cause = f"expected a JSON object, found {show(found)}"
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        cause = f"not valid JSON: {error.msg} (column {error.colno})"
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON: {first_line(error)}"
    with located(path, line):
        raise TaskQueuesError(cause)


def _without_repeats(pairs: list[tuple[str, object]]) -> Parsed:
    found: Parsed = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {show(key)} is there twice; list its values once")
        found[key] = value
    return found


def _read_lines(path: Path, limit: int) -> list[str]:
    with located(path):
        try:
            with path.open("rb") as file:
                data = file.read(limit + 1)
        except OSError as error:
            raise TaskQueuesError(f"cannot be read: {error.strerror}") from None
        if len(data) > limit:
            raise TaskQueuesError(f"is over the limit of {limit // 2**20} MiB")
    encoding = json.detect_encoding(data)
    try:
        # Not `splitlines`, which also splits at characters that JSON allows in a string.
        return _LINE_END.split(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = len(_LINE_END.split(data[: error.start].decode(encoding, "replace")))
        with located(path, line):
            raise TaskQueuesError(
                f"not valid {encoding.upper().removesuffix('-SIG')}; save it as UTF-8"
            ) from None
