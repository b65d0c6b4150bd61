"""An app's connections to PostgreSQL and Redis, as used by the relay, commands and system tasks."""

from celery import Celery

from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.matcher import Matcher
from taskqueues.settings import Settings


class Connections:
    def __init__(self, app: Celery, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings)
        self.hints = Hints(app)
        # Nothing makes up for a task event that was dropped, so this one waits longer.
        self.events = Hints(app, timeout=5)
        self.matcher = Matcher(self.db, settings, self.hints)

    def close(self) -> None:
        self.hints.close()
        self.events.close()
        self.db.close()


def connections_of(app: Celery) -> Connections:
    if isinstance(parts := getattr(app, "_parts", None), Connections):
        return parts
    raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
