"""Naming the characters that tell apart two values which look the same."""

import difflib
import unicodedata

# Letters and symbols that draw nothing. The other invisible characters are known by category.
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"
_INVISIBLE = ("Cf", "Mn", "Me")
_MOST_NAMED = 3


def hidden_difference(needed: str, had: str) -> str | None:
    """Say how a bot's value differs from the needed one, if a reader could take them for one."""
    ours, theirs = _as_seen(needed), _as_seen(had)
    if needed == had or len(ours) != len(theirs) or not all(map(_may_pass_for, ours, theirs)):
        return None
    changes = [
        f"{named(had[c:d])} where the job has {named(needed[a:b])}"
        for kind, a, b, c, d in difflib.SequenceMatcher(None, needed, had, False).get_opcodes()
        if kind != "equal"
    ]
    return "; ".join(list(dict.fromkeys(changes))[:_MOST_NAMED])


def named(characters: str) -> str:
    names = [f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in characters]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = ["..."]
    return ", ".join(names) or "nothing"


def _as_seen(value: str) -> str:
    plain = unicodedata.normalize("NFKD", value)
    drawn = (c for c in plain if c not in _BLANKS and unicodedata.category(c) not in _INVISIBLE)
    return " ".join("".join(drawn).split())


def _may_pass_for(one: str, other: str) -> bool:
    """A letter may pass for one of another alphabet, and a dash or a quote for another mark."""
    both = one + other
    if one == other or both.isascii():
        return one == other
    if any(unicodedata.east_asian_width(each) == "W" for each in both):
        return False
    if both.isalnum():
        return len({unicodedata.name(each, "").partition(" ")[0] for each in both}) == 2
    return True
