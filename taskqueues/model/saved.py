"""What a job saves for its later attempts."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

# The name under which the checkpoint is saved.
CHECKPOINT = ""


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"


class Saved(NamedTuple):
    name: str
    kind: str
    # As JSON.
    value: str | None = None
    target: str | None = None
    ends_by: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
