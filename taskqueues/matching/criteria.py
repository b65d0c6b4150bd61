"""SQL conditions that several statements share. Each is on a row of `bots`, aliased `bot`."""

from collections.abc import Sequence
from importlib.resources import files

from taskqueues.matching.satisfies import split

QUARANTINED = "EXISTS (SELECT FROM taskqueues.quarantines WHERE bot_id = bot.id AND unit = '')"
ALIVE = "bot.seen_at > taskqueues.now() - :bot_timeout * interval '1 second'"
DRAINING = "(bot.draining_owner = bot.owner) IS TRUE"
# The bot can be given new jobs.
IS_CAPACITY = f"{ALIVE} AND NOT {DRAINING} AND NOT {QUARANTINED}"

# Three tests of a bot against a flat set, from the strictest to the loosest. This is the full
# match.
MATCHES = "taskqueues.satisfies(bot.pairs, {pairs}, {tests})"
# The bot has what is needed, though its `--only-for` may still exclude the job.
HAS = "bot.pairs @> {pairs} AND ({tests} IS NULL OR taskqueues.compares(bot.pairs, {tests}))"
# The bot has the literal pairs. Comparisons such as `vram>=24` are not checked.
MAY_MATCH = "bot.pairs @> {pairs}"


def has_any_of(
    flats: Sequence[list[str]], how: str = MATCHES, prefix: str = ""
) -> tuple[str, dict[str, object]]:
    """Return the condition that a bot passes `how` for one of the flat sets, and its parameters.

    Each set gets parameters of its own, so that the planner can see how selective it is for the GIN
    index. `prefix` keeps their names apart if a statement has several such conditions.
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
    """Return the SQL functions that `migrate` installs."""
    return (files(__package__) / "satisfies.sql").read_text("utf-8")
