"""Extends `manage.py migrate --check` to check the library's tables too.

A normal `migrate` reaches us through the `pre_migrate` signal, but `--check` sends no signal.
"""

from typing import Any

from django.apps import apps
from django.core.management import CommandError, find_commands, load_command_class

from taskqueues.contrib.django import conf
from taskqueues.db.framework import DJANGO_APP
from taskqueues.db.schema import check_schema
from taskqueues.errors import TaskQueuesError


def _overridden_command() -> Any:
    """Return the `migrate` command that ours overrides: a later installed app's, or Django's."""
    installed = list(apps.get_app_configs())
    later = installed[[each.name for each in installed].index(DJANGO_APP) + 1 :]
    owners = (each.name for each in later if "migrate" in find_commands(f"{each.path}/management"))
    return type(load_command_class(next(owners, "django.core"), "migrate"))


class Command(_overridden_command()):  # type: ignore[misc]
    def handle(self, *args: str, **options: Any) -> Any:
        output = super().handle(*args, **options)
        if options.get("check_unapplied") and (app := conf.app_to_migrate(options["database"])):
            try:
                check_schema(app._parts.db)
            except TaskQueuesError as error:
                raise CommandError(str(error)) from error
        return output
