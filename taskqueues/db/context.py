"""A context manager that sets a context variable for the length of a `with` block.

It is used several times for every job, so it is a class, which is faster than `@contextmanager`.
"""

from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Scoped(Generic[T]):
    __slots__ = ("_previous", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._previous = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._previous)
