"""Growing and shrinking running workers' pools through Celery's remote control."""

from collections.abc import Sequence
from typing import TypedDict

from celery.app.control import Control

from taskqueues.matching.report import LiveBot

_REPLY_SECONDS = 5


class Resized(TypedDict):
    worker: str
    before: int | None
    after: int | None
    error: str | None


def scale(
    control: Control, bots: Sequence[LiveBot], *, by: int | None, to: int | None
) -> list[Resized]:
    """Resize the worker of each of the bots, and say how it went."""
    nodes = sorted({bot.node for bot in bots if bot.node})
    if not nodes:
        return []
    stats = control.inspect(nodes, timeout=_REPLY_SECONDS).stats() or {}
    outcomes: list[Resized] = []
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
