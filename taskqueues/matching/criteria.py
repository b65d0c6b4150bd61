"""Conditions on a row of `bots`, aliased `bot`, that several statements share."""

from collections.abc import Sequence

QUARANTINED = "EXISTS (SELECT FROM taskqueues.quarantines WHERE bot_id = bot.id)"
ALIVE = "bot.seen_at > taskqueues.now() - :bot_timeout * interval '1 second'"
IS_CAPACITY = f"{ALIVE} AND NOT {QUARANTINED}"


def has_any_of(flats: Sequence[list[str]]) -> tuple[str, dict[str, object]]:
    """Return the condition that a bot matches, and its parameters.

    The sets are spelled out, so that the planner sees how selective each is for the GIN index.
    """
    params: dict[str, object] = {f"flat{number}": flat for number, flat in enumerate(flats)}
    condition = " OR ".join(f"bot.pairs @> CAST(:{name} AS text[])" for name in params)
    if named := [pair[3:] for flat in flats for pair in flat if pair.startswith("id:")]:
        params["named"] = named
        return f"bot.id = ANY(:named) AND ({condition})", params
    return f"({condition})", params
