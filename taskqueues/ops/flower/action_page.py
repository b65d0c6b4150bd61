"""Confirming an action, and guarding, running and logging it."""

import asyncio
import base64
import ipaddress
import logging
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from tornado import web

from taskqueues.db import clock
from taskqueues.errors import NotFound, TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.text import check_name, printable, show
from taskqueues.ops.flower.actions import ACTIONS, DONE_TO_JOBS, bulk
from taskqueues.ops.flower.cells import Button, Buttons, Heading, Link, Notice, Pairs, Section
from taskqueues.ops.flower.job_page import typed_filters
from taskqueues.ops.flower.page import REPORT_COOKIE, Page
from taskqueues.ops.flower.site import Site
from taskqueues.store.queries.watch import live_among
from taskqueues.store.workflows.relatives import relatives

logger = logging.getLogger("taskqueues.actions")

_EFFECTS = {
    "retry": "Each runs again, with all of its retries before it, and its workflow goes on.",
    "cancel": "The rest of each chain ends too. A running job goes on, but can commit nothing.",
    "terminate": "The rest of each chain ends too. A prefork worker kills a running job.",
}
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_LONGEST_REPORT = 500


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
        if path[0] == "cancel-workflow":
            yield from self._about_workflow(site, check_name(self.text("job"), "the job id"))
            return
        verb = path[0].removesuffix("-many")
        if verb not in DONE_TO_JOBS:
            raise NotFound(f"there is nothing to confirm for {show(path[0])}")
        fields = typed_filters(self) if verb != path[0] else {"job": self.text("job")}
        chosen = Pairs([f"{name}: {value}" for name, value in fields.items()], most=None)
        if verb != path[0]:
            # The jobs that come to match while the operator reads this are left out.
            fields.setdefault("until", clock.now(site.db).isoformat())
        jobs = counted(bulk(self, verb).size() if verb != path[0] else 1, "job")
        yield Heading((f"{verb.title()} {jobs}?",))
        yield Notice("secondary", [chosen, _EFFECTS[verb]])
        go_on = Button(f"{verb.title()} {jobs}", path[0], fields)
        yield Buttons((go_on, Link("Go back", self.way_back)))

    def _about_workflow(self, site: Site, some_id: str) -> Iterator[Section]:
        live = live_among(site.db, list(relatives(site.db, [some_id])))
        effect = (
            f"It has {counted(len(live), 'unfinished job')}, counting callers and called jobs. "
            "No further step starts. A running job goes on, but can commit nothing."
        )
        yield Heading(("Cancel the whole workflow?",))
        yield Notice("secondary", [Pairs([f"job: {some_id}"]), effect])
        go_on = Button("Cancel workflow", "cancel-workflow", {"job": some_id})
        yield Buttons((go_on, Link("Go back", self.way_back)))

    @web.authenticated
    async def post(self, name: str) -> None:
        if name not in ACTIONS:
            raise web.HTTPError(404)
        given = {k: self.text(k) for k in self.request.arguments if k not in ("_xsrf", "back")}
        asked = f"{self._who()} from {self.request.remote_ip} asked for {name} {given}"
        try:
            report = await asyncio.wrap_future(self.site.actors.submit(ACTIONS[name], self))
        except TaskQueuesError as error:
            logger.warning("%s", printable(f"{asked}, which failed: {error}"))
            self.refuse(error)
        else:
            logger.warning("%s", printable(f"{asked}: {report}"))
            self.set_signed_cookie(REPORT_COOKIE, printable(report)[:_LONGEST_REPORT], None)
            self.redirect(self.way_back, status=303)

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
