"""Reading a worker's dimensions from its command line, its environment and its file."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from taskqueues._files import located, read_mapping
from taskqueues._text import first_line, show
from taskqueues.dimensions import Dimensions, normalise_bot
from taskqueues.errors import TaskQueuesError

ENVIRONMENT = "TASKQUEUES_DIMENSIONS"

WORKER_OPTIONS = (
    click.Option(
        ["--dimension", "taskqueues_dimensions"],
        multiple=True,
        metavar="KEY=VALUE",
        help="Something that this worker has, which makes it a bot. Repeat for more.",
    ),
    click.Option(
        ["--dimensions-file", "taskqueues_dimensions_file"],
        type=click.Path(path_type=Path),
        help="A JSON or TOML file of this worker's dimensions.",
    ),
)

# Values can hold commas and blanks, so those only separate where a new `key=` follows.
_SEPARATOR = re.compile(r"(?<![,;\s])[,;\s]+(?=[a-zA-Z_.-][\w.-]*=)")


def fixed_dimensions(pairs: Iterable[str], file: Path | None) -> dict[str, list[object]] | None:
    """Merge the three sources. Return None if there is none: the worker is no bot."""
    sources: list[Dimensions] = [parse_pairs(pairs)] if pairs else []
    if text := os.environ.get(ENVIRONMENT, "").strip():
        sources.append(parse_text(text))
    if file is not None:
        found = read_mapping(file)
        if set(found) == {"dimensions"} and isinstance(found["dimensions"], dict):
            found = found["dimensions"]
        with located(file):
            if not found:
                raise TaskQueuesError("holds no dimensions")
            normalise_bot(with_default_id(merge([found]), "any"))
        sources.append(found)
    return merge(sources) if sources else None


def parse_pairs(pairs: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise TaskQueuesError(f"dimension {show(pair)} has no '='; write it as key=value")
        found.setdefault(key, []).append(value)
    return found


def merge(sources: Iterable[object]) -> dict[str, list[object]]:
    merged: dict[str, list[object]] = {}
    for source in sources:
        if not isinstance(source, Mapping):
            raise TaskQueuesError(f"dimensions are {show(source)}; give a mapping")
        for key, value in source.items():
            values = value if isinstance(value, list | tuple | set | frozenset) else [value]
            key = key.strip() if isinstance(key, str) else key
            merged.setdefault(key, []).extend(each for each in values if each is not None)
    return merged


def with_default_id(dimensions: Dimensions, node_name: str) -> dict[str, object]:
    return {**dimensions, "id": dimensions.get("id") or node_name}


def parse_text(text: str) -> Dimensions:
    """Read `k=v,k=v`, with commas, semicolons or blanks between, or a JSON object."""
    if not text.startswith("{"):
        return parse_pairs(_SEPARATOR.split(text.strip(",;")))
    try:
        found: Dimensions = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TaskQueuesError(
            f"dimensions {show(text)} are not JSON: {first_line(error)}"
        ) from None
    return found
