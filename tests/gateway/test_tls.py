"""Where the gateway listens, and reaching it through TLS and proxies."""

import os
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import pytest

from taskqueues.errors import GatewayUnavailable
from taskqueues.servers.client import Client
from taskqueues.settings import Settings
from tests.nginx import start_nginx
from tests.project import echo
from tests.support import PATIENCE, assert_one_line, command, program


@pytest.fixture(autouse=True)
def no_proxy_or_ca(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def pair(tmp_path):
    """A certificate that signs itself, and its key."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway"
    options += f" -addext subjectAltName=IP:127.0.0.1 -out {cert} -keyout {key}"
    subprocess.run([program("openssl"), *options.split()], check=True, capture_output=True)
    return str(cert), str(key)


class Tunnel(socketserver.StreamRequestHandler):
    """A forward proxy that leads to one port, whatever it is asked for."""

    def handle(self):
        self.server.asked.append(self.rfile.readline().decode().split()[:2])
        while self.rfile.readline().strip():
            pass
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.leads_to)) as far,
        ):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.asked = True, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def name_of_token(url, token, **variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return Client(Settings(gateway_url=url, token=token)).call("token")["name"]


def test_a_remote_worker_behind_a_forward_proxy_and_nginx(gateway, pair, proxy, tmp_path):
    (cert, key), cluster = pair, gateway.cluster
    tls = f"ssl_certificate {cert}; ssl_certificate_key {key}; client_max_body_size 4m;"
    port = start_nginx(
        cluster, tmp_path, f"{tls} location / {{ proxy_pass {gateway.url}; }}", "ssl"
    )
    proxy.leads_to, url = port, f"https://127.0.0.1:{port}"
    office = gateway.client("office", "--work", "office")

    with pytest.raises(GatewayUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        name_of_token(url, office.token)
    direct = {"HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1", "SSL_CERT_FILE": cert}
    assert name_of_token(url, office.token, **direct) == "office"
    assert not proxy.asked

    env = {"TASKQUEUES_GATEWAY_URL": url, "HTTPS_PROXY": proxy.url, "REQUESTS_CA_BUNDLE": cert}
    cluster.worker("mac", "--concurrency=1", env=office.env | env)
    large = "x" * 500_000
    result = echo.apply_async([large], dimensions={"pool": "office"})
    assert result.get(PATIENCE) == [[large], {}]
    assert ["CONNECT", f"127.0.0.1:{port}"] in proxy.asked
    assert "POST /v1/claims" in (tmp_path / "access.log").read_text()


def test_it_serves_tls_itself(unstarted, pair):
    (cert, key), port = pair, unstarted.port
    argv = ["-A", "tests.project", "gateway", f"--port={port}", "--cert", cert]
    assert_one_line(command(*argv), "--cert and --key cannot be used")
    unstarted.cluster.role("tls", ["taskqueues", *argv, "--key", key], "Gateway ready").wait_ready()
    token = unstarted.client("office", "--work", "office").token
    assert name_of_token(f"https://127.0.0.1:{port}", token, REQUESTS_CA_BUNDLE=cert) == "office"
    with pytest.raises(GatewayUnavailable):
        name_of_token(unstarted.url, token)


def test_it_refuses_other_addresses_without_tls(cli, monkeypatch, pair):
    # Even if the check is broken, nothing must listen there.
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it went on to bind"))
    for address in ("0.0.0.0", "::", "0"):
        assert "is not loopback" in cli("gateway", "--address", address, code=1)
    assert "--key needs --cert" in cli("gateway", "--key", pair[1], code=2)
