"""The header that makes a Celery message a job's.

It holds `queued_at`, and the id and generation of each of the message's jobs. A worker drops a
message whose stamp it cannot read, such as one from before an upgrade, and the relay's audit then
publishes its jobs again.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from taskqueues.model.messages.payload import GARBLED
from taskqueues.model.records import Taken

HEADER = "taskqueues"
# How the id of a pack's message starts.
PACK_PREFIX = "taskqueues-pack-"


class Stamp(NamedTuple):
    ids: list[str]
    generations: list[int]
    queued_at: float
    is_pack: bool
    revived: bool
    was_inserted: bool
    # Its first job's fair share, and the weight of the message as a whole.
    share: str
    weight: float


def stamp_for(jobs: Sequence[Taken]) -> dict[str, object]:
    first = jobs[0]
    stamp: dict[str, object] = {"queued_at": first.queued_at}
    stamp["jobs"] = [[job.id, job.generation] for job in jobs]
    if first.revived:
        stamp["revived"] = True
    if first.place is not None:
        stamp["inserted"] = True
    if first.share:
        stamp.update(share=first.share, weight=first.weight / len(jobs))
    return stamp


def stamp_in(headers: object) -> Stamp | None:
    """Return None for a plain Celery message, or one whose header is garbled."""
    if not isinstance(headers, Mapping):
        return None
    try:
        header = headers[HEADER]
        ids, generations = map(list, zip(*header["jobs"], strict=True))
        sound = all(each.isprintable() for each in ids) and set(map(type, generations)) == {int}
        at, revived = float(header["queued_at"]), bool(header.get("revived"))
        share, weight = str(header.get("share", "")), float(header.get("weight", 1))
    except GARBLED:
        return None
    is_pack, was_inserted = len(ids) > 1, "inserted" in header
    stamp = Stamp(ids, generations, at, is_pack, revived, was_inserted, share, weight)
    return stamp if sound and weight > 0 else None


def stamp_of(message: bytes | str) -> Stamp | None:
    """Read a message as it lies in Redis."""
    try:
        return stamp_in(json.loads(message)["headers"])
    except GARBLED:
        return None
