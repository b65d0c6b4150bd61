"""The command's root: finding the app, and turning refusals into one line."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import click
from celery.app.utils import find_app
from rich.console import Console

from taskqueues._text import first_line, show
from taskqueues.app import App
from taskqueues.db.schema import check_schema
from taskqueues.errors import TaskQueuesError
from taskqueues.jobs.outbox import Outbox

_BARE_APP = "taskqueues.local.bare"


@dataclass
class Target:
    app_path: str

    @cached_property
    def app(self) -> App:
        try:
            found = find_app(self.app_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise TaskQueuesError(
                f"-A {show(self.app_path)} cannot be loaded ({first_line(error)}); "
                "give the module that makes your App, from the folder that holds it"
            ) from error
        if not isinstance(found, App):
            raise TaskQueuesError(
                f"-A {show(self.app_path)} is {show(found)}; make it with taskqueues.App"
            )
        return found

    @cached_property
    def outbox(self) -> Outbox:
        """The app's outbox, on a database that has been found usable."""
        check_schema(self.app._outbox.db)
        return self.app._outbox


pass_target = click.make_pass_decorator(Target)


def console() -> Console:
    """Return a console that prints text as it is, so that nobody's text is taken for markup."""
    return Console(markup=False, emoji=False, highlight=False)


class _Root(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TaskQueuesError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Root)
@click.option(
    "-A",
    "--app",
    "app_path",
    envvar="CELERY_APP",
    metavar="MODULE",
    help="Your app, as for celery.",
)
@click.version_option(package_name="taskqueues")
@click.pass_context
def main(context: click.Context, app_path: str | None) -> None:
    """Celery for mixed fleets, on PostgreSQL and Redis."""
    context.obj = Target(app_path or _BARE_APP)
