"""Print the public names of the modules in which Linux and Windows differ, as JSON."""

import importlib
import json

MODULES = """
    asyncio billiard.connection billiard.pool billiard.reduction ctypes errno fcntl grp mmap
    multiprocessing.reduction os posix psutil pty pwd resource select selectors signal socket
    syslog termios time tty
"""


def names() -> dict[str, list[str] | None]:
    """A module that cannot be imported has None."""
    found: dict[str, list[str] | None] = {}
    for module in MODULES.split():
        try:
            found[module] = [x for x in dir(importlib.import_module(module)) if x[0] != "_"]
        except ImportError:
            found[module] = None
    return found


if __name__ == "__main__":
    print(json.dumps(names()))
