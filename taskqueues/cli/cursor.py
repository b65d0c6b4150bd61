"""`taskqueues cursor`."""

from datetime import datetime

import click

from taskqueues.cli.arguments import moment
from taskqueues.cli.output import json_option, print_rows, print_warning
from taskqueues.cli.root import Target, pass_target
from taskqueues.cursor.report import cursor_state, list_cursors, troubled_first
from taskqueues.cursor.terms import CursorKey
from taskqueues.errors import TaskQueuesError
from taskqueues.model.near_miss import nearest
from taskqueues.model.text import show

_scope_option = click.option("--scope", default="")


@click.group()
def cursor() -> None:
    """Look at rolling cursors, and move them."""


@cursor.command("list")
@click.option("--failing", is_flag=True, help="Only those that are failing or held.")
@json_option
@pass_target
def list_(target: Target, failing: bool, as_json: bool) -> None:
    """List the cursors, each with the next period that it has to run."""
    columns = ["name", "scope", "watermark", "state", "lag_seconds", "attempts", "error"]
    found = list_cursors(target.db, target.with_tasks._rolling_cursors)
    rows = [
        each if as_json else {**each, "state": cursor_state(each)}
        for each in troubled_first(found)
        if not failing or cursor_state(each) in ("failing", "held")
    ]
    print_rows(
        rows, columns, as_json, "No cursor is failing." if failing else "There is no cursor."
    )


@cursor.command("set")
@click.argument("name")
@click.argument("watermark", type=moment)
@_scope_option
@pass_target
def set_(target: Target, name: str, watermark: datetime, scope: str) -> None:
    """Make WATERMARK the next period that NAME runs. It is in UTC unless it says otherwise."""
    stored = list_cursors(target.db)
    scopes = [found["scope"] for found in stored if found["name"] == name]
    if not scope and scopes and scope not in scopes:
        raise TaskQueuesError(f"cursor {name!r} has the scopes {scopes}; give one with --scope")
    target.app.cursors.set(name, watermark, scope=scope)
    verb = "Moved" if scope in scopes else "Created"
    click.echo(f"{verb} {CursorKey(name, scope)}. It owes {watermark.isoformat()} next.")
    typed, known = (scope, scopes) if scopes else (name, [found["name"] for found in stored])
    if scope not in scopes and (meant := nearest(typed, known)):
        print_warning(f"{show(typed)} is new; did you mean {show(meant)}?")


@cursor.command()
@click.argument("name")
@_scope_option
@pass_target
def resume(target: Target, name: str, scope: str) -> None:
    """Let a held cursor repeat the period in which its runner died."""
    was_held, key = target.ready.cursors.resume(name, scope=scope), CursorKey(name, scope)
    click.echo(f"Resumed {key}." if was_held else f"Left {key} as it is: it was not held.")
