"""A proxy on loopback in front of PostgreSQL, which can misbehave as real ones do."""

import re
import selectors
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from taskqueues.local.servers import Postgres


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    silent: bool = False
    # The server's next answer is dropped, and the connection with it.
    doomed: bool = False


class Proxy:
    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self.lost_answers = 0
        self._doom: list[bytes] = []
        # It falls silent when a client next sends this, and then forgets it.
        self.silence_at: re.Pattern[bytes] | None = None
        self._links: set[_Link] = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def url(self, direct: str) -> str:
        port = self._listener.getsockname()[1]
        return f"postgresql://postgres@127.0.0.1:{port}{urlsplit(direct).path}"

    def silence(self) -> None:
        """The connections that are open stay open, and carry nothing more. New ones work."""
        for link in self._links.copy():
            link.silent = True

    def point_at(self, postgres: Postgres) -> None:
        """Send new connections there."""
        self._postgres = postgres

    def switch_to(self, postgres: Postgres) -> None:
        """The same, and drop the open ones."""
        self.point_at(postgres)
        for link in self._links.copy():
            with suppress(OSError):
                link.client.shutdown(socket.SHUT_RDWR)

    def lose_answer_to(self, *requests: bytes) -> None:
        """Lose the answer to the last of these, once the others have passed."""
        self._doom = list(requests)

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        for link in self._links.copy():
            self._drop(link)
        self._listener.close()
        self._selector.close()

    def _run(self) -> None:
        while not self._closing:
            for key, _ in self._selector.select(0.1):
                if key.data is None:
                    self._accept()
                elif key.data in self._links:
                    self._forward(key.data, from_client=key.fileobj is key.data.client)

    def _accept(self) -> None:
        link = _Link(self._listener.accept()[0], socket.socket(socket.AF_UNIX))
        link.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._links.add(link)
        for end in (link.client, link.server):
            end.settimeout(1)  # a frozen peer must not stop the others
            self._selector.register(end, selectors.EVENT_READ, link)
        try:
            link.server.connect(str(self._postgres.sockets / ".s.PGSQL.5432"))
        except OSError:
            self._drop(link)

    def _forward(self, link: _Link, from_client: bool) -> None:
        source, sink = (link.client, link.server) if from_client else (link.server, link.client)
        try:
            data = source.recv(2**16)
            if from_client and self.silence_at and self.silence_at.search(data):
                self.silence_at = None
                self.silence()
            if link.silent and not data and not from_client:
                self._selector.unregister(source)  # not even the server's goodbye gets through
            elif not data or (link.doomed and not from_client):
                self.lost_answers += bool(data)
                self._drop(link)
            elif not link.silent:
                if from_client and self._doom and self._doom[0] in data:
                    del self._doom[0]
                    link.doomed = not self._doom
                sink.sendall(data)
        except OSError:
            self._drop(link)

    def _drop(self, link: _Link) -> None:
        self._links.discard(link)
        for end in (link.client, link.server):
            with suppress(KeyError):
                self._selector.unregister(end)
            end.close()
