"""Finding the jobs and the future steps that have Celery's stamps, to revoke them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.model.records import STAMPED
from taskqueues.model.signatures import tasks_among

# Stamps are not indexed, so this reads every live job. A body has its chain's later steps.
_STAMPED = text("""
    SELECT id, envelope, CASE WHEN strpos(body, :mark) > 0 THEN body END
    FROM taskqueues.live_jobs JOIN taskqueues.payloads USING (id)
    WHERE strpos(envelope, :mark) > 0 OR strpos(body, :mark) > 0
    UNION ALL
    SELECT NULL, NULL, '[[], {}, {"chain": [' || body || ']}]' FROM taskqueues.chords
    WHERE closed_at IS NULL AND strpos(body, :mark) > 0
""")


def stamped_with(sql: Sql, wanted: Mapping[str, Sequence[object]]) -> list[str]:
    """Return the ids that have any of the wanted values under one of these headers."""

    def matches(stamps: Mapping[str, object]) -> bool:
        found = ((name, stamps[name]) for name in wanted.keys() & stamps.keys())
        return any(
            value in wanted[name]
            for name, values in found
            for value in (values if isinstance(values, list) else [values])
        )

    ids: set[str] = set()
    for job_id, envelope, body in sql.fetch(_STAMPED, {"mark": STAMPED}).rows:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a garbled message
            if envelope and matches(json.loads(envelope)["headers"].get("stamps") or {}):
                ids.add(job_id)
            for options in _options_in(json.loads(body)[2].get("chain") if body else None):
                stamps = {name: options.get(name) for name in options.get("stamped_headers", ())}
                if isinstance(options.get("task_id"), str) and matches(stamps):
                    ids.add(options["task_id"])
    return sorted(ids)


def _options_in(steps: object) -> Iterator[Mapping[str, Any]]:
    """Yield the options of each task among the steps, and of those that are chained after them."""
    for step in tasks_among(steps):
        yield step["options"]
        yield from _options_in(step["options"].get("chain"))
