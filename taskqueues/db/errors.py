"""Classifying PostgreSQL's errors by their remedy, and turning them into one-line messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

import psycopg2
from sqlalchemy.exc import DBAPIError

from taskqueues.errors import DatabaseRefuses, DatabaseUnavailable, TaskQueuesError
from taskqueues.model.text import first_line

NO_SCHEMA = "the database has no taskqueues tables, or older ones; run `taskqueues migrate`"


class Remedy(Enum):
    TRY_AGAIN = auto()
    RECONNECT = auto()
    OPERATOR = auto()
    # The statement or its data is at fault, so the original error is raised unchanged.
    USER = auto()


_MISSING_OBJECTS = ("3F000", "42P01", "42703", "42883")
NOT_ALLOWED = "42501"
_UNTRANSLATABLE = "22P05"
READ_ONLY = "25006"
LOCK_TIMEOUT = "55P03"

# The keys are SQLSTATE codes, or prefixes of them. The longest matching key wins.
_REMEDIES = {
    "08": Remedy.RECONNECT,  # connection exceptions
    READ_ONLY: Remedy.RECONNECT,  # a standby, or a primary that has been demoted
    "25P03": Remedy.RECONNECT,  # idle in a transaction for too long
    "25P04": Remedy.RECONNECT,  # transaction_timeout
    "28": Remedy.OPERATOR,  # a refused login
    "3D": Remedy.OPERATOR,  # no such database
    "40": Remedy.TRY_AGAIN,  # deadlocks and serialization failures
    "40002": Remedy.USER,  # a deferred constraint
    "40003": Remedy.RECONNECT,  # the statement's fate is unknown
    NOT_ALLOWED: Remedy.OPERATOR,
    **dict.fromkeys(_MISSING_OBJECTS, Remedy.OPERATOR),
    "53": Remedy.OPERATOR,  # out of disk or memory
    "53300": Remedy.RECONNECT,  # too many connections
    "54000": Remedy.OPERATOR,  # also the stop before transaction ids wrap around
    "55006": Remedy.TRY_AGAIN,  # an object is in use
    LOCK_TIMEOUT: Remedy.TRY_AGAIN,
    "57": Remedy.TRY_AGAIN,  # statement_timeout, or a cancel
    "57P": Remedy.RECONNECT,  # a shutdown, a crash or a start
    "58": Remedy.OPERATOR,  # I/O errors
    "72": Remedy.TRY_AGAIN,  # a snapshot that is too old
    "F0": Remedy.OPERATOR,  # the server's configuration
    "XX": Remedy.OPERATOR,  # corruption
}

# libpq reports no SQLSTATE for a rejected login, so recognise one by the text that PostgreSQL or
# PgBouncer sends.
_REFUSED_LOGIN = re.compile(
    r'(?:FATAL|ERROR|fe_sendauth): +(.*(?:(?:role|database) ".*" does not exist'
    r"|authentication failed|no password supplied|pg_hba\.conf|not permitted to log in"
    r"|permission denied for database|no such (?:user|database)).*)"
)


def sqlstate(error: BaseException | None) -> str:
    cause = error.orig if isinstance(error, DBAPIError) else error
    # psycopg2 calls the attribute `pgcode`. An application's connection may be of psycopg 3 or
    # asyncpg, which call it `sqlstate`.
    return getattr(cause, "pgcode", None) or getattr(cause, "sqlstate", None) or ""


def remedy_for_code(code: str) -> Remedy:
    return _REMEDIES.get(code) or _REMEDIES.get(code[:3]) or _REMEDIES.get(code[:2], Remedy.USER)


def remedy_for(error: DBAPIError) -> Remedy:
    """Classify an error that one of the library's own statements has raised."""
    if error.connection_invalidated:
        return Remedy.RECONNECT
    if code := sqlstate(error):
        return remedy_for_code(code)
    # libpq gives no code for a connection that failed or broke.
    broken = isinstance(error.orig, psycopg2.OperationalError | psycopg2.InterfaceError)
    return Remedy.RECONNECT if broken else Remedy.USER


def refusal_for(error: DBAPIError) -> TaskQueuesError | None:
    """Return an error with advice, for a problem that retrying cannot fix. Else return None."""
    code, cause = sqlstate(error), first_line(error.orig or error)
    if code in _MISSING_OBJECTS:
        return DatabaseRefuses(NO_SCHEMA)
    if code == NOT_ALLOWED:
        return DatabaseRefuses(
            f"the database user lacks a right ({cause}); "
            "give it the GRANTs that the deployment guide lists"
        )
    if code == _UNTRANSLATABLE:
        return TaskQueuesError(f"the database cannot hold a name ({cause}); use a UTF8 database")
    if code and remedy_for_code(code) is Remedy.OPERATOR:
        return DatabaseRefuses(f"PostgreSQL cannot do its work ({cause}); see its log")
    return None


@contextmanager
def explained(setting: str = "TASKQUEUES_DATABASE_URL") -> Iterator[None]:
    """Convert database errors raised in the block into `TaskQueuesError`s that give advice.

    Use it only around the library's own statements. Errors from a user's statements must reach the
    user unchanged.
    """
    try:
        try:
            yield
        except psycopg2.Error as error:  # SQLAlchemy wraps only what arises from a statement
            raise DBAPIError(None, None, error) from error
    except DBAPIError as error:
        cause, remedy = first_line(error.orig or error), remedy_for(error)
        if remedy is Remedy.RECONNECT and (login := _REFUSED_LOGIN.search(str(error.orig))):
            raise DatabaseRefuses(
                f"PostgreSQL refuses the login ({first_line(Exception(login[1]))}); "
                f"check the user, the password and the database in {setting}"
            ) from error
        if remedy is Remedy.RECONNECT:
            raise DatabaseUnavailable(
                f"PostgreSQL is unavailable ({cause}); "
                f"check that it runs and that {setting} is right"
            ) from error
        if remedy is Remedy.TRY_AGAIN:
            raise DatabaseUnavailable(f"PostgreSQL is busy ({cause}); try again") from error
        if refusal := refusal_for(error):
            raise refusal from error
        raise
