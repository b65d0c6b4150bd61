"""Resources: countable things, such as memory or GPUs, that a job holds while it runs.

A *device* is a resource that consists of named *units*. For example, the device `gpu` may have the
units "0" and "1". A job is told which units it has been given.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from taskqueues.errors import TaskQueuesError
from taskqueues.model.comparisons import RESOURCE, split_key
from taskqueues.model.text import show

# Amounts by resource name. They are in thousandths, so that sums have no rounding errors.
Amounts = dict[str, int]
ONE = 1000

_MOST_NAMES = 16
_MOST_UNITS = 1024
_MOST = 10**12
_NAME = re.compile(r"[a-zA-Z_.-][0-9a-zA-Z_./-]{0,63}")


@dataclass(frozen=True)
class Inventory:
    """The resources that a worker has. The total of a device is the number of its units."""

    totals: Amounts = field(default_factory=dict)
    units: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, amounts: object, devices: Mapping[str, object]) -> Self:
        totals = check_amounts(amounts)
        units = {_name(name): _units(name, given) for name, given in devices.items()}
        if both := totals.keys() & units.keys():
            raise TaskQueuesError(f"{min(both)!r} is both a resource and a device; give one")
        return cls(totals | {name: len(each) * ONE for name, each in units.items()}, units)


def check_amounts(resources: object) -> Amounts:
    """Validate resources and convert them to thousandths, dropping any that are 0 or None."""
    if not isinstance(resources, Mapping) or len(resources) > _MOST_NAMES:
        raise TaskQueuesError(
            f"resources are {show(resources)}; give a mapping of up to {_MOST_NAMES}, "
            "such as {'gpu': 1}"
        )
    amounts = {}
    for name, amount in resources.items():
        is_number = type(amount) in (int, float) and (amount == 0 or 1 / ONE <= amount <= _MOST)
        if not (is_number or amount is None):
            raise TaskQueuesError(
                f"resource {_name(name)!r} is {show(amount)}; give a number from 0.001 to {_MOST:,}"
            )
        if amount:
            amounts[_name(name)] = round(amount * ONE)
    return amounts


def as_dimensions(amounts: Amounts, comparison: str = "") -> dict[str, list[str]]:
    """Encode amounts as dimensions, as `comparisons.py` describes.

    Dimensions are compared like version numbers, where 1.5 is less than 1.25. So a fraction always
    gets three digits: 1.500 is greater than 1.250 either way.
    """
    return {
        f"{RESOURCE}{name}{comparison}": [f"{amount // ONE}.{amount % ONE:03}".removesuffix(".000")]
        for name, amount in amounts.items()
    }


def amounts_in(dimensions: Mapping[str, list[str]]) -> Amounts:
    return {
        split_key(key)[0].removeprefix(RESOURCE): round(float(values[0]) * ONE)
        for key, values in dimensions.items()
        if key.startswith(RESOURCE)
    }


def as_numbers(amounts: Amounts) -> dict[str, float]:
    return {name: each / ONE if each % ONE else each // ONE for name, each in amounts.items()}


def whole_units(amount: int) -> int:
    return math.ceil(amount / ONE)


def _name(given: object) -> str:
    if isinstance(given, str) and _NAME.fullmatch(given.strip()):
        return given.strip()
    raise TaskQueuesError(
        f"resource name {show(given)} is not valid; spell it like a dimension's key"
    )


def _units(name: str, given: object) -> list[str]:
    listed = given if isinstance(given, list | tuple) else ()
    units = [str(unit).strip() for unit in listed if type(unit) in (str, int)]
    if 0 < len(units) == len(listed) <= _MOST_UNITS and all(u and u.isprintable() for u in units):
        return list(dict.fromkeys(units))
    raise TaskQueuesError(f"device {name!r} is {show(given)}; give a list of its units' names")
