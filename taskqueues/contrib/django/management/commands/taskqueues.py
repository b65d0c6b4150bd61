"""`manage.py taskqueues`."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

import click
from django.core.management import BaseCommand, CommandError, CommandParser

from taskqueues.cli import main
from taskqueues.contrib.django import conf


class Command(BaseCommand):
    help = "Run a taskqueues command on this project's app. Without one, list them."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND")

    def handle(self, *args: str, **options: Any) -> None:
        argv = ["--app", conf.app_path(), *(args or ["--help"])]
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                main(argv, "manage.py taskqueues", standalone_mode=False)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from error
