"""System checks."""

from collections.abc import Iterator, Sequence

from django.core import checks

from taskqueues.contrib.django import conf
from taskqueues.contrib.django.transactions import Django
from taskqueues.db.url import parse_url
from taskqueues.errors import TaskQueuesError


def check_settings(**_: object) -> list[checks.CheckMessage]:
    try:
        return list(_complaints())
    except TaskQueuesError as error:
        return [checks.Error(str(error), id="taskqueues.E001")]


def check_database(
    databases: Sequence[str] | None = None, **_: object
) -> list[checks.CheckMessage]:
    """Django runs this one for `migrate` and `check --database`."""
    if conf.alias() not in (databases or ()):
        return []
    try:
        db = conf.app()._parts.db
        if not db.url or Django().shares_database_with(db):
            return []
    except TaskQueuesError:  # `check_settings` or the migration reports this error
        return []
    return [
        checks.Warning(
            f"The jobs are not in Django's database {conf.alias()!r}, so a call inside atomic() is "
            "refused unless it has transactional=False.",
            hint="Unset TASKQUEUES_DATABASE_URL, or set TASKQUEUES_DATABASE_ALIAS.",
            id="taskqueues.W001",
        )
    ]


def _complaints() -> Iterator[checks.CheckMessage]:
    vendor, app = conf.connection().vendor, conf.app()
    if url := app._parts.settings.database_url:
        parse_url(url)
    elif app.conf.task_always_eager or conf.is_testing():
        # Eager tasks need no PostgreSQL. A test that does send a job gets an error at that point.
        return
    else:
        yield checks.Error(
            f"The database {conf.alias()!r} is {vendor}, and jobs need PostgreSQL.",
            hint="Change its ENGINE, or name another in TASKQUEUES_DATABASE_ALIAS.",
            id="taskqueues.E002",
        )
    if app.conf.task_always_eager:
        yield checks.Warning(
            "task_always_eager runs a task at once, even in a transaction that then rolls back.",
            hint="Turn it off, and run the jobs of tests with taskqueues.testing.drain.",
            id="taskqueues.W002",
        )
