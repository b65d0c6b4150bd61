"""Reading a database URL without ever showing its password."""

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from taskqueues.errors import TaskQueuesError

_EXAMPLE = "postgresql://user:password@host/database"

# Without these, libpq waits many minutes for a server that vanished without closing its sockets.
_DEFAULTS = {
    "application_name": "taskqueues",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}


def parse_url(given: str | URL | None) -> URL:
    if given is None:
        raise TaskQueuesError(
            f"no database is set; set TASKQUEUES_DATABASE_URL to {_EXAMPLE}, "
            "or run `taskqueues up` for a local one"
        )
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    # An unescaped '@' in a password leaves the rest of it in the host, which errors would show.
    if url is None or "@" in (url.host or "") + (url.database or ""):
        raise TaskQueuesError(
            f"the database URL cannot be read; write it as {_EXAMPLE}, "
            "with special characters percent-encoded"
        )
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise TaskQueuesError(
            f"the database URL is for {url.get_backend_name()!r}; give a PostgreSQL one: {_EXAMPLE}"
        )
    return url.set(drivername="postgresql+psycopg2", query={**_DEFAULTS, **url.query})
