"""The Celery message for one job, or for a pack, which only names its jobs."""

import uuid
from collections.abc import Sequence

from kombu.compression import compress

from taskqueues.broker.lists import Outgoing
from taskqueues.model.messages.envelope import SENT_EVENT, message_of
from taskqueues.model.messages.ticket import HEADER, PACK_PREFIX, stamp_for
from taskqueues.model.records import Taken

_EMPTY_BODY = "[[],{},{}]"


def message_for(pack: Sequence[Taken]) -> Outgoing:
    job = pack[0]
    if len(pack) == 1:
        body, (headers, properties) = job.body, message_of(job.payload)
    else:
        body, properties = _EMPTY_BODY, {}
        headers = {"lang": "py", "id": f"{PACK_PREFIX}{uuid.uuid4()}", "task": job.task}
        headers["argsrepr"] = f"{len(pack)} jobs"
    headers[HEADER], encoded = stamp_for(pack), body.encode()
    if compression := properties.pop("compression", None):
        encoded, headers["compression"] = compress(encoded, compression)
    for name in ("body", SENT_EVENT):
        properties.pop(name, None)
    return Outgoing(job.lane, encoded, headers, properties, job.detour, job.place)
