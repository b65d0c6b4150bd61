"""The top-level command. It loads the app, and prints a `TaskQueuesError` as a one-line error."""

import io
import logging
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

import click
from celery import Signature
from celery.app.utils import find_app

from taskqueues import liveness
from taskqueues.app import App
from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.db.schema import check_schema
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.report import FleetReport
from taskqueues.model.near_miss import hint
from taskqueues.model.parsing.pairs import ambiguity_logger
from taskqueues.model.text import check_name, first_line, show
from taskqueues.ops.explain.explainer import Explainer
from taskqueues.ops.suggest import Commands
from taskqueues.settings import Settings
from taskqueues.version import VERSION

BARE_APP = "taskqueues.local.bare"

# The exit code when the command itself worked, but found a problem that needs an operator.
NEEDS_ATTENTION = liveness.NEEDS_ATTENTION


@dataclass
class Target:
    """The app that `-A` names, loaded on first use. Subcommands get it through `pass_target`."""

    app_path: str

    @property
    def commands(self) -> Commands:
        return Commands() if self.app_path == BARE_APP else Commands(self.app_path)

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
        # Set up Django, as Celery does for its own commands. This comes after the import, because
        # the app's module is usually what sets the variable.
        if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
            import_module("django").setup()
        return found

    @cached_property
    def ready(self) -> App:
        """The app, after checking that its database has a schema that this version can use."""
        check_schema(self.app._parts.db)
        return self.app

    @property
    def db(self) -> Database:
        return self.ready._parts.db

    @property
    def settings(self) -> Settings:
        return self.app._parts.settings

    @property
    def hints(self) -> Hints:
        return self.app._parts.hints

    @property
    def fleet(self) -> FleetReport:
        return FleetReport(self.db, self.settings)

    @property
    def explainer(self) -> Explainer:
        return Explainer(self.db, self.settings, self.commands, self.hints.trouble)

    @cached_property
    def with_tasks(self) -> App:
        """Like `ready`, but also imports the task modules that a worker would import."""
        self.app.loader.import_default_modules()
        return self.ready

    def check_task(self, task: object) -> str:
        """Return the task's name. If `-A` was given, check that the app has such a task."""
        name = check_name(task, "the task's name")
        if self.app_path != BARE_APP and name not in self.with_tasks.tasks:
            remedy = hint(name, self.app.tasks, "leave out -A to use it anyway")
            raise TaskQueuesError(f"the app has no task {show(name)}; {remedy}")
        return name

    def signature(self, task: object, args: object, kwargs: object) -> Signature:
        return self.app.signature(self.check_task(task), args, kwargs)


pass_target = click.make_pass_decorator(Target)


class _Root(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        # On Windows, a pipe or a file gets a legacy code page, which lacks most characters.
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
            sys.stdout.reconfigure(errors="backslashreplace")
        warnings = logging.StreamHandler()
        warnings.setFormatter(logging.Formatter("Warning: %(message)s"))
        ambiguity_logger.addHandler(warnings)
        try:
            return super().invoke(ctx)
        except TaskQueuesError as error:
            raise click.ClickException(str(error)) from error
        finally:
            ambiguity_logger.removeHandler(warnings)


@click.group(cls=_Root)
@click.option(
    "-A",
    "--app",
    "app_path",
    envvar="CELERY_APP",
    metavar="MODULE",
    help="Your app, as for celery.",
)
@click.version_option(VERSION, prog_name="taskqueues")
@click.pass_context
def main(context: click.Context, app_path: str | None) -> None:
    """Celery for mixed fleets, on PostgreSQL and Redis."""
    context.obj = Target(app_path or BARE_APP)
