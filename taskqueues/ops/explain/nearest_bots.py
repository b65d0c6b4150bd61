"""Explains why no bot matches a job: which bots come closest, what they lack, and likely typos.

A "pair" here is one dimension written as `key:value`. A "flat set" is a list of pairs that a bot
must all have. Needs with alternatives, such as `os=Linux|Mac`, expand to one flat set for each
alternative.
"""

import difflib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from taskqueues.matching.identity import Needs
from taskqueues.matching.report import BOT_COUNT_LIMIT, FleetReport, LiveBot, has_room
from taskqueues.matching.satisfies import is_open_to, meets, parts_of, values_of
from taskqueues.model.comparisons import (
    LACKS,
    ONLY_FOR,
    ORDERED,
    RESOURCE,
    split_key,
    typed,
    version,
)
from taskqueues.model.display import counted

# Letters and symbols that render as blank. Other invisible characters are recognised by their
# Unicode category.
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"
_INVISIBLE = ("Cf", "Mn", "Me")
_MOST_NAMED = 3


_NEAREST = 5
_LISTED_VALUES = 5
_LIKE_A_COMPARISON = re.compile(r"(>=|<=|!=|>|<)\s*(.+)")


@dataclass(frozen=True)
class NearBot:
    id: str
    state: str
    lacks: list[str]
    # The bot's own values for the keys in `lacks`. For example, `os=Linux` if it lacks `os=Mac`.
    has: list[str]


@dataclass(frozen=True)
class Diagnosis:
    matching_bots: list[str]
    nearest: list[NearBot] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)


def diagnose(fleet: FleetReport, needs: Needs) -> Diagnosis:
    if serving := fleet.having(needs.flats, BOT_COUNT_LIMIT):
        return Diagnosis(sorted(bot.id for bot in serving), [], _all_busy(fleet, needs, serving))
    demands, nearest = _demands(needs), []
    hints = [hint for flats in demands.values() for hint in _meant_to_compare(flats[0][0])]
    for bot in fleet.nearest(list(demands.values()), _NEAREST):
        lacks = {k: v for k, v in demands.items() if not any(meets(bot.pairs, f) for f in v)}
        names = {parts_of(flats[0][0])[0] for flats in lacks.values()}
        has = [_spelled(pair) for pair in bot.pairs if parts_of(pair)[0] in names]
        nearest.append(NearBot(bot.id, bot.state, list(lacks), has[:_LISTED_VALUES]))
        if not lacks and not is_open_to(bot.pairs, needs.flats[0]):
            only_for = " or ".join(values_of(bot.pairs, ONLY_FOR))
            hints.append(f"{bot.id} has all that, but takes only jobs that name {only_for}.")
    if not nearest:
        return Diagnosis(
            [], [], [*hints, "No bot is registered. A worker becomes one with --dimension."]
        )

    known = fleet.vocabulary()
    unmet = {demand: flats for demand, flats in demands.items() if not fleet.count_having(flats)}
    for demand, flats in unmet.items():
        compares = parts_of(flats[0][0])[1]
        pairs = [flat[0] for flat in flats]
        hints.append(
            _out_of_range(flats[0], known) if compares else _hint(fleet, demand, pairs, known)
        )
    lacked = dict.fromkeys(demand for bot in nearest for demand in bot.lacks)
    pairs = [flat[0] for demand in lacked for flat in demands[demand]]
    hints += [hint for pair in pairs for hint in _look_alikes(pair, known)][:_LISTED_VALUES]
    if not unmet and nearest[0].lacks:
        hints.append("Some live bot has each of these dimensions, but none has them all.")
    return Diagnosis([], nearest, hints)


def _demands(needs: Needs) -> dict[str, list[list[str]]]:
    """Split the needs into the separate demands that a bot can meet or lack.

    Each key is a demand as a user would type it, and its value lists the flat sets that would meet
    it. For example, `os=Linux|Mac` maps to `[["os:Linux"], ["os:Mac"]]`. All the bounds on one
    name, such as `vram>=8` and `vram<32`, form a single demand.
    """
    demands, ranges = {}, defaultdict(list)
    for key, values in needs.dimensions.items():
        name, comparison = split_key(key)
        for value in values:
            if comparison in ORDERED:
                ranges[name].append(f"{key}:{value}")
            else:
                demands[typed(key, value)] = [[f"{key}:{each}"] for each in value.split("|")]
    return demands | {" ".join(map(_spelled, flat)): [flat] for flat in ranges.values()}


def _all_busy(fleet: FleetReport, needs: Needs, serving: list[LiveBot]) -> list[str]:
    if not needs.resources or len(serving) == BOT_COUNT_LIMIT:
        return []
    in_use = fleet.in_use()
    if any(has_room(bot, in_use, needs.resources) for bot in serving):
        return []
    return ["All the bots that are large enough are busy."]


def _out_of_range(flat: list[str], known: list[str]) -> str:
    """Return the hint for a comparison, such as `vram>=24`, that no bot meets."""
    name = parts_of(flat[0])[0]
    label, bounds = name.removeprefix(RESOURCE), [parts_of(pair)[1:] for pair in flat]
    needed = f"needs {label} {' and '.join(f'{how} {bound}' for how, bound in bounds)}"
    values = sorted(filter(version, values_of(known, name)), key=lambda each: version(each) or ())
    if bounds[0][0] == LACKS:
        return f"It {needed}, and no live bot lacks that."
    if not values:
        lacking = "that resource" if name != label else "a number for it"
        return f"It {needed}, and no bot has {lacking}."
    lower = [pair for pair in flat if parts_of(pair)[1].startswith(">")]
    if not meets([f"{name}:{values[-1]}"], lower):
        too_small = "None is large enough: it" if name != label else "It"
        return f"{too_small} {needed}; the largest is {values[-1]}."
    more = ", ..." if len(values) > _LISTED_VALUES else "."
    return f"It {needed}; bots have {', '.join(values[:_LISTED_VALUES])}{more}"


def _look_alikes(pair: str, known: list[str]) -> Iterator[str]:
    name, comparison, value = parts_of(pair)
    for had in sorted(values_of(known, name)):
        if comparison in ORDERED:
            odd = "".join(each for each in had if not each.isascii())
            if odd and any(map(str.isdigit, had)):
                yield f"A bot's {name}={had} is not a number: it has {_character_names(odd)}."
        elif not comparison and (difference := hidden_difference(value, had)):
            yield f"A bot's {name}={had} only looks like {name}={value}: it has {difference}."


def _meant_to_compare(pair: str) -> list[str]:
    """Return a hint if a literal value looks like a comparison, as in `{"vram": ">=24"}`."""
    name, comparison, value = parts_of(pair)
    if comparison or not (found := _LIKE_A_COMPARISON.fullmatch(value)):
        return []
    return [
        f"{name}={value} is a literal. To compare, write {json.dumps({name: {found[1]: found[2]}})}"
        f" or --dimension '{name}{found[1]}{found[2]}'."
    ]


def _hint(fleet: FleetReport, demand: str, pairs: list[str], known: list[str]) -> str:
    """Return the hint for a literal dimension that no bot has, naming a likely typo if any."""
    for pair in pairs:
        for similar in _similar(pair, known):
            if count := fleet.count_having([[similar]]):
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
    """Return the known pairs that differ from `pair` in case, or by a typo in the key or value."""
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
    key, _, value = pair.partition(":")
    return typed(key, value)


def hidden_difference(needed: str, had: str) -> str | None:
    """If two different values look the same on screen, name the characters that differ.

    For example, a bot's value may contain a zero-width space, or a Cyrillic letter in place of a
    Latin one. Return None if the values are equal or visibly different.
    """
    ours, theirs = _visible_form(needed), _visible_form(had)
    if needed == had or len(ours) != len(theirs) or not all(map(_are_confusable, ours, theirs)):
        return None
    changes = [
        f"{_character_names(had[c:d])} where the job has {_character_names(needed[a:b])}"
        for kind, a, b, c, d in difflib.SequenceMatcher(None, needed, had, False).get_opcodes()
        if kind != "equal"
    ]
    return "; ".join(list(dict.fromkeys(changes))[:_MOST_NAMED])


def _character_names(characters: str) -> str:
    names = [f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in characters]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = ["..."]
    return ", ".join(names) or "nothing"


def _visible_form(value: str) -> str:
    plain = unicodedata.normalize("NFKD", value)
    drawn = (c for c in plain if c not in _BLANKS and unicodedata.category(c) not in _INVISIBLE)
    return " ".join("".join(drawn).split())


def _are_confusable(one: str, other: str) -> bool:
    """Return True if a reader could mistake one character for the other.

    This is a rough test. It accepts letters from two different alphabets, and any pair that has a
    non-ASCII character and is not just letters and digits, such as two kinds of dash.
    """
    both = one + other
    if one == other or both.isascii():
        return one == other
    if any(unicodedata.east_asian_width(each) == "W" for each in both):
        return False
    if both.isalnum():
        return len({unicodedata.name(each, "").partition(" ")[0] for each in both}) == 2
    return True
