"""Reading Django's settings: the database, and the Celery app."""

import math
import os
from contextlib import suppress
from typing import Any

from celery import Celery, current_app
from celery.app.utils import find_app
from django.conf import settings
from django.core import mail
from django.db import DEFAULT_DB_ALIAS, connections
from sqlalchemy import URL

from taskqueues.app import App
from taskqueues.db.roles import with_role
from taskqueues.db.url import is_libpqs
from taskqueues.errors import TaskQueuesError

_FIELDS = ("USER", "PASSWORD", "HOST", "PORT")


def alias() -> str:
    return getattr(settings, "TASKQUEUES_DATABASE_ALIAS", DEFAULT_DB_ALIAS)


def connection() -> Any:
    """Return this thread's connection for the alias."""
    if alias() not in connections:
        raise TaskQueuesError(
            f"TASKQUEUES_DATABASE_ALIAS is {alias()!r}; give one of {list(connections)}"
        )
    return connections[alias()]


def database_url() -> str | None:
    if connection().vendor != "postgresql":
        return None
    given = connection().settings_dict
    # As in Django, OPTIONS wins over NAME, and the other fields win over OPTIONS.
    fields = {name.lower(): given[name] for name in _FIELDS if given[name]}
    options = {"dbname": given["NAME"], **given["OPTIONS"], **fields, "client_encoding": None}
    query = {k: str(v) for k, v in options.items() if v not in (None, "") and is_libpqs(k)}
    if timeout := query.get("connect_timeout"):  # psycopg 3 takes a fraction, and libpq does not
        with suppress(ValueError):
            query["connect_timeout"] = str(math.ceil(float(timeout)))
    if role := options.get("assume_role"):
        query["options"] = with_role(query.get("options", ""), role)
    user, password, name = (query.pop(field, None) for field in ("user", "password", "dbname"))
    url = URL.create("postgresql", user or (password and ""), password, database=name, query=query)
    return url.render_as_string(hide_password=False)


def is_testing() -> bool:
    """Return True under Django's test runner or pytest-django, which both set `mail.outbox`."""
    return hasattr(mail, "outbox")


def is_test_database() -> bool:
    """Return True if Django's connection points at a test database.

    Test runners rename the database to `TEST["NAME"]` or add the prefix "test_". For SQLite they
    use an in-memory database by default.
    """
    given = connection().settings_dict
    prefixes = given["TEST"].get("NAME") or "test_", "file:memorydb_", ":memory:"
    return is_testing() and str(given["NAME"]).startswith(prefixes)


def app_path() -> str:
    """Return the value for `celery -A`. It defaults to the package that contains the settings."""
    package = os.environ.get("DJANGO_SETTINGS_MODULE", "").partition(".")[0]
    return getattr(settings, "TASKQUEUES_APP", package)


def find_celery_app() -> Celery | None:
    try:
        found = find_app(app_path())
    except (ImportError, AttributeError, ValueError):
        found = None
    if isinstance(found, Celery):
        return found
    return current_app if isinstance(current_app, App) else None


def app() -> App:
    if isinstance(found := find_celery_app(), App):
        return found
    raise TaskQueuesError(
        f"{app_path()!r} has no taskqueues.App; make one in its celery.py, "
        "or name its module in TASKQUEUES_APP"
    )


def some_app() -> App:
    found = find_celery_app()
    return found if isinstance(found, App) else App(set_as_current=False)


def app_to_migrate(using: str) -> App | None:
    """Return the app whose tables belong with the database alias `using`.

    Return None if we use another alias, or if there is no PostgreSQL, as in tests on SQLite.
    """
    if using != alias():
        return None
    found = some_app()
    return found if found._parts.db.url else None
