"""Finding the name that someone meant."""

import difflib
from collections.abc import Iterable

from taskqueues.model.text import show


def nearest(typed: str, names: Iterable[str]) -> str | None:
    """Prefer a name that contains the typed one, as `shop.mail` does `mail`, to a similar one."""
    folded, wanted = {name.casefold(): name for name in sorted(names)}, typed.casefold()
    containing = sorted((each for each in folded if wanted in each), key=len)
    # `mial` is nearer to the last part of `shop.tasks.mail` than to all of it.
    spellings = {each.rpartition(".")[2].partition("@")[0]: each for each in folded}
    spellings.update({each: each for each in folded})
    found = containing or [spellings[x] for x in difflib.get_close_matches(wanted, spellings, 1)]
    return folded[found[0]] if found else None


def hint(typed: str, names: Iterable[str], otherwise: str) -> str:
    """Return the second half of the error for an unknown name."""
    meant = nearest(typed, names)
    return f"did you mean {show(meant)}?" if meant else otherwise
