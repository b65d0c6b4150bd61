"""Assuming the role that ends a URL's `options`, as in `-c role=owner`.

The library sets it with a statement, because PgBouncer refuses a connection that asks for it.
"""

import re

from psycopg2.extensions import make_dsn, parse_dsn

# PostgreSQL shows the state of a backend to the user who logged it in, and lets that user end it.
# An assumed role can do neither, so such statements start with this.
AS_LOGIN = "SET LOCAL ROLE NONE;"

_ROLE = re.compile(r"(?:^|\s+)-c ?role=((?:\\.|[^\s\\])+)$")


def with_role(options: str, role: str) -> str:
    return f"{options} -c role=" + re.sub(r"([\s\\])", r"\\\1", role)


def split_role(dsn: str) -> tuple[str, str | None]:
    """Return the connection string without its role, and the role."""
    options = parse_dsn(dsn).get("options", "")
    if not (found := _ROLE.search(options)):
        return dsn, None
    return make_dsn(dsn, options=options[: found.start()]), re.sub(r"\\(.)", r"\1", found[1])
