"""Supporting a PostgreSQL role at the end of a URL's `options`, as in `-c role=owner`.

PgBouncer rejects a connection that has this option. So the library removes it from the connection
string, and runs SET ROLE after connecting.
"""

import re

from psycopg2.extensions import make_dsn, parse_dsn

# Switches back to the user who logged in, for the rest of the transaction. Statements that inspect
# or terminate the library's other sessions start with this, because PostgreSQL allows that to the
# sessions' login user, but not to the role that was set afterwards.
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
