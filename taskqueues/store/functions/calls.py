"""The jobs that a function has called: their outcome, and which of them are still to end.

A call's jobs are a workflow, and a chord without a body counts them. Both have the call's target as
their id. See `workflows/chords.py`.
"""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import text

from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.model import error_results
from taskqueues.model.records import Member
from taskqueues.model.saved import Kind
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.workflows import chords

_UNFINISHED = text(f"""{BY_PROBES}
    SELECT target FROM taskqueues.saved
    WHERE job_id = ANY(:ids) AND kind = '{Kind.CALL}' AND ended_at IS NULL
        AND (SELECT waiting > 0 FROM taskqueues.chords WHERE id = target)
""")


def unfinished(sql: Sql, job_ids: Sequence[str]) -> list[str]:
    """Return the targets of these jobs' calls that have jobs which have not ended."""
    return sql.values(str, _UNFINISHED, ids=list(job_ids))


def outcome_of(
    sql: Sql, settings: Settings, target: str, name: str
) -> tuple[str | None, str | None]:
    """Return the value and the error of a call that is over, as in those fields of `Saved`."""
    if error := chords.first_failure(sql, target):
        return None, error
    limit = settings.max_result_bytes
    if (chord := chords.read(sql, target, limit)) is None:
        return _refusal(f"the results of the call {show(name)} have been pruned")
    for member in chord.members:
        if member.status != "SUCCESS":
            return _refusal(
                f"the called job {member.id} has no result; it was deleted, or raised Ignore"
            )
    if sum(member.bytes for member in chord.members) > limit:
        return _refusal(
            f"the result of the call {show(name)} is over the limit of {limit:,} bytes; "
            "return references to the data, or raise TASKQUEUES_MAX_RESULT_BYTES"
        )
    value = _values_in(json.loads(chord.nesting or "[]"), chord.members)
    return json.dumps(value, separators=(",", ":")), None


def _values_in(nesting: int | list[Any], members: Sequence[Member]) -> object:
    if isinstance(nesting, list):
        return [_values_in(each, members) for each in nesting]
    return json.loads(members[nesting].record or "{}").get("result")


def _refusal(reason: str) -> tuple[None, str | None]:
    return None, error_results.failure(reason).record
