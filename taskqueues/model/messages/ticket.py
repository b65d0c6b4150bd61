"""A *ticket*: the small message in Redis that tells a worker to claim a job.

A ticket has no arguments. Those come from PostgreSQL with the claim. It names one job, except that
the jobs of a batch share a ticket, so that idle workers do not split the batch between them.

A worker drops a ticket that it cannot read, and the relay's audit then publishes the job again.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from taskqueues.errors import GARBLED
from taskqueues.model.batching import SUSPECT_LOSSES
from taskqueues.model.records import Taken

# The message's header that holds the ticket.
HEADER = "taskqueues"
# The task name in every ticket's message. A plain Celery worker has no such task, so it cannot run
# the job, and its log shows this name.
TICKET_TASK = "taskqueues.job (only a worker of a taskqueues.App can run it)"


class Ticket(NamedTuple):
    # The first five fields are also read by the Lua script in `broker/tickets.py`.
    #
    # True if the worker's main process must see the job: to check its stamps against those that
    # have been revoked, or to make room for it after several losses.
    needs_main_process: bool
    # For how many milliseconds the job may be claimed while other jobs run. With 0 it goes alone.
    patience: int
    jobs: int
    # The size of the jobs' payloads.
    bytes: int
    task: str
    ids: list[str]
    generations: list[int]
    # When the relay published it, as a Unix time.
    queued_at: float
    # The first job's fair share, and that job's weight.
    share: str
    weight: float
    # True if it was put ahead of older tickets.
    was_inserted: bool
    # True if an operator has retried the job.
    was_revived: bool
    # How many of the job's attempts in a row have been lost.
    losses: int

    def only(self, ids: Sequence[str]) -> "Ticket":
        """Return a ticket for some of its jobs, to be put back at the front of its list."""
        generations = dict(zip(self.ids, self.generations, strict=True))
        return self._replace(
            jobs=len(ids),
            bytes=self.bytes * len(ids) // self.jobs,
            ids=list(ids),
            generations=[generations[each] for each in ids],
            was_inserted=True,
        )


def ticket_for(jobs: Sequence[Taken]) -> Ticket:
    first = jobs[0]
    return Ticket(
        (first.is_stamped or first.losses >= SUSPECT_LOSSES) and not first.batch_size,
        first.patience,
        len(jobs),
        sum([job.bytes for job in jobs]),
        first.task,
        [job.id for job in jobs],
        [job.generation for job in jobs],
        first.queued_at,
        first.share,
        first.weight,
        first.place is not None,
        first.revived,
        first.losses,
    )


def checked(fields: Any) -> Ticket | None:
    """Return the ticket with these fields, or None if they are garbled."""
    try:
        ticket = Ticket(*fields)
        is_sound = (
            0 < ticket.jobs == len(ticket.ids) == len(ticket.generations)
            and "".join([ticket.task, ticket.share, *ticket.ids]).isprintable()
            and type(sum(ticket.generations, ticket.patience + ticket.bytes + ticket.losses)) is int
            and ticket.weight > 0 <= ticket.queued_at
        )
    except GARBLED:
        return None
    return ticket if is_sound else None


def ticket_in(headers: object) -> Ticket | None:
    """Return None for a plain Celery message, or one whose ticket is garbled."""
    return checked(headers.get(HEADER)) if isinstance(headers, Mapping) else None


def ticket_of(message: bytes | str) -> Ticket | None:
    """Read a message as it lies in Redis."""
    try:
        return ticket_in(json.loads(message)["headers"])
    except GARBLED:
        return None
