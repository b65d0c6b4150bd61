"""`taskqueues up` and `demo`, which run the local stack."""

import hashlib
import os
import secrets
import shlex
import time
from contextlib import suppress
from pathlib import Path

import click

from taskqueues import gateway
from taskqueues.cli.output import console, print_warning
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import refuse_on_windows


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to keep the data. The default is a folder for this app and working folder.",
)
@pass_target
def up(target: Target, data_dir: Path | None) -> None:
    """Run PostgreSQL, Redis, a relay, beat, a system worker and Flower, until Ctrl-C.

    A server whose URL is already set is used, not started. With its extra, the gateway runs too.
    """
    refuse_on_windows(
        "`taskqueues up`",
        "run the servers, a relay and beat on Linux, "
        "and set TASKQUEUES_DATABASE_URL and TASKQUEUES_BROKER_URL here",
    )
    from taskqueues.local.account import private_folder, state_folder
    from taskqueues.local.addresses import KeptPort
    from taskqueues.local.stack import address_of, local_stack, url_of

    project = hashlib.sha256(os.fsencode(f"{Path.cwd()} {target.app_path}")).hexdigest()[:12]
    folder = data_dir or state_folder() / project
    with suppress(KeyboardInterrupt), local_stack(target.app, target.app_path, folder) as stack:
        stack.relay()
        stack.beat()
        stack.system_worker("system", "--task-events")
        login = private_folder(stack.folder / "flower") / "login"
        if not login.exists():
            login.write_text(f"admin:{secrets.token_urlsafe(12)}\n")
        flower_port, gateway_port = (KeptPort(stack.folder, role) for role in ("flower", "gateway"))
        flower = stack.flower(
            port=flower_port.choose(), env={"FLOWER_BASIC_AUTH": login.read_text().strip()}
        )
        gateway_url = gateway.is_installed() and url_of(stack.gateway(gateway_port.choose()))
        stack.wait_ready()
        print_warning(flower_port.keep(address_of(flower)))
        if gateway_url:
            print_warning(gateway_port.keep(gateway_url))
        click.echo(f"The stack is up. Its data and logs are in {stack.folder}\n")
        click.echo(f"Flower is at {address_of(flower)}")
        click.echo(f"Its user and password are in {login}\n")
        if gateway_url:
            click.echo(f"The gateway is at {gateway_url}; `tokens create` lets a client in.\n")
        if stack.env:
            click.echo("In the shell of each producer and worker, run:\n")
            for name, value in stack.env.items():
                click.echo(f"    export {name}={shlex.quote(value)}")
            click.echo()
        celery = f"celery -A {shlex.quote(target.app_path)} worker"
        click.echo(f"Start a worker for jobs without dimensions:  {celery}")
        click.echo(f"Start a bot:  {celery} -n bot1@%h --dimension os=Linux")
        click.echo("\nCtrl-C stops the stack.")
        while True:
            stack.check()
            time.sleep(0.5)


@click.command()
@click.option("--tasks", is_flag=True, help="Run one job for each dimension set in FILES.")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
def demo(tasks: bool, files: tuple[Path, ...]) -> None:
    """Run real workers and jobs on a private stack, show what happened, and clean up.

    FILES are JSON Lines. Each line is a dimension set, or holds one under "dimensions".
    """
    refuse_on_windows("`taskqueues demo`", "run it on Linux")
    from taskqueues.local.demo.fleet import run_fleet
    from taskqueues.local.demo.tour import tour

    if tasks != bool(files):
        raise click.UsageError("give both --tasks and at least one file, or neither")
    if files:
        run_fleet(console(), files)
    else:
        tour(console(), with_gateway=gateway.is_installed())
