"""Forward one socket to another, and hold each request on the way.

The arguments are two paths of Unix sockets or two loopback ports, and the seconds to hold.
"""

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
    family = socket.AF_INET if sys.argv[1].isdigit() else socket.AF_UNIX
    near, far = (("127.0.0.1", int(each)) if each.isdigit() else each for each in sys.argv[1:3])
    with socket.create_server(near, family=family, backlog=2048) as listener:
        print(READY, flush=True)
        while True:
            client, server = listener.accept()[0], socket.socket(family)
            server.connect(far)
            for arguments in ((client, server, float(sys.argv[3])), (server, client, 0)):
                threading.Thread(target=_copy, args=arguments, daemon=True).start()
