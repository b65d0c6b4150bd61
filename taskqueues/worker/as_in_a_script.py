"""Making the processes that a task starts behave as they would if a script had started them."""

import multiprocessing.util
import os
import signal
import sys
import threading
from functools import cache
from pathlib import Path

_WORKERS_OWN = ("billiard.", "celery.", "taskqueues.")


def keep_working_folder_importable() -> None:
    """A spawned process must import the app's modules, which Celery finds in the working folder."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


@cache
def reset_signals_in_forks() -> None:
    """Keep a task's forks from inheriting the worker's handlers. Call this where tasks run.

    `multiprocessing.Pool` ends its processes with SIGTERM, and waits for ever if one survives that.
    Python drops a signal that a fork gets in its first moment, so they are blocked until then.
    """
    if not hasattr(os, "register_at_fork"):
        return
    defaults = dict.fromkeys((signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP), signal.SIG_DFL)
    # Ctrl-C reaches all of a worker's processes, and is to let its jobs finish.
    defaults[signal.SIGINT] = signal.SIG_IGN
    thread = threading.local()

    def block() -> None:
        thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, defaults)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, thread.mask)

    def reset() -> None:
        for number, default in defaults.items():
            if getattr(signal.getsignal(number), "__module__", "").startswith(_WORKERS_OWN):
                signal.signal(number, default)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def keep_greenlets_out_of_forks() -> None:
    """Give each process that `multiprocessing` forks under gevent an event loop of its own.

    On the inherited one, the worker's other jobs would run a second time once the process yields.
    """
    import gevent.hub

    def replace_hub(_: object) -> None:
        inherited = gevent.hub.get_hub()
        inherited.loop.destroy()
        gevent.hub.set_hub(gevent.hub.Hub(inherited.loop_class(default=True)))

    multiprocessing.util.register_after_fork(gevent, replace_hub)
