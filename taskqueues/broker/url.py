"""Validating the broker's URL, and adding default timeouts to its transport options."""

from collections.abc import Mapping, Sequence
from typing import Any

from celery import Celery

from taskqueues.errors import TaskQueuesError, refuse_on_windows
from taskqueues.model.text import show

_EXAMPLE = "redis://host:6379/0"
SENTINEL = "sentinel://"
_SCHEMES = ("redis://", "rediss://", "redis+socket://", SENTINEL)
_SOCKET_DEFAULTS = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}


def check_scheme(given: str | Sequence[str]) -> str:
    """Raise unless the URL is for Redis. Of several URLs, check and return the first."""
    url = given if isinstance(given, str) else given[0]
    if not url.startswith(_SCHEMES):
        scheme, found, _ = url.partition("://")
        kind = f"is for {show(scheme)}" if found else "has no scheme"
        raise TaskQueuesError(f"the broker URL {kind}; only Redis is supported: {_EXAMPLE}")
    return url


def check_broker_url(app: Celery) -> None:
    given = app.conf.broker_write_url
    if not given:
        raise TaskQueuesError(
            f"no broker is set; set TASKQUEUES_BROKER_URL to {_EXAMPLE}, "
            "or run `taskqueues up` for a local one"
        )
    url = check_scheme(given)
    if url.startswith("redis+socket://"):
        refuse_on_windows("a broker URL with a Unix socket", f"write it as {_EXAMPLE}")
    try:
        connection = app.connection_for_write()
    except ValueError:  # not shown, since its text can contain part of the password
        raise TaskQueuesError(
            f"the broker URL cannot be read; write it as {_EXAMPLE}, "
            "with special characters percent-encoded"
        ) from None
    connection.release()
    if url.startswith(SENTINEL) and not connection.transport_options.get("master_name"):
        raise TaskQueuesError(
            "the broker URL is for Sentinel, which needs the name of a master; "
            'set broker_transport_options = {"master_name": ...}'
        )


def with_time_outs(options: Mapping[str, Any]) -> dict[str, object]:
    """Add default socket timeouts. Without them, kombu blocks forever if Redis stops responding."""
    options = {**_SOCKET_DEFAULTS, **options}
    # redis-py copies the socket options to its Sentinel connections only if `sentinel_kwargs` is
    # not given. So if it is, copy them here.
    if (own := options.get("sentinel_kwargs")) is not None:
        options["sentinel_kwargs"] = {**{name: options[name] for name in _SOCKET_DEFAULTS}, **own}
    return options
