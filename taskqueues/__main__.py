"""The entry point for `python -m taskqueues`."""

import gc
import sys

from taskqueues import liveness


def _run() -> None:
    if sys.argv[1:] == ["alive"]:  # a probe cannot afford to import the other commands
        raise SystemExit(liveness.check())
    from taskqueues.cli import main

    # Everything imported so far lives as long as the process, so hide it from the garbage
    # collector. Otherwise the collection at exit would take a fifth of a short command's time.
    gc.freeze()
    main(prog_name="taskqueues")


if __name__ == "__main__":
    _run()
