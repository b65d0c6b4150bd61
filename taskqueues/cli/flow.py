"""`taskqueues pause`, `resume` and `limits`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from taskqueues.api.jobs import pause_of
from taskqueues.cli.arguments import dimension_option, tag_option
from taskqueues.cli.output import json_option, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import display
from taskqueues.ops.holds import find_holds


def _pause_options(command: Callable[..., None]) -> Callable[..., None]:
    task = click.option("--task", help="A task's name.")
    queue = click.option("--queue", help="A name from `queues --json`.")
    return task(queue(dimension_option(tag_option(command))))


@click.command()
@_pause_options
@pass_target
def pause(target: Target, /, **which: Any) -> None:
    """Start no more of the jobs that have all of these, until `resume`. Running jobs finish."""
    if which["task"] is not None:
        target.check_task(which["task"])
    verb = "Paused" if target.ready.jobs.pause(**which) else "Already paused"
    click.echo(f"{verb}: {display('', str(pause_of(**which)))}.")


@click.command()
@_pause_options
@pass_target
def resume(target: Target, /, **which: Any) -> None:
    """Lift the pause that was given the same options."""
    name = display("", str(pause_of(**which)))
    if not target.ready.jobs.resume(**which):
        raise TaskQueuesError(f"there is no pause of {name}; `taskqueues status` lists the pauses")
    click.echo(f"Resumed: {name}.")


@click.group()
def limits() -> None:
    """Look at the tasks' limits, and override them."""


@limits.command("list")
@json_option
@pass_target
def list_(target: Target, as_json: bool) -> None:
    """List the limits, with the jobs that run under each and that wait for it."""
    found = find_holds(target.db, target.with_tasks.limits._known()).limits
    columns = ["name", "concurrency", "rate", "burst", "per", "running", "waiting"]
    rows = list(map(asdict, found))
    print_rows(rows, [*columns, "overridden_from"], as_json, "No task has a limit.")


@limits.command("set")
@click.argument("name")
@click.option("--concurrency", type=int)
@click.option("--rate", help="Such as 100/m.")
@click.option("--burst", type=int)
@pass_target
def set_(target: Target, /, name: str, **values: Any) -> None:
    """Override what is given of the limit NAME, across deploys, until `reset`."""
    target.with_tasks.limits.set(name, **values)
    click.echo(f"Overrode {name!r}.")


@limits.command()
@click.argument("name")
@pass_target
def reset(target: Target, name: str) -> None:
    """Give the limit NAME back the values that the tasks declare."""
    target.with_tasks.limits.reset(name)
    click.echo(f"Reset {name!r}.")
