"""`taskqueues stats`."""

import click

from taskqueues.cli.output import json_option, print_json, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.db import clock
from taskqueues.model.display import precise_duration
from taskqueues.model.histogram import Histogram
from taskqueues.model.parsing.durations import parse_duration
from taskqueues.ops.trends import lateness, trends
from taskqueues.store.stats.tables import KINDS


@click.command()
@click.option("--by", type=click.Choice(KINDS), default="task", show_default=True)
@click.option("--since", default="1h", show_default=True, help="How far back, such as 6h or 30d.")
@click.option("--compare", help="Compare with the same period this much earlier, such as 1d.")
@json_option
@pass_target
def stats(target: Target, by: str, since: str, compare: str | None, as_json: bool) -> None:
    """Show how many jobs have ended, and how long they waited and ran.

    With --compare, what has changed most comes first.
    """
    seconds = parse_duration(since, "--since").total_seconds()
    earlier = parse_duration(compare, "--compare").total_seconds() if compare else 0
    now = clock.now(target.db)
    found = trends(target.db, by, now, seconds, earlier)
    if late := lateness(target.db, target.settings, now):
        click.echo(late, err=True)
    if as_json:
        print_json([each.as_json() for each in found])
        return
    rows = [
        {by: each.label, "change": each.change.text, "backlog": each.now.backlog}
        | {name: getattr(each.now, name) for name in ("succeeded", "failed", "retried", "expired")}
        | _spread("wait", each.now.waits)
        | _spread("run", each.now.runs)
        for each in found
    ]
    hidden = {"change": not compare, "backlog": by == "task"}
    columns = [name for name in (rows[0] if rows else ()) if not hidden.get(name)]
    print_rows(rows, columns, False, f"No job has ended in the last {since.strip()}.")
    if compare and found and not found[0].before:
        click.echo("There is no history for the earlier period.", err=True)


def _spread(name: str, times: Histogram) -> dict[str, str | None]:
    found = {"p50": times.percentile(50), "p95": times.percentile(95), "max": times.longest}
    return {
        f"{name}_{k}": precise_duration(v or 0) if times.count else None for k, v in found.items()
    }
