"""Turning an operator's search for bots into an SQL condition."""

import json
import re
from typing import NamedTuple

from taskqueues.errors import TaskQueuesError
from taskqueues.matching.criteria import HAS, has_any_of
from taskqueues.matching.satisfies import parts_of
from taskqueues.model.comparisons import LACKS, split_key
from taskqueues.model.dimensions import Normalised, expand_dimensions_to_flats
from taskqueues.model.resources import ONE, as_dimensions
from taskqueues.model.text import show

_AMOUNT = re.compile(r"[0-9]{1,12}(\.[0-9]{1,3})?")


class BotFilter(NamedTuple):
    # Dimensions, resources or units that the bot must have.
    has: Normalised | None = None
    # A substring of the bot's id. Upper and lower case are treated alike.
    named: str = ""
    # The states that it must be in, all at once, such as "remote" and "probation".
    states: tuple[str, ...] = ()
    id: str | None = None

    def condition(self, states: dict[str, str]) -> tuple[str, dict[str, object]]:
        """Return an SQL condition on the alias `bot`, and its parameters.

        `states` maps the name of each state to the SQL condition for it.
        """
        for state in self.states:
            if state not in states:
                raise TaskQueuesError(f"state is {show(state)}; give one of {', '.join(states)}")
        conditions = [f"({states[state]})" for state in self.states] or ["true"]
        params: dict[str, object] = {"piece": self.named, "id": self.id}
        if self.id is not None:
            conditions.append("bot.id = :id")
        if self.named:
            conditions.append("strpos(lower(bot.id), lower(:piece)) > 0")
        by_name: dict[str, Normalised] = {}
        for key, values in (self.has or {}).items():
            by_name.setdefault(split_key(key)[0], {})[key] = values
        for number, wanted in enumerate(by_name.values()):
            condition, own = has_any_of(_readings(wanted), HAS, f"has{number}")
            # `phone=3A1B` may be a dimension, or it may name a unit of the device `phone`.
            conditions.append(f"({condition} OR bot.devices @> CAST(:units{number} AS jsonb))")
            params[f"units{number}"] = json.dumps(wanted)
            params.update(own)
        return " AND ".join(conditions), params


def _readings(wanted: Normalised) -> list[list[str]]:
    """Return the flat sets to search for: `gpu>=1` may mean a dimension or a resource `gpu`."""
    flats = expand_dimensions_to_flats(wanted)
    resources = [list(map(_as_resource, flat)) for flat in flats]
    return flats + [list(filter(None, flat)) for flat in resources if all(flat)]


def _as_resource(pair: str) -> str | None:
    """Rewrite a pair as a test of a resource, or return None if its value is not an amount."""
    name, comparison, operand = parts_of(pair)
    if comparison == LACKS or not _AMOUNT.fullmatch(operand):
        return None
    [[spelled]] = expand_dimensions_to_flats(
        as_dimensions({name: round(float(operand) * ONE)}, comparison)
    )
    return spelled
