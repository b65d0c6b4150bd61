"""Giving the rights on a new table to whoever has them on an older one.

Released migrations call this, so what it does must not change.
"""


def grant_as_on(older: str, *newer: str) -> str:
    return f"""
    DO $$
    DECLARE
        granted record;
    BEGIN
        FOR granted IN
            SELECT privilege_type AS what,
                coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC') AS who
            FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE oid = CAST('taskqueues.{older}' AS regclass)
        LOOP
            EXECUTE 'GRANT ' || granted.what
                || ' ON {", ".join(f"taskqueues.{name}" for name in newer)} TO ' || granted.who;
        END LOOP;
    END $$
    """
