"""Parsing a database URL in SQLAlchemy's or libpq's syntax. No error ever shows the password."""

import re

import psycopg2
from psycopg2.extensions import make_dsn, parse_dsn
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import show

_EXAMPLE = "postgresql://user:password@host/database"
_DRIVER = "postgresql+psycopg2"

_DEFAULTS = {
    "application_name": "taskqueues",
    "client_encoding": "utf8",
    # Never connect to a standby. It would answer the relay's reads without error, so the relay
    # would not notice that it is on the wrong server.
    "target_session_attrs": "read-write",
    # Without these, libpq waits many minutes for a server that has vanished without closing the
    # connection.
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
    url = _as_sqlalchemy_reads(given) or _as_libpq_reads(str(given))
    unknown = [option for option in url.query if not is_libpqs(option)] if url else []
    # If a password contains an unescaped '@', the rest of it is parsed as part of the host, the
    # database or the options. Later errors would print those, so reject the URL now.
    shown = url and (url.host, url.database, url.query if unknown else url.query.get("host"))
    if url is None or "@" in str(shown):
        raise TaskQueuesError(
            f"the database URL cannot be read; write it as {_EXAMPLE}, "
            "with special characters percent-encoded"
        )
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise TaskQueuesError(
            f"the database URL is for {url.get_backend_name()!r}; give a PostgreSQL one: {_EXAMPLE}"
        )
    if url.query.get("ssl") == "true":  # libpq reads JDBC's spelling too, but only in a URL
        url = url.difference_update_query(["ssl"]).update_query_dict({"sslmode": "require"})
        unknown.remove("ssl")
    if unknown:
        remedy = "write it as sslmode=" if unknown[0] == "ssl" else "leave it out"
        raise TaskQueuesError(
            f"the database URL has the option {show(unknown[0])}, which libpq lacks; {remedy}"
        )
    hosts, port = url.query.get("host"), url.query.get("port")
    if isinstance(hosts, str) and isinstance(port, str) and "," not in port:
        # libpq accepts one port for all hosts, but SQLAlchemy needs one for each host.
        url = url.update_query_dict({"port": ",".join([port] * len(hosts.split(",")))})
    return url.set(drivername=_DRIVER, query={**_DEFAULTS, **url.query})


def _as_sqlalchemy_reads(given: str | URL) -> URL | None:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        return None
    # SQLAlchemy mistakes a list of hosts, or a percent-encoded socket directory, for a single host
    # name. Leave such URLs to libpq's parser.
    return None if isinstance(given, str) and re.search("[,%]", url.host or "") else url


def _as_libpq_reads(given: str) -> URL | None:
    address, _, query = re.sub(r"^(postgres(?:ql)?)\+\w+:", r"\1:", given).partition("?")
    try:
        found = parse_dsn(address if "://" in address else given)
    except (psycopg2.Error, ValueError):
        return None
    user, password, database = (found.pop(name, None) for name in ("user", "password", "dbname"))
    if not re.fullmatch(r"[\d,]*", found.get("port", "")):
        return None
    url = URL.create(_DRIVER, user, password, database=database, query=found)
    return url.update_query_string(query) if "://" in address else url


def is_libpqs(option: str) -> bool:
    """Return whether libpq knows this connection option."""
    try:
        make_dsn(**{option: "1"})
    except (psycopg2.Error, ValueError, TypeError):
        return False
    return True
