"""Growing and shrinking running workers' pools through Celery's remote control."""

from collections.abc import Sequence
from typing import Any

from taskqueues.matching.report import capacity_for
from taskqueues.parts import Outbox

_REPLY_SECONDS = 5


def scale(
    outbox: Outbox, flats: Sequence[list[str]], *, by: int | None, to: int | None
) -> list[dict[str, Any]]:
    """Resize each live worker that has the dimensions, and say how it went."""
    nodes = sorted({bot.node for bot in capacity_for(outbox, flats) if bot.node})
    if not nodes:
        return []
    with outbox.hints.link() as link:
        link.redis.ping()  # Celery's remote control would retry for ever
    control = outbox.app.control
    stats = control.inspect(nodes, timeout=_REPLY_SECONDS).stats() or {}
    outcomes = []
    for node in nodes:
        pool = stats.get(node, {}).get("pool", {})
        # Its "max-concurrency" is the size that it started with.
        before, error = len(pool.get("processes", ())) or pool.get("max-concurrency"), None
        after = before and max(to or before + (by or 0), 1)
        if before is None:
            error = "it did not answer"
        elif "prefork" not in pool.get("implementation", ""):
            error = "only a prefork pool can be resized"
        elif after != before:
            resize = control.pool_grow if after > before else control.pool_shrink
            replies = resize(abs(after - before), [node], reply=True, timeout=_REPLY_SECONDS)
            error = replies[0][node].get("error") if replies else "it did not answer"
        outcomes.append(
            {"worker": node, "before": before, "after": None if error else after, "error": error}
        )
    return outcomes
