"""`taskqueues gateway` and `tokens`."""

import logging
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import click

from taskqueues.cli.arguments import duration, tag_option
from taskqueues.cli.output import json_option, print_rows
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError, refuse_on_windows
from taskqueues.gateway import is_installed
from taskqueues.matching.bots import remove_all
from taskqueues.matching.identity import Needs
from taskqueues.model.grants import SENDER_TAG, SEPARATOR, Grant, check_token_name
from taskqueues.model.tags import check_word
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
    refuse_on_windows(
        "`taskqueues gateway`", "run it on Linux, where clients on Windows can use it"
    )
    if not is_installed():
        raise TaskQueuesError('the gateway needs its extra: pip install "taskqueues[gateway]"')
    if key and not cert:
        raise click.UsageError("--key needs --cert")
    from taskqueues.gateway.server import serve

    logging.basicConfig(level="INFO", format="[%(asctime)s: %(levelname)s] %(message)s")
    target.with_tasks.limits._declare()
    target.hints.check_supported()
    serve(target.app, address, port, cert, key, behind_proxy=behind_proxy)


@click.group()
def tokens() -> None:
    """Make, change, list and revoke the gateway's tokens."""


def _rights_options(command: Callable[..., None]) -> Callable[..., None]:
    def bound(flag: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
        default = Grant._field_defaults[flag.removeprefix("--").replace("-", "_")]
        kind = click.IntRange(1, 2**30)
        return click.option(flag, type=kind, default=default, show_default=True, help=what)

    def several(*names: str, metavar: str, what: str) -> Any:
        return click.option(*names, multiple=True, metavar=metavar, help=what)

    options = (
        several("--submit", "tasks", metavar="TASK", what="A task that it may send, or proj.*"),
        several("--work", "pools", metavar="POOL", what="A pool whose jobs it may take."),
        several("--pool", "send_pools", metavar="POOL", what="A pool to which it may send jobs."),
        several("--may-tag", metavar="KEY", what="A tag that it may set to any value."),
        click.option(
            "--priority", type=click.IntRange(0, 9), help="The most urgent that it may ask for."
        ),
        click.option("--any-resources", is_flag=True, help="It may ask for less than a task's."),
        click.option(
            "--time-limit",
            type=duration,
            metavar="DURATION",
            help="The longest that it may give a task which has none in the gateway's app.",
        ),
        bound("--max-waiting", "The most jobs that it may have waiting."),
        bound("--max-bots", "The most bots that it may have."),
        bound(
            "--max-queues", "The most sets of dimensions and resources that it may use in a day."
        ),
        click.option(
            "--max-park",
            type=duration,
            default="30d",
            show_default=True,
            metavar="DURATION",
            help="The longest sleep or retry delay of its workers' jobs.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _grant_of(name: str, tags: dict[str, str], rights: dict[str, Any]) -> Grant:
    if not (rights["tasks"] or rights["pools"]):
        raise click.UsageError("it would allow nothing; give --submit or --work")
    if not rights["tasks"] and (tags or rights["send_pools"] or rights["may_tag"]):
        raise click.UsageError("each of --tag, --pool and --may-tag needs --submit")
    if SENDER_TAG in (*tags, *rights["may_tag"]) or len(tags) > _MOST_TAGS:
        raise TaskQueuesError(f"give up to {_MOST_TAGS} tags, of which none is {SENDER_TAG!r}")
    for task in rights["tasks"]:
        if is_reserved(check_name(task, "--submit")):
            raise TaskQueuesError(f"{show(task)} is a task of the system, which no token may send")
    checked: dict[str, Any] = {
        which: sorted({Needs.of({"pool": pool}).dimensions["pool"][0] for pool in rights[which]})
        for which in ("pools", "send_pools")
    }
    checked["tasks"] = sorted(set(rights["tasks"]))
    checked["may_tag"] = sorted({check_word(key, "--may-tag") for key in rights["may_tag"]})
    checked["max_park"] = rights["max_park"].total_seconds()
    checked["time_limit"] = rights["time_limit"] and rights["time_limit"].total_seconds()
    return Grant(check_token_name(name), tags=tags, **rights | checked)


def _no_such_token() -> TaskQueuesError:
    """It does not echo the name, in case the operator has pasted the secret by mistake."""
    return TaskQueuesError("no token has that name; `tokens list` shows them")


@tokens.command()
@click.argument("name")
@_rights_options
@tag_option
@click.option(
    "--expires", type=duration, metavar="DURATION", help="Such as 90d. By default, never."
)
@pass_target
def create(
    target: Target,
    /,
    name: str,
    tags: dict[str, str] | None,
    expires: timedelta | None,
    **rights: Any,
) -> None:
    """Print a new token, which cannot be shown again.

    Every job that the token sends gets its tags, and it can only see jobs that have them.
    """
    grant = _grant_of(name, tags or {}, rights)
    token = store.create(target.db, grant, None if expires is None else expires.total_seconds())
    if token is None:
        raise TaskQueuesError(f"there is a token {show(name)}; rotate it, or use another name")
    click.echo(token)


@tokens.command()
@click.argument("name")
@_rights_options
@pass_target
def update(target: Target, /, name: str, **rights: Any) -> None:
    """Replace all of a token's rights with these. Its secret, tags and expiry stay."""
    if not (found := [grant for grant in store.every(target.db) if grant.name == name]):
        raise _no_such_token()
    store.update(target.db, _grant_of(name, found[0].tags, rights))
    click.echo(f"Updated {name}.")


@tokens.command()
@click.argument("name")
@click.option(
    "--overlap",
    type=duration,
    default="1h",
    show_default=True,
    metavar="DURATION",
    help="How long the old token goes on working.",
)
@pass_target
def rotate(target: Target, name: str, overlap: timedelta) -> None:
    """Print a new secret for a token. It keeps its rights, its jobs and its bots."""
    if not (
        token := store.rotate(target.db, check_name(name, "the name"), overlap.total_seconds())
    ):
        raise _no_such_token()
    click.echo(token)


@tokens.command("list")
@json_option
@pass_target
def list_tokens(target: Target, as_json: bool) -> None:
    """Show what each token allows."""
    rows = [grant._asdict() for grant in store.every(target.db)]
    columns = ["name", "tasks", "pools", "send_pools", "tags", "may_tag", "expires_at"]
    print_rows(rows, columns, as_json, "There are no tokens.")


@tokens.command()
@click.argument("name")
@pass_target
def revoke(target: Target, name: str) -> None:
    """Have every gateway refuse a token within seconds."""
    if not target.db.transact(partial(store.revoke, name=check_name(name, "the name"))):
        raise _no_such_token()
    remove_all(target.db, f"{name}{SEPARATOR}")
    click.echo(f"Revoked {name}.")
