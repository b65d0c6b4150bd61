"""Building the jobs that a task sends with `job.call`.

They become the members of a chord that has no body. When they have all finished, that chord wakes
the caller. See `store/workflows/chords.py`.
"""

import json

from celery import Signature
from celery.result import AsyncResult, ResultSet

from taskqueues.errors import TaskQueuesError
from taskqueues.model.ids import new_id
from taskqueues.model.messages.canvases import workflow_of
from taskqueues.model.records import NewChord
from taskqueues.model.saved import CALL, Wait
from taskqueues.model.text import show
from taskqueues.producer.collect import Collector, Outbox, collecting
from taskqueues.producer.send import send_signature
from taskqueues.store.system import SYSTEM_QUEUES


def members_of(whole: AsyncResult | ResultSet) -> tuple[list[str], object]:
    """Flatten a result, or nested groups of results, into a list of ids.

    Also return the nesting, as indexes into that list. For a group that holds one result and an
    inner group of two, the nesting is `[0, [1, 2]]`.
    """
    member_ids: list[str] = []

    def positions(result: AsyncResult | ResultSet) -> object:
        if isinstance(result, ResultSet):
            return [positions(member) for member in result.results]
        member_ids.append(result.id)
        return len(member_ids) - 1

    return member_ids, positions(whole)


def with_jobs(outbox: Outbox, caller_id: str, signature: Signature, wait: Wait) -> Wait:
    """Build the signature's jobs without storing them, and return `wait` with them attached."""
    if not getattr(signature.app.backend, "is_the_store", False):
        raise TaskQueuesError("call needs results in PostgreSQL; unset Celery's result_backend")
    collector = Collector(outbox.database_url, transactional=True, continues=True)
    with collecting(collector):
        result = send_signature(signature, {})
    writes, target = collector.writes, CALL + new_id()
    if any(job.key_digest or job.idempotency_digest for job in writes.jobs):
        raise TaskQueuesError(
            f"the call {show(wait.name)} has a key, but its name already makes it happen once; "
            "drop the key"
        )
    jobs = [job for job in writes.jobs if job.queue not in SYSTEM_QUEUES]
    workflow = workflow_of(jobs, writes.chords, result.id)
    writes.workflows.append(workflow._replace(id=target, parent_id=caller_id))
    member_ids, nesting = members_of(result)
    writes.chords.append(
        NewChord(target, target, None, "null", member_ids, json.dumps(nesting), [])
    )
    return wait._replace(target=target, writes=writes)
