"""Committing attempts' endings together with what comes after them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import text

from taskqueues.db.sql import Transaction
from taskqueues.model.attempts import Ending, Outcome
from taskqueues.model.records import ReadyChord
from taskqueues.model.writes import Writes
from taskqueues.settings import Settings
from taskqueues.store.lifecycle.conclude import conclude
from taskqueues.store.lifecycle.writes import write
from taskqueues.store.workflows import chords, steps

_HOLD = text(
    "SELECT 1 FROM taskqueues.live_jobs WHERE id = ANY(:ids) AND token = :token FOR UPDATE"
)

# Returns what starts a chord's body. With None, a system job takes the chord over.
StartBody = Callable[[ReadyChord], Writes | None]


def settle(
    transaction: Transaction,
    settings: Settings,
    token: str,
    endings: Sequence[Ending],
    writes: Writes,
    start_body: StartBody,
) -> set[str]:
    """Return the ids of the jobs that were still running under `token`. If none, write nothing."""

    def on_ready(chord_id: str) -> bool:
        chord = chords.lock_ready(transaction, chord_id, settings.max_result_bytes)
        body = chord and start_body(chord)
        if body is not None:
            chords.close(transaction, chord_id, started=True)
            _send_on(transaction, settings, body)
        return body is not None

    # A chord must gain its new members before it loses the one that added them.
    if writes.joiners and transaction.execute(_HOLD, ids=[e.id for e in endings], token=token):
        write(transaction, Writes(joiners=writes.joiners))
    ours = conclude(transaction, settings, endings, token, on_ready=on_ready)
    if ours:
        _send_on(transaction, settings, replace(writes, joiners=[]))
    return ours


def _send_on(transaction: Transaction, settings: Settings, writes: Writes) -> None:
    # Callbacks that several jobs share can have one id; that must not undo this job.
    write(transaction, writes, refuse_taken_ids=False)
    cancelled = steps.reach(transaction, [job.id for job in writes.jobs])
    conclude(
        transaction, settings, [Ending(each, Outcome.CANCELLED, "cancelled") for each in cancelled]
    )
