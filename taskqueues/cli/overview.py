"""`taskqueues status`, `alive`, `queues`, `explain`, `scale` and `tidy`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TypedDict

import click
from celery.app.control import Control

from taskqueues import liveness
from taskqueues.cli.arguments import dimension_option, resource_option
from taskqueues.cli.output import json_option, print_fields, print_json, print_rows
from taskqueues.cli.root import NEEDS_ATTENTION, Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.matching import tidy as tidying
from taskqueues.matching.criteria import HAS
from taskqueues.matching.identity import Needs, filter_flats
from taskqueues.matching.report import BOT_COUNT_LIMIT, LiveBot
from taskqueues.model.dimensions import Normalised
from taskqueues.model.display import counted, display, duration, spelled
from taskqueues.model.resources import check_amounts
from taskqueues.ops.explain.explanation import Explanation
from taskqueues.ops.job import job_or_none
from taskqueues.ops.snapshot import Roles, take_snapshot, with_workers
from taskqueues.ops.tree import Tree, tree_lines
from taskqueues.ops.wording import bot_states
from taskqueues.store import presence

_REPLY_SECONDS = 5
_MOST_OVERDUE = 10


@click.command()
@click.option(
    "--here",
    type=click.Choice(["relay", "beat", "worker", "gateway"]),
    help="Only check that this role is alive on this host, as a container's health check.",
)
@json_option
@pass_target
def status(target: Target, here: str | None, as_json: bool) -> None:
    """Show the backlog, and whether Redis and every role work. Exits with 3 if one does not."""
    if here:
        count = Roles(target.db).count(here, on_this_host=True)
        click.echo(f"{counted(count, here)} alive on this host.")
        raise SystemExit(0 if count else NEEDS_ATTENTION)
    snapshot = take_snapshot(target.db, target.settings, target.hints, ())
    totals, roles = snapshot.totals(), snapshot.roles.needed(target.commands)
    broker_error, failing = snapshot.broker_error, snapshot.roles.failing_relays()
    limits, pauses = snapshot.flow_control.limits, snapshot.flow_control.pauses
    versions = presence.versions(target.db, target.settings.bot_silent_seconds)
    stuck = sorted(snapshot.roles.stuck_workers().values())
    has_trouble = broker_error or failing or stuck or snapshot.lost_messages
    healthy = not has_trouble and all(role.alive for role in roles)
    if as_json:
        listed = [{**asdict(role), "remedy": None if role.alive else role.remedy} for role in roles]
        trouble = {
            "broker_error": broker_error,
            "failing_relays": failing,
            "stuck_workers": stuck,
            "lost_messages": snapshot.lost_messages,
            "long_runs": [each._asdict() for each in snapshot.long_runs],
            "long_waits": [each._asdict() for each in snapshot.long_waits],
        }
        flow_control = {
            "limits": list(map(asdict, limits)),
            "pauses": [each.as_row() for each in pauses],
        }
        out_of_service = {"out_of_service": [each._asdict() for each in snapshot.out_of_service]}
        alive_roles = {"roles": listed, "versions": versions}
        print_json(
            {
                "healthy": healthy,
                **totals,
                **alive_roles,
                **trouble,
                **flow_control,
                **out_of_service,
            }
        )
    else:
        states = {
            role.name: f"{role.alive} alive" if role.alive else f"NOT RUNNING; start: {role.remedy}"
            for role in roles
        }
        print_fields({**totals, "broker": broker_error or "answers", **states})
        if versions:
            click.echo("\nVersions:")
            print_fields(
                {
                    role: ", ".join(f"{count} on {version}" for version, count in counts.items())
                    for role, counts in versions.items()
                }
            )
        for relay in failing:
            click.echo(f"\nA relay is FAILING: {display('', relay)}")
        overdue = (*snapshot.long_runs[:_MOST_OVERDUE], *snapshot.long_waits[:_MOST_OVERDUE])
        for each in (*stuck, *overdue, *snapshot.lost_messages, *snapshot.out_of_service):
            click.echo(f"\n{display('', str(each))}")
        for paused in pauses:
            jobs = counted(paused.waiting, "job")
            click.echo(f"\nPaused, with {jobs} waiting: {display('', str(paused.pause))}")
        for limit in filter(lambda each: each.waiting, limits):
            click.echo(f"\nThe limit {limit.name!r} holds back {counted(limit.waiting, 'job')}.")
        if totals["stopping"]:
            click.echo(
                "\nSome cancelled jobs still run; see `taskqueues jobs list --state cancelled`."
            )
        if totals["silent_bots"]:
            click.echo("\nSome bots have missed their polls; see `taskqueues bots list`.")
        if totals["unserved"]:
            click.echo("\nSome jobs have no worker that can run them; see `taskqueues queues`.")
    raise SystemExit(0 if healthy else NEEDS_ATTENTION)


@click.command()
def alive() -> None:
    """Check this host's workers, as a liveness probe. Exits with 3 if none runs, or one is stuck.

    It needs no app and no server.
    """
    raise SystemExit(liveness.check())


@click.command()
@click.option("--limit", default=100, show_default=True, type=click.IntRange(1))
@json_option
@pass_target
def queues(target: Target, limit: int, as_json: bool) -> None:
    """List the queues: those that nobody serves first, then by backlog."""
    snapshot = take_snapshot(target.db, target.settings, target.hints, ())
    shown = snapshot.queues[:limit]
    rows = list(map(asdict, with_workers(target.db, target.settings, snapshot.roles, shown)))
    for row in [] if as_json else rows:
        plain = f"queue {row['name']}" if row["name"] else "a slice"
        row["needs"] = spelled(row["dimensions"]) if row["dimensions"] else plain
        more = "+" if row["workers"] == BOT_COUNT_LIMIT else ""
        nobody = "UNSERVED" if row["waiting"] else "nobody"
        row["workers"] = f"{row['workers']}{more}" if row["served"] else nobody
        row["busy"] = None if row["busy"] is None else f"{row['busy']:.0%}"
        if row["silent"]:
            row["workers"] += f" ({row['silent']} silent)"
    columns = ["needs", "workers", "waiting", "held", "running", "delayed", "oldest_wait_seconds"]
    columns += ["busy", "backlog_seconds", "workers_needed"]
    print_rows(rows, columns, as_json, "No queue has arisen yet.")
    if len(snapshot.queues) > limit:
        click.echo(f"{len(snapshot.queues) - limit:,} more; raise --limit to see them.", err=True)


@click.command()
@click.argument("job_id", required=False)
@dimension_option
@resource_option
@json_option
@pass_target
def explain(
    target: Target,
    job_id: str | None,
    dimensions: Normalised | None,
    resources: object,
    as_json: bool,
) -> None:
    """Say why a job or a workflow waits, or who could serve some dimensions.

    Exits with 3 if it is blocked.
    """
    if (job_id is None) == (dimensions is None and resources is None):
        raise click.UsageError("give a JOB_ID or --dimension, and not both")
    tree = None
    if job_id is None:
        needs = Needs.of(dimensions or {}).refined(None, check_amounts(resources or {}))
        why = target.explainer.needs(needs)
    elif job := job_or_none(target.db, job_id):
        why = target.explainer.job(job)
    else:
        why, tree = target.explainer.workflow(job_id), Tree(target.db, job_id)
    if as_json:
        print_json(asdict(why) | ({"workflow": tree.shape} if tree else {}))
    else:
        if tree:
            print_tree(tree)
            click.echo()
        print_explanation(why)
    raise SystemExit(NEEDS_ATTENTION if why.blocked else 0)


def print_tree(tree: Tree) -> None:
    click.echo("\n".join(map(str, tree_lines(tree.shape))))


def print_explanation(why: Explanation) -> None:
    for line in (why.summary, *why.hints):
        click.echo(display("", line))
    for job in why.jobs:
        click.echo(display("", f"  {job.task}  {job.state}  {job.id}"))
        click.echo(display("", f"    {job.summary}"))
    if why.more_jobs:
        click.echo(f"  and {why.more_jobs:,} more")
    if why.matching_bots:
        bots = [
            f"{bot} (silent for {duration(why.silent_bots[bot])})"
            if bot in why.silent_bots
            else bot
            for bot in sorted(why.matching_bots, key=lambda bot: bot not in why.silent_bots)
        ]
        click.echo(f"Bots: {display('', bots[:10])}")
    if why.nearest:
        click.echo()
        rows = [
            {
                "nearest_bots": bot.id,
                "state": bot_states(bot.state, why.silent_bots.get(bot.id)),
                "lacks": bot.lacks,
                "has_instead": bot.has,
            }
            for bot in why.nearest
        ]
        print_rows(rows, ["nearest_bots", "state", "lacks", "has_instead"], False, "")
    if why.remedy:
        click.echo(f"\nTo get it running: {display('', why.remedy)}")


@click.command()
@dimension_option
@click.option(
    "--by", type=click.IntRange(-1000, 1000), help="Processes to add; negative to remove."
)
@click.option("--to", type=click.IntRange(1, 1000), help="Processes for each worker to have.")
@json_option
@pass_target
def scale(
    target: Target, dimensions: Normalised | None, by: int | None, to: int | None, as_json: bool
) -> None:
    """Resize the running workers that have some dimensions, in any pool, until they restart.

    Exits with 3 if one could not be resized.
    """
    if not dimensions or (by is None) == (to is None):
        raise click.UsageError("give --dimension, and one of --by and --to")
    bots = target.fleet.having(filter_flats(dimensions), how=HAS)
    target.hints.ping()  # if Redis is down, Celery's remote control would wait for ever
    rows = _resize_workers(target.app.control, bots, by=by, to=to)
    if not rows:
        raise TaskQueuesError("no live worker has those dimensions; see `taskqueues bots list`")
    print_rows(rows, ["worker", "before", "after", "error"], as_json, "")
    raise SystemExit(NEEDS_ATTENTION if any(row["error"] for row in rows) else 0)


@click.command()
@json_option
@pass_target
def tidy(target: Target, as_json: bool) -> None:
    """Remove expired queues and dead bots now. Beat also schedules this every minute."""
    done = tidying.tidy(target.db, target.settings, target.hints)
    if as_json:
        print_json(done._asdict())
    else:
        click.echo(f"Removed {counted(done.queues, 'queue')} and {counted(done.bots, 'bot')}.")


class Resized(TypedDict):
    worker: str
    before: int | None
    after: int | None
    error: str | None


def _resize_workers(
    control: Control, bots: Sequence[LiveBot], *, by: int | None, to: int | None
) -> list[Resized]:
    """Resize each bot's pool through Celery's remote control, and return one row per worker."""
    nodes = sorted({bot.node for bot in bots if bot.node})
    if not nodes:
        return []
    stats = control.inspect(nodes, timeout=_REPLY_SECONDS).stats() or {}
    outcomes: list[Resized] = []
    for node in nodes:
        pool = stats.get(node, {}).get("pool", {})
        # Count the processes if we can: "max-concurrency" is only the size that the pool started
        # with.
        before, error = len(pool.get("processes", ())) or pool.get("max-concurrency"), None
        after = before and max(to or before + (by or 0), 1)
        if before is None:
            error = "it did not answer"
        elif "prefork" not in pool.get("implementation", ""):
            error = "only a prefork pool can be resized"
        elif after != before:
            resize = control.pool_grow if after > before else control.pool_shrink
            replies = resize(abs(after - before), [node], reply=True, timeout=_REPLY_SECONDS)
            error = replies[0][node].get("error") if replies else "it did not answer"
        outcomes.append(
            {"worker": node, "before": before, "after": None if error else after, "error": error}
        )
    return outcomes
