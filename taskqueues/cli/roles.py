"""`taskqueues migrate`, `relay` and `flower`: the commands that a deployment runs."""

import logging
import signal

import click

from taskqueues.cli.root import Target, pass_target
from taskqueues.db.schema import REVISION
from taskqueues.relay.service import Relay


@click.command()
@pass_target
def migrate(target: Target) -> None:
    """Create or upgrade the tables. It gives way to other sessions, and says what it waits for.

    It is safe to interrupt, to repeat, and to run from several hosts at once.
    """
    changed = target.app._migrate()
    if (encoding := target.db.encoding) != "UTF8":
        click.echo(
            f"Warning: the database's encoding is {encoding}, not UTF8. Ids, names and dimensions "
            "that it cannot hold are refused, and errors are stored with escapes.",
            err=True,
        )
    click.echo(f"Migrated to revision {REVISION}." if changed else "The schema is up to date.")


@click.command()
@click.option(
    "-l",
    "--loglevel",
    default="INFO",
    show_default=True,
    type=click.Choice(["DEBUG", "INFO", "WARNING", "ERROR"], case_sensitive=False),
)
@pass_target
def relay(target: Target, loglevel: str) -> None:
    """Publish due jobs to the broker, and recover lost ones. Run as many as you like."""
    logging.basicConfig(level=loglevel, format="[%(asctime)s: %(levelname)s] %(message)s")
    target.ready.limits._declare()
    service = Relay(target.app, target.db, target.settings, target.hints)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: service.stop())
    service.run()


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
@pass_target
def flower(target: Target, flower_options: tuple[str, ...]) -> None:
    """Run Flower, with pages for queues, bots, jobs and schedules, and more metrics.

    It takes Flower's own options, such as --port=5555. It listens on loopback unless --address
    says otherwise, which needs --basic_auth or --auth.
    """
    from taskqueues.dashboard.server import serve

    serve(target.with_tasks, target.commands, flower_options)
