"""The HTTP client for the gateway. It turns error responses into the library's exceptions."""

import ipaddress
import os
import threading
from collections import deque
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import NewConnectionError

from taskqueues.blocking import off_loop
from taskqueues.errors import (
    AttemptGone,
    Forbidden,
    GatewayUnavailable,
    NotFound,
    TaskQueuesError,
    stored_under,
)
from taskqueues.model.messages.payload import to_json
from taskqueues.model.remote import from_strict
from taskqueues.model.text import first_line, printable
from taskqueues.settings import Settings

_CONNECT_SECONDS, ANSWER_SECONDS = 5, 30
_REFUSALS_OF_A_BODY = (400, 403, 406, 413)


@stored_under("taskqueues.worker.remote.client")
class NotDelivered(GatewayUnavailable):
    """The gateway has not processed the request, so repeating it cannot do anything twice."""


@stored_under("taskqueues.worker.remote.client")
class TokenRefused(Forbidden):
    """The gateway does not accept the API token at all, as when it has expired or been revoked."""


class BodyRefused(TaskQueuesError):
    """The gateway or a proxy refuses this body, though it lets smaller or other ones through."""


class _ProxyRefused(GatewayUnavailable):
    pass


_ERRORS = {413: BodyRefused, 401: TokenRefused, 403: Forbidden, 404: NotFound, 409: AttemptGone}


class Client:
    def __init__(self, settings: Settings) -> None:
        self._url, self._token = str(settings.gateway_url).rstrip("/"), str(settings.token or "")
        # The latest jobs that this process has sent, and that its token cannot see.
        self.unseen = deque[str](maxlen=1000)
        try:
            parts = urlsplit(self._url)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or "@" in self._url:
            raise TaskQueuesError("TASKQUEUES_GATEWAY_URL must look like https://jobs.example.com")
        if parts.scheme == "http" and not (
            settings.allow_plain_http or _is_loopback(parts.hostname)
        ):
            raise TaskQueuesError(
                "TASKQUEUES_GATEWAY_URL is http://, which would send the token in the clear; "
                "use https://, or on a private network set TASKQUEUES_ALLOW_PLAIN_HTTP=true"
            )
        if not (self._token.isascii() and self._token.replace("_", "").isalnum()):
            raise TaskQueuesError("set TASKQUEUES_TOKEN to what `taskqueues tokens create` printed")
        self._local = threading.local()

    @off_loop
    def call(self, path: str, body: object = None, *, patience: float = ANSWER_SECONDS) -> Any:
        """POST the body, or GET without one. Give up if no answer comes in `patience` seconds."""
        data = None if body is None else to_json(body, "the request")
        try:
            return self._request(path, data, patience)
        except _ProxyRefused as error:
            # A proxy that refuses everything is an outage. One that refuses only this body will
            # never stop doing so.
            if data is None:
                raise
            self._request("token", None, patience)
            raise BodyRefused(
                f"a proxy or a firewall refuses this request of {len(data):,} bytes ({error}); "
                "store large data elsewhere and pass its address, or raise the proxy's limit"
            ) from None

    def _request(self, path: str, data: str | None, patience: float) -> Any:
        try:
            response = self._session().request(
                "GET" if data is None else "POST",
                f"{self._url}/v1/{path}",
                data=data,
                timeout=(_CONNECT_SECONDS, patience),
                allow_redirects=False,
            )
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            never_left = isinstance(cause, NewConnectionError) or isinstance(
                error, requests.ConnectTimeout
            )
            raise (NotDelivered if never_left else GatewayUnavailable)(
                f"the gateway at {self._url} is unavailable ({first_line(cause)})"
            ) from None
        return self._read(response)

    def _read(self, response: requests.Response) -> Any:
        status = response.status_code
        try:
            content = response.json(object_hook=from_strict)
            reason = None if status < 300 else printable(content["error"])
        except (ValueError, LookupError, TypeError):
            content, reason = None, f"{self._url} answered {status}, but not as a gateway does"
        if reason is None:
            return content
        if status in (408, 429):
            raise NotDelivered(reason)
        # A response that is not in the gateway's format comes from a proxy in front of it.
        if content is None and status in _REFUSALS_OF_A_BODY:
            raise _ProxyRefused(reason)
        if status >= 500 or content is None:
            raise GatewayUnavailable(reason)
        raise _ERRORS.get(status, TaskQueuesError)(reason)

    def _session(self) -> requests.Session:
        """Return this thread's HTTP session. A forked process gets a new one."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.pid, self._local.session = os.getpid(), self._new_session()
        session: requests.Session = self._local.session
        return session

    def _new_session(self) -> requests.Session:
        session = requests.Session()
        # Read the proxy and CA variables once, and then turn `trust_env` off. Otherwise credentials
        # in .netrc would replace our Authorization header.
        found = session.merge_environment_settings(self._url, {}, None, None, None)
        session.trust_env, session.proxies = False, dict(found["proxies"] or {})
        session.verify = found["verify"]
        if session.verify is True:
            session.verify = (
                os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR") or True
            )
        session.headers.update(
            {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        )
        return session


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
