"""Helpers for your own tests. `docs/testing.md` has an example.

# conftest.py
pytest_plugins = ["taskqueues.testing"]
"""

from importlib.util import find_spec

from taskqueues.testing.clock import Clock
from taskqueues.testing.jobs import assert_enqueued, drain

__all__ = ["Clock", "assert_enqueued", "drain"]

if find_spec("pytest"):  # projects that use Django's test runner may not have pytest
    from taskqueues.testing.fixtures import _taskqueues_servers as _taskqueues_servers
    from taskqueues.testing.fixtures import (
        taskqueues_app,
        taskqueues_clock,
        taskqueues_database,
        taskqueues_relay,
    )

    __all__ += ["taskqueues_app", "taskqueues_clock", "taskqueues_database", "taskqueues_relay"]
