"""Suggesting the name that a user probably meant, for "did you mean" errors."""

import difflib
from collections.abc import Iterable

from taskqueues.model.text import show


def nearest(typed: str, names: Iterable[str]) -> str | None:
    """Return the name that is closest to `typed`, or None if none is close.

    A name that contains `typed`, as `shop.mail` contains `mail`, wins over a similar spelling.
    """
    folded, wanted = {name.casefold(): name for name in sorted(names)}, typed.casefold()
    containing = sorted((each for each in folded if wanted in each), key=len)
    # Also compare with each name's last part: `mial` is close to `mail`, but not to
    # `shop.tasks.mail`.
    spellings = {each.rpartition(".")[2].partition("@")[0]: each for each in folded}
    spellings.update({each: each for each in folded})
    found = containing or [spellings[x] for x in difflib.get_close_matches(wanted, spellings, 1)]
    return folded[found[0]] if found else None


def hint(typed: str, names: Iterable[str], otherwise: str) -> str:
    """Return "did you mean ...?" for an unknown name, or `otherwise` if no name is close."""
    meant = nearest(typed, names)
    return f"did you mean {show(meant)}?" if meant else otherwise
