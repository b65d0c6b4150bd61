"""`taskqueues cron`."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import click
from kombu.utils.json import dumps

from taskqueues.cli.arguments import call_options, duration, moment, tag_option
from taskqueues.cli.output import json_option, print_fields, print_json, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.cron.definition import CATCH_UP, OVERLAP
from taskqueues.cron.dialects import warn_of_doubts
from taskqueues.cron.lookup import crons_tagged
from taskqueues.cron.report import cron_states, list_crons, list_slots
from taskqueues.cron.schedule import find_zone, parse_schedule
from taskqueues.db import clock

_timezone_option = click.option("--timezone", default="UTC", show_default=True)


@click.group()
def cron() -> None:
    """Manage cron jobs. Times are ISO 8601, in UTC unless they say otherwise."""


@cron.command("list")
@click.argument("name", required=False)
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 10**6))
@tag_option
@click.option("--failing", is_flag=True, help="Only those whose latest run went wrong.")
@json_option
@pass_target
def list_(
    target: Target,
    name: str | None,
    limit: int,
    tags: dict[str, str] | None,
    failing: bool,
    as_json: bool,
) -> None:
    """List the cron jobs, failing ones first, or the latest slots of the one called NAME."""
    if name is None:
        crons = [each for each in list_crons(target.db) if each["failing"] or not failing]
        none = "No cron job is failing." if failing else "There is no cron job."
        if tags:
            names = {each.name for each in crons_tagged(target.db, tags)}
            crons = [each for each in crons if each["name"] in names]
            none = f"No {'failing ' if failing else ''}cron job has these tags."
        columns = ["name", "state", "schedule", "timezone", "task", "next_at", "lag_seconds"]
        print_rows(
            [each if as_json else {**each, "state": cron_states(each)} for each in crons],
            [*columns, "last_slot", "last_state", "last_outcome"],
            as_json,
            none,
        )
    elif tags or failing:
        raise click.UsageError(f"give either NAME or {'--tag' if tags else '--failing'}")
    else:
        slots = list_slots(target.db, target.ready.crons.get(name).name, limit)
        print_rows(slots, ["slot", "origin", "state", "job_id", "reason"], as_json, "No slot yet.")


@cron.command()
@click.argument("name")
@json_option
@pass_target
def show(target: Target, name: str, as_json: bool) -> None:
    """Show the schedule, task, arguments and tags of NAME."""
    fields = asdict(target.ready.crons.get(name))
    # Arguments can be of types that plain JSON lacks, such as UUID.
    for part in ("args", "kwargs"):
        fields[part] = json.loads(dumps(fields[part])) if as_json else repr(fields[part])
    if as_json:
        print_json(fields)
    else:
        print_fields(fields)


@cron.command()
@click.argument("name")
@click.argument("schedule")
@click.argument("task")
@call_options
@_timezone_option
@click.option("--catch-up", type=click.Choice(CATCH_UP), default="latest", show_default=True)
@click.option("--overlap", type=click.Choice(OVERLAP), default="skip", show_default=True)
@click.option("--jitter", type=duration, default="0s", help="Run up to this long after each slot.")
@pass_target
def start(
    target: Target, /, name: str, schedule: str, task: str, args: Any, kwargs: Any, **options: Any
) -> None:
    """Create or change the cron job NAME, which runs TASK on SCHEDULE."""
    target.ready.crons.start(name, schedule, target.signature(task, args, kwargs), **options)
    click.echo(f"Started {name!r}.")
    _print_reading(schedule, options["timezone"], clock.now(target.db), 3, False)


@cron.command()
@click.argument("name")
@pass_target
def pause(target: Target, name: str) -> None:
    """Start no more runs of NAME."""
    target.ready.crons.pause(name)
    click.echo(f"Paused {name!r}.")


@cron.command()
@click.argument("name")
@pass_target
def resume(target: Target, name: str) -> None:
    """Resume NAME. Slots that passed during the pause are not run."""
    target.ready.crons.resume(name)
    click.echo(f"Resumed {name!r}.")


@cron.command()
@click.argument("name")
@pass_target
def trigger(target: Target, name: str) -> None:
    """Run NAME now, and print the run's job id."""
    click.echo(target.ready.crons.trigger(name).id)


@cron.command()
@click.argument("name")
@click.argument("start", type=moment)
@click.argument("end", type=moment)
@click.option("--force", is_flag=True, help="Also run slots that are too old to be on record.")
@pass_target
def backfill(target: Target, name: str, start: datetime, end: datetime, force: bool) -> None:
    """Run the slots of NAME from START to END that have not run, one after another."""
    click.echo(f"Slots to run: {target.ready.crons.backfill(name, start, end, force=force)}.")


@cron.command()
@click.argument("name")
@pass_target
def remove(target: Target, name: str) -> None:
    """Forget NAME and its record of slots."""
    target.ready.crons.remove(name)
    click.echo(f"Removed {name!r}.")


@cron.command("next")
@click.argument("schedule")
@_timezone_option
@click.option("--after", type=moment, help="Count from this time and not from now.")
@click.option("-n", "--count", default=5, show_default=True, type=click.IntRange(1, 10_000))
@json_option
def next_(schedule: str, timezone: str, after: datetime | None, count: int, as_json: bool) -> None:
    """Show how SCHEDULE is read, and its coming times. This needs no database."""
    _print_reading(
        schedule, timezone, after or datetime.now(UTC).replace(microsecond=0), count, as_json
    )
    warn_of_doubts(schedule)


def _print_reading(
    schedule: str, timezone: str, after: datetime, count: int, as_json: bool
) -> None:
    """Print how the schedule was understood, and its next `count` times."""
    parsed = parse_schedule(schedule, timezone)
    time: datetime | None = after
    times: list[datetime] = []
    horizon = datetime(8000, 1, 1, tzinfo=UTC)
    while len(times) < count and time and time < horizon and (time := parsed.next(time, time)):
        times.append(time)
    if as_json:
        print_json({"reading": parsed._reading(), "next": times})
        return
    click.echo(f"Read as: {parsed._reading()}")
    for time in times:
        click.echo(f"{time.astimezone(find_zone(timezone)):%a %Y-%m-%d %H:%M:%S %Z}")
    if len(times) < count:
        click.echo("Never again." if times else "Never.")
