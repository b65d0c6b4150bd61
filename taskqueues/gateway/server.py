"""Runs the gateway under uvicorn."""

import asyncio
import ipaddress
import logging
import socket
import sys
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from taskqueues.app import App
from taskqueues.errors import TaskQueuesError
from taskqueues.gateway import bodies
from taskqueues.gateway.api import Gateway
from taskqueues.model.text import first_line, show

logger = logging.getLogger(__name__)

# This must be longer than a load balancer's idle timeout. Otherwise the balancer could send a
# request on a connection that we are just closing. Google's is 600 seconds.
_KEEP_ALIVE_SECONDS = 620
_SHUTDOWN_SECONDS = 10
_BACKLOG = 4096


class _Protocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Closes a connection whose request's headers do not arrive. uvicorn would wait for ever."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        super().data_received(data)
        if self.cycle is not before and self._timer:
            self._timer = self._timer.cancel()  # type: ignore[func-returns-value]
        elif self.cycle is before and (before is None or before.response_complete):
            self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        self._timer = self._timer or self.loop.call_later(bodies.BODY_SECONDS, self.transport.abort)


class _Server(uvicorn.Server):
    gateway: Gateway

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing = asyncio.create_task(super().shutdown(sockets))
        while not (await asyncio.wait([closing], timeout=0.1))[0]:
            self.gateway.end_long_polls()
        self.gateway.stop()


def serve(
    app: App, address: str, port: int, cert: Path | None, key: Path | None, *, behind_proxy: bool
) -> None:
    listener = _listen(address, port, is_private=bool(cert) or behind_proxy)
    gateway = Gateway(app)
    config = uvicorn.Config(
        gateway.asgi,
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_config=None,
        log_level=logging.WARNING,
        access_log=False,
        lifespan="off",
        http=_Protocol,
        ws="none",
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise TaskQueuesError(
            f"--cert and --key cannot be used ({first_line(error)}); give a matching pair in PEM"
        ) from error
    _allow_many_connections()
    # A renewal needs the GIL some twenty times, and waits this long for each busy thread.
    sys.setswitchinterval(0.001)
    listener.listen(_BACKLOG)
    server = _Server(config)
    server.gateway = gateway
    gateway.start()
    host = f"[{address}]" if ":" in address else address
    scheme = "https" if cert else "http"
    logger.info("Gateway ready at %s://%s:%d", scheme, host, listener.getsockname()[1])
    server.run([listener])


def _listen(address: str, port: int, *, is_private: bool) -> socket.socket:
    """Bind the socket. A non-loopback address needs `is_private`, meaning that TLS is in use."""
    try:
        family, kind, protocol, _, where = socket.getaddrinfo(
            address, port, type=socket.SOCK_STREAM
        )[0]
        if not (is_private or ipaddress.ip_address(where[0]).is_loopback):
            raise TaskQueuesError(
                f"--address {show(address)} is not loopback, so tokens would travel in the clear; "
                "give --cert and --key, or --behind-proxy if a proxy provides TLS"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(where)
    except (OSError, UnicodeError) as error:
        raise TaskQueuesError(
            f"cannot listen on {show(address)} port {port} ({first_line(error)})"
        ) from error
    return listener


def _allow_many_connections() -> None:
    """Raise the open-file limit, which is usually 1,024. Each waiting bot holds a socket."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
