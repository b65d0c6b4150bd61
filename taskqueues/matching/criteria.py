"""Conditions on a row of `bots`, aliased `bot`, that several statements share."""

from collections.abc import Sequence
from importlib.resources import files

from taskqueues.matching.satisfies import split

QUARANTINED = "EXISTS (SELECT FROM taskqueues.quarantines WHERE bot_id = bot.id AND unit = '')"
ALIVE = "bot.seen_at > taskqueues.now() - :bot_timeout * interval '1 second'"
DRAINING = "(bot.draining_owner = bot.owner) IS TRUE"
IS_CAPACITY = f"{ALIVE} AND NOT {DRAINING} AND NOT {QUARANTINED}"

# How much of a match to ask for: all of it, all but a bot's reservation, or only the literals.
MATCHES = "taskqueues.satisfies(bot.pairs, {pairs}, {tests})"
HAS = "bot.pairs @> {pairs} AND ({tests} IS NULL OR taskqueues.compares(bot.pairs, {tests}))"
MAY_MATCH = "bot.pairs @> {pairs}"


def has_any_of(
    flats: Sequence[list[str]], how: str = MATCHES, prefix: str = ""
) -> tuple[str, dict[str, object]]:
    """Return the condition that a bot matches, and its parameters.

    The sets are spelled out, so that the planner sees how selective each is for the GIN index.
    """
    params: dict[str, object] = {}
    for number, flat in enumerate(flats):
        params[f"{prefix}pairs{number}"], params[f"{prefix}tests{number}"] = split(flat)
    condition = " OR ".join(
        how.format(
            pairs=f"CAST(:{prefix}pairs{n} AS text[])", tests=f"CAST(:{prefix}tests{n} AS text[])"
        )
        for n in range(len(flats))
    )
    if named := [pair[3:] for flat in flats for pair in flat if pair.startswith("id:")]:
        params[f"{prefix}named"] = named
        return f"bot.id = ANY(:{prefix}named) AND ({condition})", params
    return f"({condition})", params


def routines() -> str:
    return (files(__package__) / "satisfies.sql").read_text("utf-8")
