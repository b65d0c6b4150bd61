"""Guarding an action, running it once, and logging it."""

import asyncio
import base64
import ipaddress
import logging
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from tornado import web

from taskqueues.dashboard.actions import ACTIONS
from taskqueues.dashboard.cells import Section, key_of
from taskqueues.dashboard.page import OUTCOME_COOKIE, Page
from taskqueues.dashboard.questions import question
from taskqueues.dashboard.site import ActionResult, Site
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import printable

logger = logging.getLogger("taskqueues.actions")

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# The arguments that every form has, whatever its action.
_OF_ANY_FORM = ("_xsrf", "back", "form", "intent")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


class ActionPage(Page):
    """GET only asks whether to act on jobs. POST acts."""

    tab = "jobs"
    refreshes = False

    def prepare(self) -> None:
        if self.application.options.read_only:
            raise web.HTTPError(403, "Flower is read-only")

    def check_xsrf_cookie(self) -> None:
        """Flower's own check lets everything pass where there is no login."""
        options, headers = self.application.options, self.request.headers
        # A page on another port of this host can set our cookie, so the token alone is not enough.
        site = headers.get("Sec-Fetch-Site")
        origin = urlsplit(headers.get("Origin", f"//{self.request.host}")).netloc
        if site != "same-origin" if site else origin != self.request.host:
            raise web.HTTPError(403, "Another site cannot act here")
        # Another site can point a name of its own at 127.0.0.1, and would then be this origin.
        has_login = options.basic_auth or options.auth
        if not (has_login or is_loopback(self.request.host_name.strip("[]"))):
            raise web.HTTPError(403, "Without a login, act from localhost; or add --basic_auth")
        web.RequestHandler.check_xsrf_cookie(self)

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        return question(self, path[0])

    @web.authenticated
    async def post(self, name: str) -> None:
        if name not in ACTIONS:
            raise web.HTTPError(404)
        arguments = (each for each in self.request.arguments if each not in _OF_ANY_FORM)
        given = {each: self.text(each, strip=False) for each in arguments}
        # A form that is sent again, as by a double click, gets the outcome of the first time.
        key = key_of(self.text("intent") or self.intent, name, given)
        if not (acting := self.site.outcomes.get(key)):
            acting = self.site.actors.submit(self._act, name, given)
            self.site.outcomes.put(key, acting)
        await asyncio.wrap_future(acting)
        self.set_cookie(OUTCOME_COOKIE, key, httponly=True, samesite="Lax")
        self.redirect(self.way_back, status=303)

    def _act(self, name: str, given: dict[str, str]) -> ActionResult:
        asked = f"{self._who()} from {self.request.remote_ip} asked for {name} {given}"
        try:
            report = ACTIONS[name](self)
        except TaskQueuesError as error:
            logger.warning("%s", printable(f"{asked}, which failed: {error}"))
            return ActionResult(str(error), self.text("form"), given)
        logger.warning("%s", printable(f"{asked}: {report}"))
        return ActionResult(report)

    @property
    def way_back(self) -> str:
        return back if _OWN_PATH.fullmatch(back := self.text("back")) else self.url("jobs")

    def _who(self) -> str:
        if self.application.options.auth:
            return repr(self.current_user)
        if self.application.options.basic_auth:
            login = base64.b64decode(self.request.headers["Authorization"].split()[1])
            return repr(login.decode().partition(":")[0])
        return "Somebody"
