"""What `explain` says of a job that waits because of a failure or a quarantined unit."""

from taskqueues.db.sql import Sql
from taskqueues.matching.probation import evidence, rules
from taskqueues.model.display import spelled
from taskqueues.settings import Settings
from taskqueues.store.dispatch import detoured


def why_avoiding(sql: Sql, job_id: str) -> str | None:
    detour = detoured.of_job(sql, job_id)
    if not (detour and detour.avoids):
        return None
    if detour.units:
        units = spelled(detour.devices)
        return f"Its last attempt failed on {units} of {detour.avoids}, so it waits for another."
    return f"Its last attempt failed on {detour.avoids}, so it waits for another bot."


def lacks_units(sql: Sql, settings: Settings, queue: str) -> bool:
    """Say whether quarantines have left each of the queue's bots too few units for its jobs."""
    crew = evidence.crews(sql, settings, [queue])
    return bool(crew) and not any(map(rules.has_enough, crew))
