"""Forward one Unix socket to another, and hold each request for a millisecond on the way."""

import socket
import sys
import threading
import time
from contextlib import suppress

READY = "Forwarding"


def _copy(source: socket.socket, target: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        while data := source.recv(2**20):
            if seconds:
                time.sleep(seconds)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with socket.create_server(sys.argv[1], family=socket.AF_UNIX) as listener:
        print(READY, flush=True)
        while True:
            client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
            server.connect(sys.argv[2])
            for arguments in ((client, server, 0.001), (server, client, 0)):
                threading.Thread(target=_copy, args=arguments, daemon=True).start()
