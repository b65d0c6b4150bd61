"""What a bot is told about itself and its units: which of them may take jobs now."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class BotPart(NamedTuple):
    """One unit of a bot's device or, with both fields empty, the whole bot."""

    device: str = ""
    unit: str = ""

    @property
    def label(self) -> str:
        return f"{self.device}={self.unit}" if self.device else ""


WHOLE_BOT = BotPart()


class Restriction(NamedTuple):
    """A part is to take no job, with these exceptions."""

    # It may take one job, as a trial.
    trial_is_due: bool = False
    # The queues that cannot do without it.
    except_for: frozenset[str] = frozenset()
    # It is about to be judged, so the bot should ask again in a moment.
    is_brief: bool = False


OutOfService = Mapping[BotPart, Restriction]


def units_in(devices: Mapping[str, Iterable[str]] | None) -> list[BotPart]:
    return [BotPart(device, unit) for device, units in (devices or {}).items() for unit in units]
