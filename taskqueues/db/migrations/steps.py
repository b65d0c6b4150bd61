"""The kinds of step that a migration is made of.

Released migrations use these classes. So a change here must not alter the schema that those
migrations produce.
"""

from collections.abc import Callable
from dataclasses import dataclass

from taskqueues.db.sql import Transaction


@dataclass(frozen=True)
class Change:
    """SQL that runs in one transaction. It must take only milliseconds, however large the tables.

    Lock as few tables as possible. On a busy database, several tables are seldom free at the same
    moment.
    """

    sql: str
    # The existing tables that the SQL alters, drops or refers to with a foreign key.
    locks: tuple[str, ...] = ()
    # Set this if the relays, workers and gateways of older releases cannot work after the change.
    # `migrate` then refuses to go on while any is alive. The value is a query that returns the
    # running jobs' rows in the schema before the change, and is used to detect live workers.
    breaks_older_roles: str | None = None


@dataclass(frozen=True)
class Index:
    """An index on an existing table. It is built concurrently, so writes go on meanwhile."""

    name: str
    table: str
    # What follows the table's name in CREATE INDEX.
    definition: str
    unique: bool = False

    def sql(self, *, concurrently: bool) -> str:
        kind = "UNIQUE INDEX" if self.unique else "INDEX"
        how = "CONCURRENTLY" if concurrently else ""
        return f"CREATE {kind} {how} {self.name} ON taskqueues.{self.table} {self.definition}"


@dataclass(frozen=True)
class Backfill:
    """An update of a table's rows, in id order, with a few thousand rows in each transaction."""

    table: str
    # A statement that takes the parameter `:ids`, or a function that takes the same ids.
    work: str | Callable[[Transaction, list[str]], None]
    where: str = "true"


Step = Change | Index | Backfill


def grant_as_on(older: str, *newer: str, insert_gives: str = "INSERT") -> str:
    """Return SQL that copies all grants on the table `older` to the tables `newer`.

    The right to insert becomes the rights in `insert_gives`.
    """
    return f"""
    DO $$
    DECLARE
        granted record;
    BEGIN
        FOR granted IN
            SELECT replace(privilege_type, 'INSERT', '{insert_gives}') AS what,
                coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC') AS who
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE oid = CAST('taskqueues.{older}' AS regclass)
        LOOP
            EXECUTE 'GRANT ' || granted.what
                || ' ON {", ".join(f"taskqueues.{name}" for name in newer)} TO ' || granted.who;
        END LOOP;
    END $$
    """
