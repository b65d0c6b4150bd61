"""What every part of the library needs of an app."""

from collections.abc import Callable
from typing import Any

from celery import Celery

from taskqueues.broker import Hints
from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.matching.routes import Router
from taskqueues.settings import Settings
from taskqueues.store.wake import Waker


class Outbox:
    def __init__(
        self,
        app: Celery,
        settings: Settings,
        make_router: Callable[["Outbox"], Router],
        system_queues: list[str],
    ) -> None:
        self.app = app
        self.settings = settings
        self.system_queues = system_queues
        self.db = Database(self.settings)
        self.hints = Hints(app)
        self.waker = Waker(self.db, enabled=self.settings.database_url is not None)
        self.stencils: dict[object, Any] = {}
        self.router = make_router(self)

    def shares_database_with(self, other: "Outbox") -> bool:
        # A spawned pool process holds two copies of an app: one unpickled, one imported.
        return self.settings.database_url == other.settings.database_url

    def close(self) -> None:
        self.waker.close()
        self.hints.close()
        self.db.close()


def find_outbox(app: Any) -> Outbox | None:
    outbox: Outbox | None = getattr(app, "_outbox", None)
    return outbox


def outbox_of(app: Any) -> Outbox:
    if outbox := find_outbox(app):
        return outbox
    raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")
