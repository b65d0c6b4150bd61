"""Reading a worker's dimensions, resources and devices from its flags, environment and file."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from taskqueues.errors import TaskQueuesError
from taskqueues.model.dimensions import Dimensions, normalise_bot
from taskqueues.model.parsing.files import located, read_mapping
from taskqueues.model.parsing.pairs import as_number, parse_amounts, parse_pairs, parse_text
from taskqueues.model.resources import Inventory
from taskqueues.model.text import show

VARIABLES = tuple(
    f"TASKQUEUES_{name}" for name in ("DIMENSIONS", "RESOURCES", "DEVICES", "ONLY_FOR")
)


def _repeated(flag: str, name: str, metavar: str, meaning: str) -> click.Option:
    return click.Option(
        [flag, f"taskqueues_{name}"],
        multiple=True,
        metavar=metavar,
        help=f"{meaning} Repeat for more.",
    )


WORKER_OPTIONS = (
    _repeated(
        "--dimension", "dimensions", "KEY=VALUE", "Something that it has, which makes it a bot."
    ),
    _repeated("--resource", "resources", "NAME=AMOUNT", "An amount that its jobs share."),
    _repeated("--device", "devices", "NAME=UNIT", "A unit that one job holds at a time."),
    _repeated("--only-for", "only_for", "NAME", "Take only the jobs that name this."),
    click.Option(
        ["--dimensions-file", "taskqueues_dimensions_file"],
        type=click.Path(path_type=Path),
        help="A JSON or TOML file of this worker's dimensions, resources and devices.",
    ),
)

_TABLES = ("dimensions", "resources", "devices")
_BETWEEN_NAMES = re.compile(r"[,;\s]+")


@dataclass(frozen=True)
class Declared:
    """What a worker was told that it has. `inventory` holds its resources and devices."""

    dimensions: dict[str, list[object]]
    inventory: Inventory
    only_for: list[str]

    def of_worker(self, node_name: str, *, is_complete: bool) -> "Declared":
        """Return a copy whose id defaults to the node name, and check `--only-for`.

        Pass `is_complete=False` if a `bot_dimensions` function may add dimensions later. The check
        is then skipped, since `--only-for` may name one of those.
        """
        has = merge([with_default_id(self.dimensions, node_name)])
        for name in self.only_for:
            if is_complete and name not in has and name not in self.inventory.totals:
                raise TaskQueuesError(
                    f"--only-for {show(name)} would leave this worker idle; "
                    "give the name of one of its dimensions, resources or devices"
                )
        return replace(self, dimensions=has)


def read_declared(
    dimensions: Iterable[str] = (),
    resources: Iterable[str] = (),
    devices: Iterable[str] = (),
    only_for: Iterable[str] = (),
    file: Path | None = None,
) -> Declared | None:
    """Merge the flags, the environment and the file. Return None if they declare nothing."""
    saved = _read_file(file) if file else {}
    env = [os.environ.get(name, "").strip() for name in VARIABLES]
    has = merge([parse_pairs(dimensions), parse_text(env[0]), saved.get("dimensions", {})])
    # Dimensions add up, but a resource has one amount. So a flag overrides the environment, and the
    # environment overrides the file.
    amounts = {
        **saved.get("resources", {}),
        **parse_amounts([env[1]]),
        **parse_amounts(resources),
    }
    typed_units = (parse_text(text, warn=False) for text in (*devices, env[2]))
    units = {
        name: [part for unit in listed for part in _units_in(unit)]
        for name, listed in merge([*typed_units, saved.get("devices", {})]).items()
    }
    reserved = merge([{"only_for": saved.get("only_for")}])["only_for"]
    names = _BETWEEN_NAMES.split(" ".join([*only_for, env[3], *map(str, reserved)]))
    declared = Declared(has, Inventory.of(amounts, units), sorted(set(filter(None, names))))
    return declared if has or amounts or units or declared.only_for else None


def _units_in(unit: object) -> list[object]:
    """`gpu=0,1` is two units, as in CUDA_VISIBLE_DEVICES."""
    return [*unit.split(",")] if isinstance(unit, str) else [unit]


def _read_file(file: Path) -> Mapping[str, Any]:
    found = read_mapping(file)
    tables = {name: found[name] for name in _TABLES if isinstance(found.get(name), dict)}
    # Accept "1.5" as an amount. Users must quote a dimension's decimals, so they often quote these.
    if "resources" in tables:
        tables["resources"] = {k: as_number(v) for k, v in tables["resources"].items()}
    rest = {name: value for name, value in found.items() if name not in tables}
    # In a file without tables every key is a dimension, even "only_for".
    only_for = rest.pop("only_for", None) if tables else None
    with located(file):
        has = merge([rest, tables.get("dimensions", {})])
        if not (has or any(tables.values())):
            raise TaskQueuesError("holds no dimensions")
        normalise_bot(with_default_id(has, "any"))
        Inventory.of(tables.get("resources", {}), merge([tables.get("devices", {})]))
    return {**tables, "dimensions": has, "only_for": only_for}


def merge(sources: Iterable[object]) -> dict[str, list[object]]:
    """Combine mappings of dimensions, into one that lists all the values given for each key."""
    merged: dict[str, list[object]] = {}
    for source in sources:
        if not isinstance(source, Mapping):
            raise TaskQueuesError(f"dimensions are {show(source)}; give a mapping")
        for key, value in source.items():
            values = value if isinstance(value, list | tuple | set | frozenset) else [value]
            key = key.strip() if isinstance(key, str) else key
            merged.setdefault(key, []).extend(each for each in values if each is not None)
    return merged


def with_default_id(dimensions: Dimensions, node_name: str) -> dict[str, object]:
    return {**dimensions, "id": dimensions.get("id") or node_name}
