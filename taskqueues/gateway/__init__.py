"""The gateway: a worker whose task functions run elsewhere, and a producer for others.

A client is trusted with nothing but plain data. The gateway builds the jobs that it sends, chooses
the jobs that it gets, and does all that follows from an outcome. What the gateway keeps in memory
can be lost at any moment.
"""

from importlib.util import find_spec


def is_installed() -> bool:
    """Say whether the packages of the extra `gateway` are there."""
    return bool(find_spec("fastapi") and find_spec("uvicorn"))
