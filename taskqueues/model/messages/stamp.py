"""The header that makes a Celery message a job's.

It holds `queued_at`, and either one job's generation or a `batch` of [id, generation] pairs.
Messages in Redis outlive an upgrade, so its keys must stay as they are.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.records import Taken

HEADER = "taskqueues"
# How the id of a batch's message starts.
BATCH_PREFIX = "taskqueues-batch-"

_GENERATION = "ticket"


class Stamp(NamedTuple):
    ids: list[str]
    generations: list[int]
    queued_at: float
    is_batch: bool
    revived: bool


def stamp_for(jobs: Sequence[Taken]) -> dict[str, object]:
    first = jobs[0]
    if len(jobs) > 1:
        return {"batch": [[job.id, job.generation] for job in jobs], "queued_at": first.queued_at}
    revived = {"revived": True} if first.revived else {}
    return {_GENERATION: first.generation, "queued_at": first.queued_at, **revived}


def stamp_in(headers: object) -> Stamp | None:
    """Return None for a plain Celery message, or one whose header is garbled."""
    if not isinstance(headers, Mapping):
        return None
    try:
        header = headers[HEADER]
        pairs = header.get("batch") or [(headers["id"], header[_GENERATION])]
        ids, generations = map(list, zip(*pairs, strict=True))
        sound = all(each.isprintable() for each in ids) and set(map(type, generations)) == {int}
        at, revived = float(header["queued_at"]), bool(header.get("revived"))
    except GARBLED:
        return None
    return Stamp(ids, generations, at, "batch" in header, revived) if sound else None


def stamp_of(message: bytes | str) -> Stamp | None:
    """Read a message as it lies in Redis."""
    try:
        return stamp_in(json.loads(message)["headers"])
    except GARBLED:
        return None
