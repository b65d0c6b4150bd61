import gc

from taskqueues.cli import main


def _run() -> None:
    # What is imported so far lives as long as the process. Searching it for garbage at exit
    # would take a fifth of a short command's time.
    gc.freeze()
    main(prog_name="taskqueues")


if __name__ == "__main__":
    _run()
