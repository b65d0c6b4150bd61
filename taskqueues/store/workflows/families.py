"""Finding all the ids that belong together, through canvases, chords and calls.

An id can be that of a job, a future step, a group or a workflow. The chord tables are read too,
because the members that `add_to_chord` has added are recorded only there.
"""

from collections.abc import Collection, Iterable

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql

_LINKS = text(f"""{BY_PROBES}
    SELECT id, workflow_id FROM taskqueues.steps WHERE id = ANY(:ids)
    UNION ALL SELECT workflow_id, id FROM taskqueues.steps WHERE workflow_id = ANY(:ids)
    UNION ALL SELECT id, parent_id FROM taskqueues.workflows
        WHERE id = ANY(:ids) AND parent_id IS NOT NULL
    UNION ALL SELECT parent_id, id FROM taskqueues.workflows WHERE parent_id = ANY(:ids)
    UNION ALL SELECT group_id, member_id FROM taskqueues.chords
        JOIN taskqueues.chord_parts ON chord_id = id WHERE group_id = ANY(:ids)
    UNION ALL SELECT member_id, (SELECT group_id FROM taskqueues.chords WHERE id = chord_id)
        FROM taskqueues.chord_parts WHERE member_id = ANY(:ids)
""")
_BELOW = text(f"""{BY_PROBES}
    WITH step AS MATERIALIZED (SELECT id FROM taskqueues.steps WHERE workflow_id = ANY(:ids))
    SELECT id FROM step
    UNION ALL SELECT id FROM taskqueues.workflows WHERE parent_id = ANY(:ids)
    UNION ALL SELECT group_id FROM step JOIN taskqueues.chords ON body_id = step.id
    UNION ALL SELECT member_id FROM taskqueues.chords
        JOIN taskqueues.chord_parts ON chord_id = id WHERE group_id = ANY(:ids)
""")


def families(sql: Sql, ids: Collection[str]) -> list[set[str]]:
    """Return, as disjoint sets, each of these ids together with all that it is linked to."""
    family_of, level = {each: {each} for each in ids}, list(ids)
    while level:
        links, level = sql.fetch(_LINKS, {"ids": level}).rows, []
        for known, other in links:
            if other not in family_of:
                family_of[other] = {other}
                level.append(other)
            smaller, larger = sorted((family_of[known], family_of[other]), key=len)
            if smaller is not larger:
                larger |= smaller
                family_of.update(dict.fromkeys(smaller, larger))
    return list({id(family): family for family in family_of.values()}.values())


def relatives(sql: Sql, ids: Collection[str]) -> set[str]:
    """Return these ids, and every id that they are linked to."""
    return set[str]().union(*families(sql, ids))


def descendants(sql: Sql, ids: Iterable[str]) -> set[str]:
    """Return these ids, with a workflow's steps, a function's calls, and so on downwards."""
    found, level = set[str](), set(ids)
    while level:
        found |= level
        level = set(sql.values(str, _BELOW, ids=list(level))) - found
    return found
