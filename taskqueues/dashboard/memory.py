"""What Flower keeps between one request and the next."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class Memory(Generic[T]):
    """Values by key. When they weigh too much, the oldest are forgotten; the newest never is."""

    def __init__(self, most_weight: int) -> None:
        self._room = most_weight
        self._kept: dict[str, tuple[T, int]] = {}
        self._lock = threading.Lock()

    def put(self, key: str, value: T, weight: int = 1) -> None:
        """`key` must be new."""
        with self._lock:
            self._room -= weight
            while self._room < 0 and self._kept:
                self._room += self._kept.pop(next(iter(self._kept)))[1]
            self._kept[key] = value, weight

    def get(self, key: str) -> T | None:
        kept = self._kept.get(key)
        return kept[0] if kept else None

    def take(self, key: str) -> T | None:
        with self._lock:
            value, weight = self._kept.pop(key, (None, 0))
            self._room += weight
            return value
