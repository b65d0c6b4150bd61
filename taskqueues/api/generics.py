"""Celery's own classes, for users' annotations. `generics.pyi` describes them to type checkers."""

from types import GenericAlias

from celery import Signature, Task
from celery.result import AsyncResult

__all__ = ["AsyncResult", "Signature", "Task"]

# Python evaluates an annotation such as `AsyncResult[int]`, which an older Celery does not allow.
for _kind in (AsyncResult, Signature, Task):
    if not hasattr(_kind, "__class_getitem__"):
        _kind.__class_getitem__ = classmethod(GenericAlias)
