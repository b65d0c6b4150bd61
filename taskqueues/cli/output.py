"""Printing: tables for people, JSON for scripts."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import click
from rich.console import Console
from rich.table import Table

from taskqueues.model.display import display

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_UNWRAPPED = 10_000


def console() -> Console:
    """Return a console with Rich's markup turned off, so that text such as "[red]" prints as is."""
    made = Console(markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNWRAPPED
    return made


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=_iso))


def print_warning(warning: str | None) -> None:
    if warning:
        click.echo(f"Warning: {warning}", err=True)


def print_rows(
    rows: Sequence[Mapping[str, object]], columns: Sequence[str], as_json: bool, empty: str
) -> None:
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(empty)
    else:
        table = Table(box=None, pad_edge=False)
        for column in columns:
            table.add_column(_heading(column), overflow="fold", no_wrap=column == "id")
        for row in rows:
            table.add_row(*(display(column, row[column]) for column in columns))
        console().print(table)


def print_fields(record: Mapping[str, object]) -> None:
    width = max(len(_heading(name)) for name in record)
    for name, value in record.items():
        click.echo(f"{_heading(name):<{width}}  {display(name, value)}")


def _heading(column: str) -> str:
    return column.removesuffix("_seconds").removesuffix("_at").replace("_", " ")


def _iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
