"""Extending a class of Celery's that the user may have replaced with a subclass of their own."""

from typing import TypeVar, cast

from celery.utils.imports import symbol_by_name

T = TypeVar("T")


def mixed(ours: type[T], theirs: str | type) -> type[T]:
    base = symbol_by_name(theirs)
    if issubclass(base, ours):
        return cast(type[T], base)
    return ours if issubclass(ours, base) else type(ours.__name__, (ours, base), {})
