"""Queues and bots as operators see them."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import text

from taskqueues.db.engine import Rows
from taskqueues.dimensions import Normalised
from taskqueues.matching.criteria import ALIVE, IS_CAPACITY, QUARANTINED, has_any_of
from taskqueues.matching.identity import Needs
from taskqueues.matching.queues import SERVED
from taskqueues.parts import Outbox

BOT_COUNT_LIMIT = 100
_VOCABULARY_SAMPLE = 5000

_STATE = f"CASE WHEN {QUARANTINED} THEN 'quarantined' WHEN {ALIVE} THEN 'live' ELSE 'dead' END"

_QUEUES = text(f"""SET LOCAL jit = off;
    SELECT name, number, dimensions, {SERVED} AS served FROM taskqueues.queues AS queue
""")
_BOTS_OF = text(f"""SET LOCAL jit = off;
    SELECT name, ARRAY(
        SELECT bot.id FROM taskqueues.matches JOIN taskqueues.bots AS bot ON bot.id = bot_id
        WHERE queue_id = queue.id AND {IS_CAPACITY} LIMIT {BOT_COUNT_LIMIT}) AS bots
    FROM taskqueues.queues AS queue WHERE name = ANY(:names) AND scanned
""")
_BOTS = f"""
    SELECT id, node, {_STATE} AS state, pairs, seen_at,
        (SELECT count(*) FROM taskqueues.matches WHERE bot_id = bot.id) AS queues,
        (SELECT reason FROM taskqueues.quarantines WHERE bot_id = bot.id) AS quarantine_reason,
        rescan_reason, rescan_enqueued_at, rescan_finished_at
    FROM (
        SELECT * FROM taskqueues.bots AS bot WHERE {{which}} ORDER BY id LIMIT :limit OFFSET :offset
    ) AS bot ORDER BY id
"""
_CAPACITY = f"SELECT id, node FROM taskqueues.bots AS bot WHERE {{which}} AND {IS_CAPACITY}"
_BY_POOL = text(f"""
    SELECT substr(pair, 6) AS pool, count(*) AS bots
    FROM taskqueues.bots AS bot, unnest(pairs) AS pair
    WHERE {IS_CAPACITY} AND pair ^@ 'pool:' GROUP BY 1
    UNION ALL SELECT NULL, count(*) FROM taskqueues.bots AS bot WHERE {IS_CAPACITY}
""")
_NEAREST = f"""
    SELECT id, pairs, {_STATE} AS state, seen_at FROM (
        SELECT * FROM taskqueues.bots ORDER BY {{score}} DESC, seen_at DESC LIMIT :limit) AS bot
    ORDER BY {{score}} DESC, id
"""
_VOCABULARY = text(f"""
    SELECT DISTINCT unnest(pairs) FROM (
        SELECT pairs FROM taskqueues.bots ORDER BY seen_at DESC LIMIT {_VOCABULARY_SAMPLE}) AS bot
""")
_HAVING = text(
    f"SELECT count(*) FROM taskqueues.bots AS bot WHERE pairs @> CAST(:pairs AS text[]) AND {ALIVE}"
)


def all_queues(outbox: Outbox) -> Rows:
    return _run(outbox, _QUEUES)


def bots_of(outbox: Outbox, all_needs: Sequence[Needs]) -> dict[str, list[str]]:
    """Return, by queue name, up to BOT_COUNT_LIMIT of the live bots that serve each."""
    found = {
        row.name: row.bots for row in _run(outbox, _BOTS_OF, names=[k.name for k in all_needs])
    }
    for needs in all_needs:
        if needs.name not in found:
            found[needs.name] = [
                bot.id for bot in capacity_for(outbox, needs.flats, BOT_COUNT_LIMIT)
            ]
    return found


def capacity_for(outbox: Outbox, flats: Sequence[list[str]], limit: int | None = None) -> Rows:
    """Return (id, node) of the live bots that have any of the flat sets."""
    which, params = has_any_of(flats)
    return _run(outbox, text(_CAPACITY.format(which=which) + " LIMIT :n"), n=limit, **params)


def list_bots(
    outbox: Outbox, flats: Sequence[list[str]] = (), limit: int | None = None, offset: int = 0
) -> list[dict[str, Any]]:
    which, params = has_any_of(flats) if flats else ("true", {})
    rows = _run(outbox, text(_BOTS.format(which=which)), limit=limit, offset=offset, **params)
    listed = [{**row._mapping, "dimensions": unflatten(row.pairs)} for row in rows]
    for bot in listed:
        del bot["pairs"], bot["dimensions"]["id"]
    return listed


def live_bots(outbox: Outbox) -> tuple[int, dict[str, int]]:
    """Count them in all, and by pool."""
    by_pool = {row.pool: row.bots for row in _run(outbox, _BY_POOL)}
    return by_pool.pop(None), by_pool


def nearest_bots(outbox: Outbox, demands: Sequence[list[str]], limit: int) -> Rows:
    """Return the bots that meet the most demands. A demand is met by any one of its pairs."""
    params = {f"demand{number}": pairs for number, pairs in enumerate(demands)}
    score = " + ".join(f"CAST(pairs && CAST(:{name} AS text[]) AS int)" for name in params)
    return _run(outbox, text(_NEAREST.format(score=score)), limit=limit, **params)


def vocabulary(outbox: Outbox) -> list[str]:
    """Return the pairs that the bots seen most lately have."""
    return [row[0] for row in outbox.db.execute(_VOCABULARY)]


def count_having(outbox: Outbox, pair: str) -> int:
    count: int = _run(outbox, _HAVING, pairs=[pair])[0][0]
    return count


def unflatten(pairs: Iterable[str]) -> Normalised:
    dimensions: Normalised = {}
    for pair in pairs:
        key, _, value = pair.partition(":")
        dimensions.setdefault(key, []).append(value)
    return dimensions


def _run(outbox: Outbox, statement: Any, **params: Any) -> Rows:
    return outbox.db.execute(statement, bot_timeout=outbox.settings.bot_timeout_seconds, **params)
