"""Storing attempts' logs. A log is a series of chunks, so appending never rewrites a row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, LargeBinary, Table, text

from taskqueues.db.schema import Name, metadata
from taskqueues.db.sql import BY_PROBES, Sql, Transaction
from taskqueues.model.logs import HEAD, TAIL, LogPiece
from taskqueues.store.lifecycle.tables import payloads

# Chunks are split at multiples of this many characters. `HEAD` is such a multiple, so the middle of
# a long log can be dropped by deleting whole chunks.
_CHUNK = 10_000

log_chunks = Table(
    "log_chunks",
    metadata,
    Column("job_id", Name, ForeignKey(payloads.c.id, ondelete="CASCADE"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    # `start` and `size` are in characters, not bytes. An empty chunk marks the end of the log.
    Column("start", BigInteger, primary_key=True),
    Column("size", Integer, nullable=False),
    # The text, in UTF-8. A `text` column could not store NUL, or characters that the database's
    # encoding lacks.
    Column("data", LargeBinary, nullable=False),
)

# Finds each attempt's number by its token, in whichever table the attempt is now recorded. So a
# task can add its last lines after its job has been cancelled, but cannot write to the log of a new
# job that reuses the id.
#
# The lock keeps the job from being deleted before we commit. A job that is already being deleted is
# skipped and not waited for, because the application's transaction that is reusing its id may stay
# open for a long time.
_ATTEMPTS = text(f"""{BY_PROBES}
    SELECT position, number
    FROM unnest(CAST(:ids AS text[]), CAST(:tokens AS uuid[]))
        WITH ORDINALITY AS given (id, token, position),
    LATERAL (
        SELECT attempts FROM taskqueues.live_jobs WHERE id = given.id AND token = given.token
        UNION ALL
        SELECT attempts FROM taskqueues.ended_jobs
        WHERE id = given.id AND attempt_token = given.token
        UNION ALL
        SELECT number FROM taskqueues.attempts WHERE job_id = given.id AND token = given.token
        LIMIT 1) AS found (number),
    LATERAL (SELECT FROM taskqueues.payloads WHERE id = given.id FOR KEY SHARE SKIP LOCKED) AS job
""")
_ADD = text("""
    INSERT INTO taskqueues.log_chunks (job_id, attempt, start, size, data)
    SELECT * FROM unnest(
        CAST(:ids AS text[]), CAST(:attempts AS int[]), CAST(:starts AS bigint[]),
        CAST(:sizes AS int[]), CAST(:data AS bytea[]))
    ON CONFLICT DO NOTHING
""")
_TRIM = text(f"""{BY_PROBES}
    WITH given (id, number, length) AS (
        SELECT * FROM unnest(
            CAST(:ids AS text[]), CAST(:attempts AS int[]), CAST(:lengths AS bigint[])))
    DELETE FROM taskqueues.log_chunks USING given
    WHERE job_id = id AND attempt = number AND start >= {HEAD} AND start < length - {TAIL}
""")
_READ = text("""
    SELECT start, size, data FROM taskqueues.log_chunks
    WHERE job_id = :id AND attempt = :attempt AND start >= :after ORDER BY start
""")
_ATTEMPTS_WITH_LOGS = text(
    "SELECT DISTINCT attempt FROM taskqueues.log_chunks WHERE job_id = :id ORDER BY attempt"
)
_SINCE_END = text("""
    SELECT date_part('epoch', taskqueues.now() - ended_at) FROM taskqueues.attempts
    WHERE job_id = :id AND number = :attempt
    UNION ALL
    SELECT date_part('epoch', taskqueues.now() - greatest(ended_at, runs_until))
    FROM taskqueues.ended_jobs WHERE id = :id AND attempts = :attempt AND outcome IS NOT NULL
""")


class Excerpt(NamedTuple):
    text: str
    # The offset at which this text ends. Pass it as `after` to read what follows.
    end: int
    is_complete: bool


def append(transaction: Transaction, pieces: Sequence[LogPiece]) -> None:
    """Append pieces to their logs, and drop the middle of any log that has become too long.

    A piece is ignored if its token does not belong to an attempt of its job.
    """
    given = {"ids": [each.job_id for each in pieces], "tokens": [each.token for each in pieces]}
    chunks: list[tuple[str, int, int, int, bytes]] = []
    lengths: dict[tuple[str, int], int] = {}
    for position, attempt in transaction.fetch(_ATTEMPTS, given).rows:
        piece = pieces[position - 1]
        log = piece.job_id, attempt
        for at, chunk in _chunks(piece):
            chunks.append((*log, at, len(chunk), chunk.encode(errors="replace")))
        lengths[log] = max(lengths.get(log, 0), piece.start + len(piece.text))
    if chunks:
        columns = map(list, zip(*chunks, strict=True))
        names = ("ids", "attempts", "starts", "sizes", "data")
        transaction.execute(_ADD, **dict(zip(names, columns, strict=True)))
        ids, attempts = map(list, zip(*lengths, strict=True))
        transaction.execute(_TRIM, ids=ids, attempts=attempts, lengths=list(lengths.values()))


def _chunks(piece: LogPiece) -> Iterator[tuple[int, str]]:
    at, end = piece.start, piece.start + len(piece.text)
    while at < end:
        stop = min(at - at % _CHUNK + _CHUNK, end)
        if not HEAD <= at < end - TAIL:
            yield at, piece.text[at - piece.start : stop - piece.start]
        at = stop
    if piece.is_last:
        yield end, ""


def read(sql: Sql, job_id: str, attempt: int, after: int = 0) -> Excerpt:
    parts, end, is_complete = [], after, False
    params = {"id": job_id, "attempt": attempt, "after": after}
    for start, size, data in sql.fetch(_READ, params).rows:
        if start > end:
            parts.append(f"\n[... {start - end:,} characters left out ...]\n")
        parts.append(bytes(data).decode())
        end, is_complete = start + size, not size
    return Excerpt("".join(parts), end, is_complete)


def attempts_with_logs(sql: Sql, job_id: str) -> list[int]:
    return [attempt for (attempt,) in sql.fetch(_ATTEMPTS_WITH_LOGS, {"id": job_id}).rows]


def seconds_since_end(sql: Sql, job_id: str, attempt: int) -> float | None:
    """Return how long ago the attempt ended, or None if it has not.

    The result is negative while the task of a cancelled job is still running.
    """
    return sql.value(float, _SINCE_END, id=job_id, attempt=attempt)
