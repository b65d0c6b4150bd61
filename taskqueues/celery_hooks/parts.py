"""What an app is made of. Celery makes each hook with only the app, so a hook starts from here."""

from celery import Celery

from taskqueues.broker.connection import Hints
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.matcher import Matcher
from taskqueues.settings import Settings
from taskqueues.worker.direct import WorkerStore


class Parts:
    def __init__(self, app: Celery, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings)
        self.hints = Hints(app)
        self.matcher = Matcher(self.db, settings, self.hints)
        self.worker_store = WorkerStore(self.db, settings)

    def close(self) -> None:
        self.hints.close()
        self.db.close()


def parts_of(app: Celery) -> Parts:
    if isinstance(parts := getattr(app, "_parts", None), Parts):
        return parts
    raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
