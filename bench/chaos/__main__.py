"""Run the load and the faults, then count from the ledger alone."""

import os
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import click
from sqlalchemy import text

from bench.chaos import functions, remote, units
from bench.chaos.balancer import balancing
from bench.chaos.faults import Saboteur
from bench.chaos.load import BOTS, BROKEN_BOT, CARDS, PLAIN_WORKERS, REMOTE_BOTS, Producer
from bench.chaos.proxy import Proxy
from bench.chaos.starved import MOST_PASSES, passes
from bench.chaos.tasks import (
    APP_PATH,
    BROKEN,
    BURST,
    CONCURRENCY,
    GUARD_OFF,
    LEASES,
    LEDGER,
    RATE,
    app,
)
from bench.chaos.trouble import hot_standby
from bench.remote_access import free_port, token_only
from taskqueues.local.account import passable_folder, private_folder
from taskqueues.local.stack import DATABASE_URL, Stack, local_stack

_LEASE = 3
_STALL_SECONDS = 90
_GUARDS = [
    "audit",
    "calls",
    "checkpoints",
    "events",
    "limits",
    "programs",
    "steps",
    "turns",
    "units",
]

_VERDICT = text("""
    WITH seen AS (
        SELECT label, count(*) AS times, array_agg(worker) AS ran_on, min(at) AS first
        FROM chaos_effects GROUP BY label)
    SELECT count(workers) AS committed,
        count(*) FILTER (WHERE workers IS NOT NULL AND times > 0) AS finished,
        count(*) FILTER (WHERE times IS NULL) AS lost,
        count(*) FILTER (WHERE times > 1) AS doubled,
        count(*) FILTER (WHERE NOT ran_on <@ workers) AS misrouted,
        count(*) FILTER (WHERE first < not_before) AS early,
        count(*) FILTER (WHERE workers IS NULL) AS "ran though rolled back"
    FROM chaos_orders FULL JOIN seen USING (label)
""")
_BEFORE_A_MEMBER = text("""
    SELECT count(DISTINCT label) FROM chaos_orders JOIN chaos_effects AS body USING (label),
        unnest(after) AS member (name)
    WHERE NOT EXISTS (SELECT FROM chaos_effects WHERE label = member.name AND at < body.at)
""")
_OVER_A_LIMIT = text(f"""
    SELECT count(*) FROM (
        SELECT change, sum(change) OVER (PARTITION BY tenant ORDER BY at) AS held,
            count(*) FILTER (WHERE change > 0) OVER (ORDER BY at RANGE '1 second' PRECEDING) AS pace
        FROM chaos_leases) AS claims
    WHERE change > 0 AND (held > {CONCURRENCY} OR pace > {RATE + BURST})
""")
_STEPS = text("""
    SELECT count(*) FILTER (WHERE step < due) AS repeated,
        count(*) FILTER (WHERE step > due) AS skipped,
        count(*) FILTER (WHERE step > 0 AND attempt <> last_attempt) AS resumed
    FROM (
        SELECT step, attempt, lag(step, 1, -1) OVER job + 1 AS due,
            lag(attempt) OVER job AS last_attempt
        FROM chaos_steps WINDOW job AS (PARTITION BY label ORDER BY at)) AS steps
""")
_FAILED = text("""
    SELECT count(*) FROM taskqueues.ended_jobs WHERE state <> 'succeeded' AND task ^@ 'chaos.'
""")
_UNFINISHED = text("SELECT count(*) FROM taskqueues.live_jobs WHERE task ^@ 'chaos'")


@click.command()
@click.option("--jobs", default=100_000, show_default=True)
@click.option("--faults", default=100, show_default=True)
@click.option("--seed", default=1, show_default=True, help="It fixes the draws, not the timing.")
@click.option("--minutes", default=90.0, show_default=True, help="Give up after this long.")
@click.option("--off", type=click.Choice(_GUARDS), help="Turn this guard off.")
@click.option("--only", multiple=True, help="Do faults only to parts whose names start so.")
@click.option("--logs", type=click.Path(path_type=Path), help="Copy the roles' logs here.")
def main(
    jobs: int,
    faults: int,
    seed: int,
    minutes: float,
    off: str | None,
    only: tuple[str, ...],
    logs: Path | None,
) -> None:
    for name in [name for name in os.environ if name.startswith(("TASKQUEUES_", "CELERY_"))]:
        del os.environ[name]  # never anybody's real servers
    # A script's background command ignores SIGQUIT, and so would a worker that is still starting.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    env = {
        "TASKQUEUES_LEASE_SECONDS": str(_LEASE),
        "TASKQUEUES_TIDY_SECONDS": "5",
        "TASKQUEUES_PRUNE_SECONDS": "5",
        "TASKQUEUES_KEEP_SUCCEEDED_SECONDS": "30",
        GUARD_OFF: off or "",
    }
    with local_stack(app, APP_PATH, env=env) as stack, ExitStack() as undo:
        assert stack.postgres
        folder = passable_folder(stack.folder / "standby")
        standby = undo.enter_context(hot_standby(stack.postgres, folder))
        proxy = undo.enter_context(closing(Proxy(stack.postgres)))
        undo.callback(lambda: stack.retire(stack.roles))
        stack.env[DATABASE_URL] = proxy.url(stack.postgres.url())
        stack.env[units.FOLDER] = str(ledger := passable_folder(stack.folder / "units"))
        (failures := ledger / "failures").touch()
        _start(stack, failures)
        _start_remote(stack, undo)
        for limit in ("each", "all") if off == "limits" else ():
            app.limits.set(limit, concurrency=1000, rate=1000, burst=1000)
        saboteur = Saboteur(stack, proxy, standby, seed, _LEASE, only)
        began = time.monotonic()
        _run(stack, saboteur, jobs, faults, seed, deadline=began + minutes * 60)
        with app.engine.connect() as connection:
            counts = dict(connection.execute(_VERDICT).one()._mapping)
            counts["early"] += connection.scalar(_BEFORE_A_MEMBER)
            counts["over a limit"] = connection.scalar(_OVER_A_LIMIT)
            counts["failed though sound"] = connection.scalar(_FAILED)
            counts["never ended"] = connection.scalar(_UNFINISHED)
            steps = connection.execute(_STEPS).one()
            counts["lost"] += steps.skipped
            counts["checkpoints that went backwards"] = steps.repeated
            for name, found in (
                *functions.count(connection).items(),
                *remote.count(connection, ledger).items(),
            ):
                counts[name] = counts.get(name, 0) + found
            functions_done = functions.summary(connection)
            passed_by = passes(connection)
        counts["starved"] = sum(each > MOST_PASSES for each in passed_by)
        counts |= units.count(ledger)
        remote_done = remote.summary(ledger)
        broken = failures.stat().st_size
        if logs:
            shutil.copytree(stack.logs, logs, dirs_exist_ok=True)

    counts["unexpected exits"] = len(saboteur.unexpected_exits)
    counts["hung after SIGQUIT"] = len(saboteur.hung)
    click.echo(f"\n{saboteur.done.total()} faults in {time.monotonic() - began:.0f} s")
    click.echo(", ".join(f"{fault} {count}" for fault, count in sorted(saboteur.done.items())))
    click.echo(f"The first job of a line was passed by at most {max(passed_by, default=0):,}")
    click.echo(f"{steps.resumed:,} attempts went on from a checkpoint")
    click.echo(functions_done)
    click.echo(remote_done)
    click.echo(f"The broken bot failed {broken:,} attempts")
    for line in [
        *saboteur.unexpected_exits,
        *saboteur.hung,
        *(f"{n:>9,} {name}" for name, n in counts.items()),
    ]:
        click.echo(line)
    fell_short = counts.pop("committed") < jobs or saboteur.done.total() < faults
    del counts["finished"]
    sys.exit(1 if fell_short or any(counts.values()) else 0)


def _start(stack: Stack, failures: Path) -> None:
    with app.engine.begin() as connection:
        connection.exec_driver_sql(f"{LEDGER}; {LEASES}; {functions.LEDGER}; {remote.LEDGER}")
    stack.relay("relay1")
    stack.relay("relay2")
    stack.beat()
    stack.system_worker()
    stack.wait_ready()
    quiet = "--loglevel=WARNING"
    sizes = {"prefork": 2, "threads": 2, "asyncio": 100}
    for name, (pool, size) in zip(PLAIN_WORKERS, sizes.items(), strict=True):
        stack.worker(name, f"--concurrency={size}", f"--pool={pool}", "-Q", "celery", quiet)
    for (name, pairs), pool in zip(BOTS.items(), ("prefork", "prefork", "solo"), strict=True):
        flags = [f"--dimension={pair}" for pair in pairs]
        flags += [f"--device=card={number}" for number in range(CARDS[name])]
        stack.worker(
            name, "--concurrency=2", f"--pool={pool}", *flags, quiet, env=_host(stack, name)
        )
    flags = [f"--dimension={pair}" for pair in BROKEN_BOT]
    stack.worker("broken", "--pool=solo", *flags, quiet, env={BROKEN: str(failures)})


def _host(stack: Stack, name: str) -> dict[str, str]:
    """Each bot stands for a machine, and a machine's workers lock their devices in TMPDIR."""
    return {"TMPDIR": str(private_folder(stack.folder / name))}


def _start_remote(stack: Stack, undo: ExitStack) -> None:
    ports = []
    for name in ("gateway1", "gateway2"):
        ports.append(free_port())
        stack.gateway(ports[-1], name).wait_ready()
    port = undo.enter_context(balancing(ports))
    for name, (pools, flags) in REMOTE_BOTS.items():
        env = token_only(app, port, name, *pools) | _host(stack, name)
        stack.worker(name, "--concurrency=2", *flags, "--loglevel=WARNING", env=env)


def _run(
    stack: Stack, saboteur: Saboteur, jobs: int, faults: int, seed: int, deadline: float
) -> None:
    producer = Producer(jobs, seed)
    producer.start()
    progress, progressed_at, reported = (0, 0), time.monotonic(), 0
    while time.monotonic() < min(deadline, progressed_at + _STALL_SECONDS):
        saboteur.heal()
        owed = min(faults, faults * producer.effects // max(jobs * 9 // 10, 1))
        if saboteur.done.total() < owed:
            saboteur.strike()
        if progress != (progress := (producer.effects, saboteur.done.total())):
            progressed_at = time.monotonic()
        if producer.effects >= reported + jobs // 20:
            reported = producer.effects
            click.echo(f"{reported:,} jobs finished, {saboteur.done.total()} faults")
        done = producer.effects >= producer.committed >= jobs and saboteur.done.total() >= faults
        # Stay on until every part is back, since a late worker is what would double an effect.
        if done and saboteur.has_healed_all and time.monotonic() > progressed_at + 5 * _LEASE:
            break
        time.sleep(0.1)
    producer.stopping.set()
    assert stack.postgres
    stack.postgres.wait_ready()


main()
