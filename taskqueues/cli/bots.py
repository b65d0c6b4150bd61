"""`taskqueues bots`."""

import click

from taskqueues.cli.arguments import dimension_option
from taskqueues.cli.output import json_option, print_fields, print_json, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.bot_filter import BotFilter
from taskqueues.matching.bots import queues_of
from taskqueues.matching.identity import as_filter
from taskqueues.matching.matcher import bot_id_of
from taskqueues.matching.report import BOT_STATES, ListedBot
from taskqueues.model.dimensions import Normalised
from taskqueues.model.text import printable, show
from taskqueues.ops.wording import bot_conditions, bot_or_unit
from taskqueues.store.queries import runs

_MOST_RUNS = 1000

_device_option = click.option("--device", metavar="NAME=UNIT", help="Only this unit of the bot.")


@click.group()
def bots() -> None:
    """Look at bots, and take them out of service."""


@bots.command("list")
@dimension_option
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(list(BOT_STATES)),
    help="Only the bots in this state. Repeat it to ask for several at once.",
)
@click.option("--limit", default=1000, show_default=True, type=click.IntRange(1, 10**9))
@json_option
@pass_target
def list_(
    target: Target,
    dimensions: Normalised | None,
    states: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """List the bots, or those that have some dimensions, resources or states."""
    found = target.fleet.bots(
        BotFilter(dimensions and as_filter(dimensions), states=states), limit + 1
    )
    rows = [bot if as_json else {**bot, "state": _states(bot)} for bot in found[:limit]]
    columns = ["id", "state", "running", "stopping", "queues", "seen_at", "dimensions"]
    print_rows(
        rows, [*columns, "resources", "in_use"], as_json, "No bot matches." if states else "No bot."
    )
    if len(found) > limit:
        click.echo("There are more; raise --limit to see them.", err=True)
    if as_json:
        return
    for bot in found[:limit]:
        for line in bot["out_of_service"]:
            click.echo(f"\n{printable(line)}")


@bots.command("show")
@click.argument("bot_id")
@json_option
@pass_target
def show_(target: Target, bot_id: str, as_json: bool) -> None:
    """Show a bot, its jobs with their units, its queues and its last rescan."""
    bot = _find(target, bot_id)
    names = sorted(queues_of(target.db, bot["id"]).names)
    jobs = [run._asdict() for run in runs.of_worker(target.db, bot["node"] or "", _MOST_RUNS)]
    if as_json:
        print_json({**bot, "queue_names": names, "jobs": jobs})
        return
    fields = {**bot, "state": bot_conditions(bot), "queue_names": names}
    print_fields({name: value for name, value in fields.items() if name != "rescan_reason"})
    click.echo()
    print_rows(jobs, ["id", "task", "started_at", "stopping", "devices"], False, "It runs nothing.")


@bots.command()
@click.argument("bot_id")
@click.option("--reason", default="")
@_device_option
@click.option("--wait", is_flag=True, help="Return once it has finished what it runs.")
@click.option("--force", is_flag=True, help="Even if no such bot is registered now.")
@pass_target
def quarantine(
    target: Target, bot_id: str, reason: str, device: str | None, wait: bool, force: bool
) -> None:
    """Let a bot or a unit finish what it runs, and give it nothing more, even after a restart."""
    if not force:
        _find(target, bot_id)
    target.ready.matcher.quarantine(bot_id, reason, device=device, wait=wait)
    click.echo(f"Quarantined {bot_or_unit(bot_id, device)}.{' It is idle.' if wait else ''}")


@bots.command()
@click.argument("bot_id")
@_device_option
@pass_target
def release(target: Target, bot_id: str, device: str | None) -> None:
    """End the quarantine or the probation of a bot or a unit."""
    name = bot_or_unit(bot_id, device)
    if not target.ready.matcher.release(bot_id, device=device):
        raise TaskQueuesError(
            f"{name} is not quarantined or on probation; see `taskqueues bots list`"
        )
    click.echo(f"Released {name}.")


@bots.command()
@click.argument("bot_id")
@pass_target
def remove(target: Target, bot_id: str) -> None:
    """Forget a bot now. One that is still running comes back at its next poll."""
    bot = _find(target, bot_id)
    target.ready.matcher.cleanup_after_bot(bot["id"])
    click.echo(f"Removed {show(bot_id)}.")
    if bot["state"] == "quarantined":
        click.echo("Its quarantine stays listed until `taskqueues bots release`.")


def _states(bot: ListedBot) -> list[str]:
    return [*bot_conditions(bot), "remote"] if bot["remote"] else bot_conditions(bot)


def _find(target: Target, bot_id: str) -> ListedBot:
    return target.fleet.bot(bot_id_of(bot_id))
