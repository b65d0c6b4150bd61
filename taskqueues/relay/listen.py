"""Waiting for producers' notifications."""

import logging
import select
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import psycopg2
from psycopg2.extensions import connection as Driver  # noqa: N812
from sqlalchemy import NullPool, PoolProxiedConnection, create_engine

from taskqueues.db.engine import explained
from taskqueues.db.prepared import is_direct
from taskqueues.db.url import parse_url
from taskqueues.db.wake import CHANNEL
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

_WAIT = 0.2
_NEVER = 10**9


class Listener:
    def __init__(self, settings: Settings, on_news: Callable[[set[str]], None]) -> None:
        self._trusted = settings.listen_database_url is not None
        self._engine = create_engine(
            parse_url(settings.listen_database_url or settings.database_url),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
        )
        self._on_news = on_news
        self._connection: PoolProxiedConnection | None = None

    def turn(self) -> float:
        try:
            with explained():
                return self._listen()
        except BaseException:
            self._disconnect()
            raise

    def _listen(self) -> float:
        fresh = self._connection is None
        self._connection = self._connection or self._engine.raw_connection()
        driver = cast(Driver, self._connection.driver_connection)
        # Through a pooler, LISTEN would stay on a shared server connection, and send the news to
        # other people's sessions.
        if fresh and not (self._trusted or is_direct(driver)):
            logger.warning(
                "The database URL leads through a pooler, so the relay only polls; "
                "for lower latency set TASKQUEUES_LISTEN_DATABASE_URL to a direct one"
            )
            self._disconnect()
            return _NEVER
        if fresh:
            with driver.cursor() as cursor:
                cursor.execute(f"LISTEN {CHANNEL}")
        if select.select([driver], [], [], _WAIT)[0]:
            driver.poll()
        if queues := {notification.payload for notification in driver.notifies}:
            driver.notifies.clear()
            self._on_news(queues)
        return 0

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(psycopg2.Error):
                connection.invalidate()
