"""Which parts of a bot are out of service, so that they must not take jobs.

A whole bot, or one device unit such as a GPU, can be *quarantined* by an operator, or be put on
*probation* after repeated failures. `matching/probation/` makes that decision.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class BotPart(NamedTuple):
    """One unit of one of a bot's devices, or the whole bot if both fields are empty."""

    device: str = ""
    unit: str = ""

    @property
    def label(self) -> str:
        return f"{self.device}={self.unit}" if self.device else ""


WHOLE_BOT = BotPart()


class Restriction(NamedTuple):
    """Says that a bot or a unit must not take jobs. The fields describe the exceptions."""

    # True if it may take one job now, to test whether it has recovered.
    trial_is_due: bool = False
    # The queues that it keeps serving, because they would have too few other workers.
    except_for: frozenset[str] = frozenset()
    # True if there is too little evidence yet to decide on probation. The bot should ask again
    # soon.
    is_brief: bool = False


OutOfService = Mapping[BotPart, Restriction]


def units_in(devices: Mapping[str, Iterable[str]] | None) -> list[BotPart]:
    return [BotPart(device, unit) for device, units in (devices or {}).items() for unit in units]
