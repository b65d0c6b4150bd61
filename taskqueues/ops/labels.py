"""Keeping the values of a metric's label few."""

from collections.abc import Iterable

MAX_LABEL_VALUES = 100
OTHER = "(other)"


class Labels:
    """First come, first named, so that a series does not come and go with the load."""

    def __init__(self) -> None:
        self.named: set[str] = set()

    def of(self, value: str) -> str:
        if len(self.named) < MAX_LABEL_VALUES:
            self.named.add(value)
        return value if value in self.named else OTHER

    def keep_only(self, values: Iterable[str]) -> None:
        self.named.intersection_update(values)
