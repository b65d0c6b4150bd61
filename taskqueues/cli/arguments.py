"""Arguments that several commands take."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import click
from kombu.utils.json import loads

from taskqueues.errors import TaskQueuesError
from taskqueues.model.parsing.durations import parse_duration
from taskqueues.model.parsing.pairs import parse_amounts, parse_pairs
from taskqueues.model.tags import parse_tags
from taskqueues.model.text import first_line, show

_Command = TypeVar("_Command", bound=Callable[..., object])

dimension_option = click.option(
    "--dimension",
    "dimensions",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _option, pairs: parse_pairs(pairs) or None,
    help="Repeat for more; 'a|b' means either, and 'vram>=24' compares.",
)
resource_option = click.option(
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=lambda _context, _option, pairs: parse_amounts(pairs) or None,
    help="What a job holds while it runs. Repeat for more.",
)

tag_option = click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _option, pairs: parse_tags(pairs) or None,
    help="Repeat for more.",
)


def call_options(command: _Command) -> _Command:
    """Add the options that describe a job: arguments, dimensions, resources, tags and weight."""
    for name, kind, default in (("--kwargs", dict, "{}"), ("--args", list, "[]")):
        parse = _json_reader(name, kind, default)
        option = click.option(name, default=default, type=parse, metavar="JSON", help="As JSON.")
        command = option(command)
    weight = click.option("--weight", type=float, help="Its share's weight, under fair_by.")
    extra = click.option(
        "--extra-dimension",
        "extra_dimensions",
        multiple=True,
        metavar="KEY=VALUE",
        callback=lambda _context, _option, pairs: parse_pairs(pairs) or None,
        help="Add to the task's own dimensions; --dimension replaces them.",
    )
    return dimension_option(extra(resource_option(tag_option(weight(command)))))


def moment(text: str) -> datetime:
    """Read an ISO 8601 time, which is in UTC unless it says otherwise."""
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{show(text)} is not a time like 2030-01-31T08:00Z") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def duration(text: str) -> timedelta:
    """Read `90s` or `1h30m`; a bare number is seconds."""
    try:
        return parse_duration(text + "s" if text[-1:].isdigit() else text, "it")
    except TaskQueuesError as error:
        raise ValueError(str(error)) from None


def _json_reader(name: str, kind: type, example: str) -> Callable[[str], object]:
    def read(text: str) -> object:
        try:
            value = loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not valid JSON: {first_line(error)}") from None
        if not isinstance(value, kind):
            raise ValueError(f"{name} takes JSON like {example}, not {show(value)}")
        return value

    return read
