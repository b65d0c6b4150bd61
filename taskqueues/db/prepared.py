"""Server-side prepared statements, for the few statements that run for every job or every poll.

Planning such a statement costs several times as much as running it, and psycopg2 never prepares a
statement by itself. So `Prepared` sends PREPARE once on each connection, and EXECUTE from then on.

A pooler such as PgBouncer may run each transaction on a different server connection. Behind one,
the statement's full text (`Prepared.whole`) is sent every time instead.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import psycopg2
from psycopg2 import extensions
from sqlalchemy import PoolProxiedConnection, text
from sqlalchemy.exc import DBAPIError

Driver = extensions.connection

# The cached plan stays in use as the table grows. So forbid sequential scans, which the planner
# would choose while the table is nearly empty.
_SETTINGS = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off;"
_GENERIC = "SET LOCAL plan_cache_mode = force_generic_plan;"
_PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
# The SQLSTATEs for "prepared statement does not exist" and "already exists". Either means that a
# pooler shares the server session with other clients, although `is_direct` did not detect it.
SHARED_SESSION = ("26000", "42P05")
_INFO_KEY = "taskqueues_prepared"


def array_literal(values: Iterable[object]) -> str:
    elements = [
        "NULL" if value is None else '"' + str(value).replace("\\", r"\\").replace('"', r"\"") + '"'
        for value in values
    ]
    return "{" + ",".join(elements) + "}"


class Fetched(NamedTuple):
    names: tuple[str, ...] = ()
    rows: Sequence[Sequence[Any]] = ()


class Prepared:
    def __init__(self, name: str, sql: str, settings: str = "", /, **types: str) -> None:
        """`types` gives each `:parameter`'s SQL type. `settings` has extra SET LOCAL commands."""
        self._name = name = f"taskqueues_{name}"
        numbers = {parameter: number for number, parameter in enumerate(types, 1)}
        settings = _SETTINGS + settings
        self.whole = text(
            settings + _PARAMETER.sub(lambda m: f"CAST({m[0]} AS {types[m[1]]})", sql)
        )
        body = _PARAMETER.sub(lambda m: f"${numbers[m[1]]}", sql)
        arguments = ", ".join(f"%({parameter})s::{kind}" for parameter, kind in types.items())
        self._prepare = f"PREPARE {name} ({', '.join(types.values())}) AS {body}"
        self._execute = f"{settings}{_GENERIC} EXECUTE {name} ({arguments})"
        self._columns: tuple[str, ...] = ()
        self._arrays = [parameter for parameter, kind in types.items() if kind.endswith("[]")]

    def with_literals(self, params: Mapping[str, object]) -> dict[str, object]:
        arrays = {name: cast(Iterable[object], params[name]) for name in self._arrays}
        return {**params, **{name: array_literal(values) for name, values in arrays.items()}}

    def run(self, pooled: PoolProxiedConnection, params: Mapping[str, object]) -> Fetched | None:
        """Execute the statement, preparing it first if this connection has not yet.

        Return None if the connection goes through a pooler. The caller must then send `whole`.
        After a `SHARED_SESSION` error, the connection is treated that way too.
        """
        driver = cast(Driver, pooled.driver_connection)
        try:
            return self._run(driver, pooled.info, params)
        except psycopg2.Error as error:
            if error.pgcode in SHARED_SESSION:
                pooled.info[_INFO_KEY] = None
            broken = bool(driver.closed)
            raise DBAPIError(self._name, None, error, connection_invalidated=broken) from error

    def _run(
        self, driver: Driver, info: dict[str, set[str] | None], params: Mapping[str, object]
    ) -> Fetched | None:
        if _INFO_KEY not in info:
            info[_INFO_KEY] = set() if is_direct(driver) else None
        known = info[_INFO_KEY]
        if known is None:
            return None
        with driver.cursor() as cursor:
            if self._name not in known:
                cursor.execute(self._prepare)
                known.add(self._name)
            cursor.execute(self._execute, self.with_literals(params))
            self._columns = self._columns or tuple(each.name for each in cursor.description or ())
            return Fetched(self._columns, cursor.fetchall())


def is_direct(driver: Driver) -> bool:
    """Return whether the connection goes straight to PostgreSQL, and not through a pooler.

    A pooler gives the client a made-up process id, which differs from the real backend's.
    """
    with driver.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone() == (driver.get_backend_pid(),)
