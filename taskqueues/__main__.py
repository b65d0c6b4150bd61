"""The entry point for `python -m taskqueues`."""

import gc

from taskqueues.cli import main


def _run() -> None:
    # Everything imported so far lives as long as the process, so hide it from the garbage
    # collector. Otherwise the collection at exit would take a fifth of a short command's time.
    gc.freeze()
    main(prog_name="taskqueues")


if __name__ == "__main__":
    _run()
