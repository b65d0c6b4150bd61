"""`taskqueues pause`, `resume` and `limits`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from taskqueues.api.jobs import pause_of
from taskqueues.cli.arguments import dimension_option, tag_option
from taskqueues.cli.output import json_option, print_json, print_rows, print_warning
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import display
from taskqueues.model.near_miss import hint
from taskqueues.ops.flow_control import find_keys, read_flow_control
from taskqueues.ops.typos import key_warning, pause_warning
from taskqueues.ops.wording import limit_or_key, paused_now, rate_with_unit
from taskqueues.store.flow_control import key_limits, limit_pauses, pauses

_KEYS_SHOWN = 20
_key_option = click.option("--key", help="Only for this value of the limit's `per` tag.")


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
    print_warning(pause_warning(target.db, target.fleet, pause_of(**which)))


@click.command()
@_pause_options
@pass_target
def resume(target: Target, /, **which: Any) -> None:
    """Lift the pause that was given the same options."""
    name = display("", str(pause_of(**which)))
    if not target.ready.jobs.resume(**which):
        alike = [
            x for x in map(str, pauses.in_force(target.db).values()) if x.lower() == name.lower()
        ]
        remedy = hint(name, alike, "`taskqueues status` lists the pauses")
        raise TaskQueuesError(f"there is no pause of {name}; {remedy}")
    click.echo(f"Resumed: {name}.")


@click.group()
def limits() -> None:
    """Look at the tasks' limits, and override or pause them."""


@limits.command("list")
@click.option("--key", default="", help="Show only the keys that contain this text.")
@json_option
@pass_target
def list_(target: Target, key: str, as_json: bool) -> None:
    """List the limits, and the keys that have waiting jobs, an override or a pause."""
    known = target.with_tasks.limits._known()
    flow_control = read_flow_control(target.db, target.settings, known)
    keys = list(map(vars, find_keys(target.db, known, flow_control, key)))
    rows = list(map(asdict, flow_control.limits))
    if as_json:
        for row in rows:
            own = [each for each in keys if each["name"] == row["name"]]
            row["keys"] = [x for x in own if x["overridden_from"] or x["paused_seconds"]]
            row["waiting_keys"] = [x for x in own if x["waiting"]]
        print_json(rows)
        return
    rows, keys = ([x | {"rate": rate_with_unit(x["rate"])} for x in each] for each in (rows, keys))
    for row in (*rows, *keys):
        row["overridden_from"] = {k: v or "none" for k, v in row["overridden_from"].items()}
    terms = ["concurrency", "rate", "burst"]
    state = ["running", "waiting", "paused_seconds", "overridden_from"]
    print_rows(rows, ["name", *terms, "per", *state], False, "No task has a limit.")
    if keys or key:
        click.echo()
        none = "No such key has waiting jobs, an override or a pause."
        print_rows(keys[:_KEYS_SHOWN], ["name", "key", *terms, *state], False, none)
    if (more := len(keys) - _KEYS_SHOWN) > 0:
        click.echo(f"{more:,} more; find one with --key, or get all with --json.", err=True)


@limits.command("set")
@click.argument("name")
@_key_option
@click.option("--concurrency", type=int)
@click.option("--rate", help="Such as 100/m.")
@click.option("--burst", type=int)
@pass_target
def set_(target: Target, /, name: str, key: str | None, **values: Any) -> None:
    """Override the given values of the limit NAME. This lasts across deploys, until `reset`."""
    target.with_tasks.limits.set(name, key=key, **values)
    click.echo(f"Overrode {limit_or_key(name, key)}.")
    _warn_of_typo(target, name, key)


@limits.command()
@click.argument("name")
@_key_option
@pass_target
def reset(target: Target, name: str, key: str | None) -> None:
    """Drop the override of the limit NAME, or that of one of its keys."""
    overridden = (
        key_limits.read(target.db, name) if name in target.with_tasks.limits._known() else {}
    )
    target.with_tasks.limits.reset(name, key=key)
    click.echo(f"Reset {limit_or_key(name, key)}.")
    if key and key not in overridden:
        remedy = hint(key, overridden, "`taskqueues limits list` shows the overrides.")
        print_warning(f"That key had no override; {remedy}")


@limits.command("pause")
@click.argument("name")
@click.argument("seconds")
@_key_option
@pass_target
def pause_limit(target: Target, name: str, seconds: str, key: str | None) -> None:
    """Start no job under the limit NAME for SECONDS, such as 30 or 10m. A longer pause stays."""
    target.with_tasks.limits.pause(name, seconds, key=key)
    click.echo(paused_now(target.db, name, key))
    _warn_of_typo(target, name, key)


@limits.command("resume")
@click.argument("name")
@_key_option
@pass_target
def resume_limit(target: Target, name: str, key: str | None) -> None:
    """End the pause of the limit NAME, or that of one of its keys."""
    if not target.with_tasks.limits.resume(name, key=key):
        paused = [x.key for x in limit_pauses.seconds_left(target.db) if x.name == name and x.key]
        remedy = hint(key or "", paused if key else (), "`taskqueues limits list` shows the pauses")
        raise TaskQueuesError(f"there is no pause of {limit_or_key(name, key)}; {remedy}")
    click.echo(f"Resumed {limit_or_key(name, key)}.")


def _warn_of_typo(target: Target, name: str, key: str | None) -> None:
    print_warning(key_warning(target.db, target.with_tasks.limits._known()[name], key))
