"""Reading Django's settings: the database, and the Celery app."""

import os
from typing import Any

from celery import Celery, current_app
from celery.app.utils import find_app
from django.conf import settings
from django.core import mail
from django.db import DEFAULT_DB_ALIAS, connections
from sqlalchemy import URL

from taskqueues.app import App
from taskqueues.db.url import is_libpqs
from taskqueues.errors import TaskQueuesError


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
    options = {"host": given["HOST"], "port": given["PORT"], **given["OPTIONS"]}
    query = {name: str(value) for name, value in options.items() if value and is_libpqs(name)}
    if role := options.get("assume_role"):
        query["options"] = f"{query.get('options', '')} -c role=" + role.replace(" ", r"\ ")
    user, password, name = (given[field] or None for field in ("USER", "PASSWORD", "NAME"))
    url = URL.create("postgresql", user or (password and ""), password, database=name, query=query)
    return url.render_as_string(hide_password=False)


def is_test_database() -> bool:
    """Django's test runner, and pytest-django, add the outbox and rename the database."""
    given = connection().settings_dict
    name = str(given["NAME"])
    return hasattr(mail, "outbox") and name.startswith(given["TEST"].get("NAME") or "test_")


def app_path() -> str:
    """Return what `celery -A` is given: by default, the package of the settings."""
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
