"""Why no bot matches some dimensions: who comes nearest, what each lacks, and likely slips."""

import difflib
from dataclasses import dataclass, field

from taskqueues._display import counted
from taskqueues.matching.identity import Needs
from taskqueues.matching.report import BOT_COUNT_LIMIT, Fleet

_NEAREST = 5
_LISTED_VALUES = 5


@dataclass(frozen=True)
class NearBot:
    id: str
    state: str
    lacks: list[str]
    # What it has under the keys of those.
    has: list[str]


@dataclass(frozen=True)
class Diagnosis:
    matching_bots: list[str]
    nearest: list[NearBot] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)


def diagnose(fleet: Fleet, needs: Needs) -> Diagnosis:
    if serving := fleet.having(needs.flats, BOT_COUNT_LIMIT):
        return Diagnosis(sorted(bot.id for bot in serving))
    demands = {
        f"{key}={value}": [f"{key}:{operand}" for operand in value.split("|")]
        for key, values in needs.dimensions.items()
        for value in values
    }
    nearest = []
    for bot in fleet.nearest(list(demands.values()), _NEAREST):
        lacks = [demand for demand, pairs in demands.items() if not set(pairs) & set(bot.pairs)]
        keys = {demand.partition("=")[0] for demand in lacks}
        has = [_spelled(pair) for pair in bot.pairs if pair.partition(":")[0] in keys]
        nearest.append(NearBot(bot.id, bot.state, lacks, has[:_LISTED_VALUES]))
    if not nearest:
        return Diagnosis([], [], ["No bot is registered. A worker becomes one with --dimension."])

    known = fleet.vocabulary()
    unmet = [d for d, pairs in demands.items() if not any(fleet.count_having(p) for p in pairs)]
    hints = [_hint(fleet, demand, demands[demand], known) for demand in unmet]
    if not unmet and nearest[0].lacks:
        hints = ["Some live bot has each of these dimensions, but none has them all."]
    return Diagnosis([], nearest, hints)


def _hint(fleet: Fleet, demand: str, pairs: list[str], known: list[str]) -> str:
    for pair in pairs:
        for similar in _similar(pair, known):
            if count := fleet.count_having(similar):
                verb = "has" if count == 1 else "have"
                return f"It needs {demand}, but {counted(count, 'bot')} {verb} {_spelled(similar)}."
    key = demand.partition("=")[0]
    others = sorted(
        p.partition(":")[2] for p in known if p.startswith(f"{key}:") and p not in pairs
    )
    hint = f"No live bot has {demand}."
    if others:
        more = ", ..." if len(others) > _LISTED_VALUES else "."
        hint += f" Bots have {key}: {', '.join(others[:_LISTED_VALUES])}{more}"
    if demand == "pool=default":
        hint += " A job that names no pool is in the pool 'default'."
    return hint


def _similar(pair: str, known: list[str]) -> list[str]:
    """Return the known pairs that differ in case, or by a slip in the key or in the value."""
    key, _, value = pair.casefold().partition(":")
    scored = []
    for other in known:
        other_key, _, other_value = other.casefold().partition(":")
        if other != pair and (key == other_key or value == other_value):
            ours, theirs = (value, other_value) if key == other_key else (key, other_key)
            matcher = difflib.SequenceMatcher(None, ours, theirs)
            if matcher.quick_ratio() >= 0.7 and matcher.ratio() >= 0.6:
                scored.append((-matcher.ratio(), other))
    return [other for _, other in sorted(scored)[:_NEAREST]]


def _spelled(pair: str) -> str:
    return pair.replace(":", "=", 1)
