"""`taskqueues gateway` and `tokens`."""

import logging
from datetime import timedelta
from pathlib import Path

import click

from taskqueues.cli.arguments import duration, tag_option
from taskqueues.cli.output import json_option, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.gateway import is_installed
from taskqueues.matching.bots import remove_all
from taskqueues.matching.identity import Needs
from taskqueues.model.grants import SENDER_TAG, SEPARATOR, Grant, check_token_name
from taskqueues.model.text import check_name, show
from taskqueues.store import tokens as store
from taskqueues.store.system import is_reserved

# A token's tags become part of the key of each event that it emits, and that key must fit in a
# PostgreSQL index entry.
_MOST_TAGS = 4
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--address", default="127.0.0.1", show_default=True, envvar="TASKQUEUES_GATEWAY_ADDRESS"
)
@click.option(
    "--port",
    default=8555,
    show_default=True,
    type=click.IntRange(0, 65535),
    envvar="TASKQUEUES_GATEWAY_PORT",
)
@click.option("--cert", type=_FILE, help="A certificate chain in PEM, to serve HTTPS.")
@click.option("--key", type=_FILE, help="Its private key, unless that is in the same file.")
@click.option("--behind-proxy", is_flag=True, help="A proxy in front of it provides TLS.")
@pass_target
def gateway(
    target: Target, address: str, port: int, cert: Path | None, key: Path | None, behind_proxy: bool
) -> None:
    """Serve the workers and producers that have only a URL and a token. Run as many as you like."""
    if not is_installed():
        raise TaskQueuesError('the gateway needs its extra: pip install "taskqueues[gateway]"')
    if key and not cert:
        raise click.UsageError("--key needs --cert")
    from taskqueues.gateway.server import serve

    logging.basicConfig(level="INFO", format="[%(asctime)s: %(levelname)s] %(message)s")
    target.with_tasks.limits._declare()
    target.hints.check_url()
    serve(target.app, address, port, cert, key, behind_proxy=behind_proxy)


@click.group()
def tokens() -> None:
    """Make, list and revoke the gateway's tokens."""


@tokens.command()
@click.argument("name")
@click.option("--submit", multiple=True, metavar="TASK", help="A task that it may send, or proj.*")
@click.option("--work", multiple=True, metavar="POOL", help="A pool whose jobs it may take.")
@tag_option
@click.option(
    "--expires", type=duration, metavar="DURATION", help="Such as 90d. By default, never."
)
@pass_target
def create(
    target: Target,
    name: str,
    submit: tuple[str, ...],
    work: tuple[str, ...],
    tags: dict[str, str] | None,
    expires: timedelta | None,
) -> None:
    """Print a new token, which cannot be shown again.

    Every job that the token sends gets its tags, and it can only see jobs that have them.
    """
    if not (submit or work):
        raise click.UsageError("it would allow nothing; give --submit or --work")
    if tags and not submit:
        raise click.UsageError("--tag bounds what a token sends and sees, so it needs --submit")
    if tags and (SENDER_TAG in tags or len(tags) > _MOST_TAGS):
        raise TaskQueuesError(f"give up to {_MOST_TAGS} tags, of which none is {SENDER_TAG!r}")
    for task in submit:
        if is_reserved(check_name(task, "--submit")):
            raise TaskQueuesError(f"{show(task)} is a task of the system, which no token may send")
    pools = sorted({Needs.of({"pool": pool}).dimensions["pool"][0] for pool in work})
    grant = Grant(check_token_name(name), sorted(set(submit)), pools, tags or {})
    token = store.create(target.db, grant, None if expires is None else expires.total_seconds())
    if token is None:
        raise TaskQueuesError(f"there is a token {show(name)}; revoke it, or use another name")
    click.echo(token)


@tokens.command("list")
@json_option
@pass_target
def list_tokens(target: Target, as_json: bool) -> None:
    """Show what each token allows."""
    rows = [grant._asdict() for grant in store.every(target.db)]
    print_rows(rows, Grant._fields, as_json, "There are no tokens.")


@tokens.command()
@click.argument("name")
@pass_target
def revoke(target: Target, name: str) -> None:
    """Have every gateway refuse a token within seconds."""
    # The error does not echo the name, in case the operator pasted the secret token by mistake.
    if not store.revoke(target.db, check_name(name, "the name")):
        raise TaskQueuesError("no token has that name; `tokens list` shows them")
    remove_all(target.db, f"{name}{SEPARATOR}")
    click.echo(f"Revoked {name}.")
