"""Finding all of a workflow from any of its ids, with what it has called and what has called it."""

from collections.abc import Collection

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql

# The ids are those of jobs, future steps, groups and workflows. Only a chord's own rows know the
# members that `add_to_chord` has added.
_NEIGHBOURS = text(f"""{BY_PROBES}
    SELECT workflow_id FROM taskqueues.steps WHERE id = ANY(:ids)
    UNION SELECT id FROM taskqueues.steps WHERE workflow_id = ANY(:ids)
    UNION SELECT parent_id FROM taskqueues.workflows WHERE id = ANY(:ids) AND parent_id IS NOT NULL
    UNION SELECT id FROM taskqueues.workflows WHERE parent_id = ANY(:ids)
    UNION SELECT member_id FROM taskqueues.chord_parts WHERE chord_id = ANY(ARRAY(
        SELECT id FROM taskqueues.chords WHERE group_id = ANY(:ids)))
    UNION SELECT group_id FROM taskqueues.chords WHERE id = ANY(ARRAY(
        SELECT DISTINCT chord_id FROM taskqueues.chord_parts WHERE member_id = ANY(:ids)))
""")


def relatives(sql: Sql, ids: Collection[str]) -> set[str]:
    """Return these ids and all that are connected to them."""
    found, level = set[str](), set(ids)
    while level:
        found |= level
        level = set(sql.values(str, _NEIGHBOURS, ids=list(level))) - found
    return found
