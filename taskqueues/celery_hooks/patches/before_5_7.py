"""Waking the worker's event loop when another thread gives it a call to make.

kombu does this itself from 5.7 on. Before that, the call waited until something else woke the loop,
which delayed a bot's new subscriptions and each acknowledgement of the threads pool by seconds.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from kombu.asynchronous import Hub


def wake_for_other_threads(hub: Hub | None) -> None:
    """Call this on each connection to the broker, since losing one resets the hub."""
    if hub is not None and not hasattr(hub, "_waker"):
        reader = _install(hub)
        hub.add_reader(reader.fileno(), reader.recv, 4096)


@cache
def _install(hub: Hub) -> socket.socket:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    kombus, loop_thread = hub.call_soon, threading.get_ident()

    def call_soon(callback: Callable[..., object], *args: object) -> object:
        promise = kombus(callback, *args)
        if threading.get_ident() != loop_thread:
            with suppress(BlockingIOError):  # the socket is full, so the loop will wake anyway
                writer.send(b"\0")
        return promise

    hub.call_soon = call_soon
    return reader
