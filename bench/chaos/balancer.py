"""A load balancer on loopback. Each connection goes to any gateway that accepts it."""

import random
import select
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress


@contextmanager
def balancing(ports: Sequence[int]) -> Iterator[int]:
    """Yield its port. It has no health check, so a frozen gateway goes on getting its share."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            for port in random.sample(ports, len(ports)):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as gateway:
                    _carry(self.request, gateway)
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _carry(client: socket.socket, gateway: socket.socket) -> None:
    other = {client: gateway, gateway: client}
    with suppress(OSError):
        for end in other:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(2**16)):
                    return
                other[source].sendall(data)
