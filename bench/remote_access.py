"""What a benchmark needs to start a gateway, and a worker that has only a token."""

import socket

from taskqueues import App
from taskqueues.local.stack import BROKER_URL, DATABASE_URL
from taskqueues.model.grants import Grant
from taskqueues.store import tokens

TOKEN = "TASKQUEUES_TOKEN"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def token_only(app: App, port: int, name: str, *pools: str) -> dict[str, str]:
    """Create a token, and return an environment that has it in place of the servers' URLs."""
    token = tokens.create(app._parts.db, Grant(name, [], list(pools), {}), None)
    assert token
    url = f"http://127.0.0.1:{port}"
    hidden = {DATABASE_URL: "", BROKER_URL: ""}
    return {"TASKQUEUES_GATEWAY_URL": url, TOKEN: token, "no_proxy": "127.0.0.1", **hidden}
