"""Run each scenario in a process and on a stack of its own, and print its figures as JSON."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from bench.speed import (
    asyncio_pool,
    everyday,
    fleet,
    flow,
    functions,
    gateway,
    latency,
    operating,
    steady,
    store,
    strain,
    throughput,
    upgrade,
    workflows,
)
from bench.speed.rig import Figures, Rig, rigged

_SCENARIOS: dict[str, Callable[[Rig], Figures]] = {
    "everyday": everyday.table,
    "everyday-events": partial(everyday.table, setup=everyday.Setup(events=True)),
    "everyday-routed": partial(everyday.table, setup=everyday.Setup(is_routed=True)),
    "everyday-far": everyday.far_away,
    "mixes": everyday.mixes,
    "dramatiq": everyday.against_dramatiq,
    "asyncio": asyncio_pool.table,
    "batch-task": throughput.batch_task,
    "producers": throughput.producers,
    "gateway": gateway.gateway,
    "gateway-far": gateway.far_away,
    "many-queues": latency.many_queues,
    "large-chords": workflows.large_chords,
    "functions": functions.functions,
    "suspended": functions.suspended,
    "flow": flow.flow,
    "unruled": flow.unruled,
    "operating": operating.operating,
    "history": operating.history,
    "traced": strain.traced,
    "open-transaction": strain.open_transaction,
    "new-queues": strain.new_queues,
    "connections": strain.connections,
    "tables": store.tables,
    "upgrade": upgrade.upgrade,
    "comparisons": fleet.comparisons,
    "fleet": fleet.fleet,
    "steady": steady.steady,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_SCENARIOS)))
@click.option("--plot", "plot_path", type=Path, help="Where `fleet` draws cost against size.")
def main(names: tuple[str, ...], plot_path: Path | None) -> None:
    if len(names) != 1:
        for name in names or _SCENARIOS:
            plot_option = ["--plot", str(plot_path)] if plot_path else []
            subprocess.run([sys.executable, "-m", "bench.speed", name, *plot_option], check=True)
        return
    for variable in [name for name in os.environ if name.startswith(("TASKQUEUES_", "CELERY_"))]:
        del os.environ[variable]  # never anybody's real servers
    # The fleet's bots poll once, and must still count as live at the end.
    env = {"TASKQUEUES_BOT_TIMEOUT_SECONDS": "3600"} | (
        steady.ENVIRONMENT if "steady" in names else {}
    )
    with rigged(env) as rig:
        figures = _SCENARIOS[names[0]](rig)
    click.echo(json.dumps({names[0]: _rounded(figures)}, indent=2))
    if plot_path and "fleet" in names:
        from bench.speed.plot import plot

        plot(figures, plot_path)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return " ".join(str(_rounded(each)) for each in value)
    return round(value) if value >= 100 else float(f"{value:.3g}")


main()
