"""The `AppConfig`, which connects the library to Django's checks, migrations and test runner."""

from datetime import timedelta
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.core.management import CommandError
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import import_string

from taskqueues.app import live_apps
from taskqueues.contrib.django import conf
from taskqueues.contrib.django.checks import check_database, check_settings
from taskqueues.contrib.django.transactions import Django
from taskqueues.db import clock, framework
from taskqueues.db.schema import empty_tables
from taskqueues.errors import TaskQueuesError


class TaskQueuesConfig(AppConfig):
    name = framework.DJANGO_APP
    label = "taskqueues"

    def ready(self) -> None:
        framework.install(Django())
        _reset_connections()
        checks.register(check_settings)
        checks.register(check_database, checks.Tags.database)
        connection_created.connect(self._on_connection)
        pre_migrate.connect(_migrate, sender=self)
        post_migrate.connect(_after_flush, sender=self)
        self._name: object = None
        for backend in getattr(settings, "TASKS", {}).values():
            if backend.get("BACKEND", "").startswith(self.name):
                import_string(backend["BACKEND"])  # importing it registers its Celery task

    def _on_connection(self, connection: Any, **_: object) -> None:
        """Reconnect when a test runner switches database, and disconnect before it drops one.

        Django has no signal for either, so we infer them from the connections that it opens.
        """
        if connection.alias == NO_DB_ALIAS:  # Django is about to drop or copy a database
            _reset_connections()
        elif connection.alias == conf.alias() and self._name != connection.settings_dict["NAME"]:
            self._name = connection.settings_dict["NAME"]
            if conf.is_test_database():
                _reset_connections()


def _reset_connections() -> None:
    """Close every app's connections. Each reads its database URL again on next use."""
    for app in live_apps:
        app._use_database(app._test_database_url)


def _migrate(using: str, verbosity: int, stdout: Any = None, **_: object) -> None:
    """Migrate our tables before Django's migrations run, so that those can enqueue jobs."""
    if app := conf.app_to_migrate(using):
        try:
            changed = app._migrate()
        except TaskQueuesError as error:
            raise CommandError(str(error)) from error
        if changed and verbosity and stdout:
            stdout.write("Migrated the tables of taskqueues.")


def _after_flush(using: str, **arguments: object) -> None:
    """Empty our tables and reset the clock when `TransactionTestCase` flushes the database.

    Both `flush` and `migrate` send `post_migrate`, but only `migrate` passes a `plan`.
    """
    if "plan" not in arguments and conf.is_test_database() and (app := conf.app_to_migrate(using)):
        db = app._parts.db
        empty_tables(db)
        clock.set_offset(db, timedelta())
