"""Server-side prepared statements, for the few statements that run for every job or every poll.

Planning such a statement costs several times as much as running it, and psycopg2 never prepares a
statement by itself. So `Prepared` sends PREPARE once on each connection, and EXECUTE from then on.

A pooler such as PgBouncer may run each transaction on a different server connection. Behind one,
the statement's full text (`Prepared.whole`) is sent every time instead.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from psycopg2 import extensions
from sqlalchemy import PoolProxiedConnection, TextClause, text
from sqlalchemy.dialects import postgresql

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
    def __init__(self, name: str, sql: str, settings: str | None = "", /, **types: str) -> None:
        """`types` gives each `:parameter`'s SQL type.

        `settings` has extra SET LOCAL commands. Pass None for no settings at all, if the statement
        only calls functions that have their own.
        """
        self._name = name = f"taskqueues_{name}"
        numbers = {parameter: number for number, parameter in enumerate(types, 1)}
        generic = "" if settings is None else _GENERIC
        settings = "" if settings is None else _SETTINGS + settings
        self.whole = text(
            settings + _PARAMETER.sub(lambda m: f"CAST({m[0]} AS {types[m[1]]})", sql)
        )
        body = _PARAMETER.sub(lambda m: f"${numbers[m[1]]}", sql)
        arguments = ", ".join(f"%({parameter})s::{kind}" for parameter, kind in types.items())
        kinds = f"({', '.join(types.values())})" if types else ""
        self._prepare = f"PREPARE {name} {kinds} AS {body}"
        self._execute = f"{settings}{generic} EXECUTE {name} {arguments and f'({arguments})'}"
        self._arrays = [parameter for parameter, kind in types.items() if kind.endswith("[]")]

    def with_literals(self, params: Mapping[str, object]) -> dict[str, object]:
        arrays = {name: cast(Iterable[object], params[name]) for name in self._arrays}
        return {**params, **{name: array_literal(values) for name, values in arrays.items()}}

    def on(self, pooled: PoolProxiedConnection) -> str:
        """Return the SQL that runs the statement on this connection, preparing it if need be."""
        driver = cast(Driver, pooled.driver_connection)
        if _INFO_KEY not in pooled.info:
            pooled.info[_INFO_KEY] = set() if is_direct(driver) else None
        if (known := pooled.info[_INFO_KEY]) is None:
            return for_driver(self.whole)
        if self._name not in known:
            with driver.cursor() as cursor:
                cursor.execute(self._prepare)
            known.add(self._name)
        return self._execute


def stop_preparing(pooled: PoolProxiedConnection) -> None:
    """Treat the connection as one that goes through a pooler, as after a `SHARED_SESSION` error."""
    pooled.info[_INFO_KEY] = None


@lru_cache(maxsize=1024)
def for_driver(clause: TextClause) -> str:
    """Return the statement's text with psycopg's placeholders."""
    dialect = postgresql.base.PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    return clause.compile(dialect=dialect).string


def fetched(cursor: Any, rows: Callable[[], Any]) -> Fetched:
    if (columns := cursor.description) is None:
        return Fetched()
    return Fetched(tuple([column.name for column in columns]), rows())


def is_direct(driver: Driver) -> bool:
    """Return whether the connection goes straight to PostgreSQL, and not through a pooler.

    A pooler gives the client a made-up process id, which differs from the real backend's.
    """
    with driver.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone() == (driver.get_backend_pid(),)
