"""Running a message's jobs one after another. A lone job is a pack of one."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

from taskqueues.db.outage import retry_during_outage
from taskqueues.model.attempts import Claim, Delivery, Ending
from taskqueues.model.batching import OVERRUN_SECONDS, size_after
from taskqueues.running.slot import SharedSlot
from taskqueues.servers.interface import DirectServers, Servers
from taskqueues.worker.pool.attempt import Execute, Finished, new_run, run_one


def in_turn(
    servers: Servers,
    delivery: Delivery,
    slot: SharedSlot,
    execute: Execute,
    keep: Callable[[Ending], bool],
    claims: Sequence[Claim],
) -> Iterator[list[Finished]]:
    """Yield the jobs that are to commit together, which is usually all of them.

    `keep` leaves an ending where the main process finds it, and says whether it could. Only then
    may that ending wait for its commit while the next job runs.
    """
    index_of = {job_id: index for index, job_id in enumerate(delivery.ids)}
    waiting: list[Finished] = []
    deadline, has_failed = time.monotonic() + OVERRUN_SECONDS, False
    for begun, claim in enumerate(claims):
        # The main process orders a cut and then reads the index, and here it is the other way
        # round. So it never gives back a job that begins.
        slot.start_stopwatch(index_of[claim.id])
        if begun and (slot.is_cut or has_failed or time.monotonic() > deadline):
            slot.reset_stopwatch()
            rest, size = [each.id for each in claims[begun:]], size_after(begun)
            retry_during_outage(
                partial(cast(DirectServers, servers).give_back, delivery, rest, size)
            )
            break
        run, is_last = new_run(servers, claim, slot), claim is claims[-1]
        try:
            job = run_one(run, claim, execute)
            # An open transaction commits at once, since its locks could block the next job. The
            # main process could not commit it, or call the functions that wait for the commit.
            if run.transaction.is_open or run.after_commit:
                yield [job]
                if not is_last:
                    keep(job.ending)
            elif is_last or keep(job.ending):
                waiting.append(job)
            else:
                yield [job]
        finally:
            run.transaction.close()
        # A broken bot must not fail a whole pack before it is put on probation.
        has_failed = delivery.bot is not None and job.ending.is_failure
    if waiting:
        yield waiting
