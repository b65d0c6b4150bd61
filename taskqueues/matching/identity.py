"""A job's needs and a bot's dimensions in normal form, with the names and digests made of them.

The package's docstring defines pairs and flat sets.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from taskqueues.model.comparisons import ONLY_FOR, RESOURCE, split_key
from taskqueues.model.dimensions import (
    Dimensions,
    Normalised,
    bot_dimensions_to_flat,
    combined,
    expand_dimensions_to_flats,
    hash_dimensions,
    normalise_bot,
    normalise_task,
)
from taskqueues.model.resources import Amounts, amounts_in, as_dimensions

QUEUE_PREFIX = "dim."

_LABEL_LENGTH = 80
_UNSAFE = re.compile(r"[^A-Za-z0-9_.=+~-]+")
_OPERATOR_WORDS = {">=": "ge", "<=": "le", "!=": "ne", ">": "gt", "<": "lt"}


@dataclass(frozen=True)
class Needs:
    """The dimensions and resources that a job needs. Jobs with equal needs share a queue."""

    dimensions: Normalised

    @classmethod
    def of(cls, dimensions: object) -> Self:
        return cls(normalise_task(dimensions))

    @cached_property
    def name(self) -> str:
        """The queue's name: a label for people to read, and then a digest that makes it unique.

        Stored jobs hold this name, so its form must never change.
        """
        pool_first = sorted(self.dimensions.items(), key=lambda x: (x[0] != "pool", x[0]))
        label = ".".join(f"{key}={'+'.join(values)}" for key, values in pool_first)
        if self._compares:
            for sign, word in _OPERATOR_WORDS.items():
                label = label.replace(f"{sign}=", f"-{word}=")
        label = _UNSAFE.sub("_", label.replace("|", "~"))[:_LABEL_LENGTH]
        return f"{QUEUE_PREFIX}{label}.{_digest(self.dimensions)}"

    @property
    def _compares(self) -> bool:
        return any(split_key(key)[1] for key in self.dimensions)

    @property
    def resources(self) -> Amounts:
        return amounts_in(self.dimensions)

    def refined(self, extra: object = None, resources: Amounts | None = None) -> "Needs":
        """Return a copy with the `extra` dimensions added, and `resources` in place of its own.

        Either may be None, which leaves that part as it is.
        """
        own = {k: v for k, v in self.dimensions.items() if not k.startswith(RESOURCE)}
        held = as_dimensions(self.resources if resources is None else resources, ">=")
        if extra is not None:
            own = combined(own, extra)
        return Needs(dict(sorted((own | held).items())))

    @property
    def number(self) -> int:
        """The 32-bit hash that `assert_bot` returns for the queue. Two queues can share one."""
        return hash_dimensions(self.dimensions)

    @cached_property
    def flats(self) -> list[list[str]]:
        return expand_dimensions_to_flats(self.dimensions)


@dataclass(frozen=True)
class Bot:
    """A bot's id, and all that it has as sorted pairs. The digest changes whenever those do."""

    id: str
    pairs: list[str]
    digest: str

    @classmethod
    def of(
        cls, dimensions: object, totals: Amounts | None = None, only_for: Sequence[str] = ()
    ) -> Self:
        normalised = normalise_bot(dimensions)
        pairs = bot_dimensions_to_flat(
            normalised | as_dimensions(totals or {}) | {ONLY_FOR: only_for}
        )
        return cls(normalised["id"][0], pairs, _digest(pairs))


def as_filter(dimensions: Dimensions) -> Normalised:
    """Normalise dimensions that are used to search for bots or jobs.

    Unlike a job's needs, a filter that names no pool does not get the default one.
    """
    normalised = normalise_task(dimensions)
    if "pool" not in map(str.strip, dimensions):
        normalised.pop("pool", None)
    return normalised


def filter_flats(dimensions: Dimensions) -> list[list[str]]:
    return expand_dimensions_to_flats(as_filter(dimensions))


def scopes_of(pairs: list[str]) -> list[str]:
    """Return the `id` pair, if there is one, and then the `pool` pairs. `pairs` must be sorted.

    A queue's flat set is indexed under the first of its scopes. So a bot needs to be compared only
    with the sets that are indexed under one of its own.
    """
    return [pair for pair in pairs if pair.startswith(("id:", "pool:"))]


def _digest(value: object) -> str:
    encoded = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(encoded.encode()).hexdigest()[:32]
