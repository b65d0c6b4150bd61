"""Whether a bot matches one flat set of a job's needs. `satisfies.sql` is the same test in SQL.

`has` is the bot's pairs, such as ["os:mac", "vram:80"]. `flat` is the job's, which can include
comparisons, such as ["os:mac", "vram>=:24"]. `model/comparisons.py` lists their forms.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from taskqueues.model.comparisons import LACKS, ONLY_FOR, ORDERED, RESOURCE, split_key, version


def satisfies(has: Collection[str], flat: Sequence[str]) -> bool:
    return meets(has, flat) and is_open_to(has, flat)


def meets(has: Collection[str], flat: Sequence[str]) -> bool:
    """Say whether the bot has all that the job needs, ignoring the bot's `--only-for`.

    If a key has several bounds, as in `cuda>=12, cuda<13`, one value must be within all of them.
    """
    bounds = defaultdict(list)
    for name, comparison, operand in map(parts_of, flat):
        if comparison in ORDERED:
            bounds[name].append((ORDERED[comparison], version(operand) or ()))
        elif (f"{name}:{operand}" in has) == (comparison == LACKS):
            return False
    return all(
        any(all(holds(number, bound) for holds, bound in tests) for number in numbers_of(has, name))
        for name, tests in bounds.items()
    )


def is_open_to(has: Collection[str], flat: Sequence[str]) -> bool:
    """Say whether the bot's `--only-for`, if it has any, names something that the job needs."""
    named = {name.removeprefix(RESOURCE) for name, how, _ in map(parts_of, flat) if how != LACKS}
    reserved = values_of(has, ONLY_FOR)
    return not reserved or not named.isdisjoint(reserved)


def example_for(flat: Sequence[str]) -> list[str]:
    """Return the pairs of a bot that would match."""
    has = split(flat)[0]
    for name in dict.fromkeys(name for name, how, _ in map(parts_of, flat) if how in ORDERED):
        tests = [pair for pair in flat if parts_of(pair)[0] == name and pair not in has]
        bounds = [bound for _, how, bound in map(parts_of, tests) if how in ORDERED]
        tried = [f"{name}:{each}" for bound in bounds for each in (bound, f"{bound}.1", "0")]
        has += [pair for pair in tried if meets([pair], tests)][:1]
    return has


def split(flat: Sequence[str]) -> tuple[list[str], list[str] | None]:
    """Return the literal pairs, and the comparisons or None, as the SQL functions take them."""
    tests = [pair for pair in flat if parts_of(pair)[1]]
    return [pair for pair in flat if pair not in tests], tests or None


def parts_of(pair: str) -> tuple[str, str, str]:
    """Split "vram>=:24" into ("vram", ">=", "24"). A literal pair has an empty operator."""
    key, _, operand = pair.partition(":")
    return *split_key(key), operand


def values_of(has: Collection[str], name: str) -> list[str]:
    return [pair.partition(":")[2] for pair in has if pair.startswith(f"{name}:")]


def numbers_of(has: Collection[str], name: str) -> list[tuple[int, ...]]:
    return list(filter(None, map(version, values_of(has, name))))
