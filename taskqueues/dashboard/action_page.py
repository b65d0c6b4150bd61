"""Handles an operator's action: checks the request, confirms, runs it once, and logs it."""

import asyncio
import base64
import ipaddress
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from tornado import web

from taskqueues.api.filters import filter_to_act_on
from taskqueues.dashboard.actions import ACTIONS
from taskqueues.dashboard.cells import (
    Button,
    Buttons,
    Heading,
    Link,
    Notice,
    Pairs,
    Section,
    key_of,
)
from taskqueues.dashboard.job_cells import APPLICABLE_STATES, by_state, state_of
from taskqueues.dashboard.job_filters import read_filters, typed_filters
from taskqueues.dashboard.page import OUTCOME_COOKIE, Page
from taskqueues.dashboard.state import ActionResult, Dashboard, PendingBulkAction
from taskqueues.db import clock
from taskqueues.errors import DatabaseUnavailable, NotFound, TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.text import check_name, printable, show
from taskqueues.ops.job import job_or_none
from taskqueues.store.queries import runs
from taskqueues.store.queries.ends import live_among
from taskqueues.store.workflows.families import relatives

_EFFECTS = {
    "retry": "Each runs again with its retry count reset, and its workflow goes on.",
    "cancel": "The rest of each chain ends too. A running job goes on, but can commit nothing.",
    "terminate": "The rest of each chain ends too. A prefork worker kills a running job.",
}
# What to say of an action that met an outage: during the outage, and after it.
_NOT_BEGUN = (
    "Nothing was changed:",
    "The database answers again. Your last action changed nothing, so you can repeat it.",
)
_CUT_SHORT = (
    "The action was interrupted, and may or may not have taken effect:",
    "The database answers again. Check whether your last action took effect before you repeat it.",
)
# A rough size for a pending bulk action in memory, not counting its job ids.
_PENDING_OVERHEAD_BYTES = 10_000


logger = logging.getLogger("taskqueues.actions")

# A path on this server. It excludes "//host" and "/\host", which would redirect to another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# The arguments that every form has, whatever its action.
_COMMON_ARGUMENTS = ("_xsrf", "back", "form", "intent", "shown_at")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


class ActionPage(Page):
    """GET shows a confirmation page and changes no job. POST runs the action."""

    tab = "jobs"
    refreshes = False

    def prepare(self) -> None:
        if self.application.options.read_only:
            raise web.HTTPError(403, "Flower is read-only")

    def check_xsrf_cookie(self) -> None:
        """Refuse cross-site requests. Flower's own check is skipped when it has no login."""
        options, headers = self.application.options, self.request.headers
        # Cookies are shared between the ports of a host, so a page on another port could set our
        # XSRF cookie. That is why we check the origin as well as the token.
        fetch_site = headers.get("Sec-Fetch-Site")
        origin = urlsplit(headers.get("Origin", f"//{self.request.host}")).netloc
        is_same_origin = fetch_site == "same-origin" if fetch_site else origin == self.request.host
        if not is_same_origin:
            raise web.HTTPError(403, "Another site cannot act here")
        # DNS rebinding: another site can point its own host name at 127.0.0.1, and its requests
        # then count as same-origin. So without a login, we only accept a loopback host name.
        has_login = options.basic_auth or options.auth
        if not (has_login or is_loopback(self.request.host_name.strip("[]"))):
            raise web.HTTPError(403, "Without a login, act from localhost; or add --basic_auth")
        web.RequestHandler.check_xsrf_cookie(self)

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        return _confirmation(self, path[0])

    @web.authenticated
    async def post(self, name: str) -> None:
        if name not in ACTIONS:
            raise web.HTTPError(404)
        arguments = (each for each in self.request.arguments if each not in _COMMON_ARGUMENTS)
        given = {each: self.text(each, strip=False) for each in arguments}
        # If the same form is submitted twice, as by a double click, the action runs once and both
        # requests get its result.
        key = key_of(self.text("intent") or self.intent, name, given)
        if not (acting := self.dashboard.outcomes.get(key)):
            acting = self.dashboard.action_threads.submit(self._act, name, given)
            self.dashboard.outcomes.put(key, acting)
        await asyncio.wrap_future(acting)
        self.set_cookie(OUTCOME_COOKIE, key, httponly=True, samesite="Lax")
        self.redirect(self.back_url, status=303)

    def _act(self, name: str, given: dict[str, str]) -> ActionResult:
        asked = f"{self._who()} from {self.request.remote_ip} asked for {name} {given}"
        has_begun = False
        try:
            # If this query fails, we know that the action has changed nothing. If the action itself
            # loses the connection, some of its work may have been committed.
            clock.now(self.dashboard.db)
            has_begun = True
            report = ACTIONS[name](self)
        except TaskQueuesError as error:
            logger.warning("%s", printable(f"{asked}, which failed: {error}"))
            refusal = ActionResult(str(error), "danger", self.text("form"), given)
            if not isinstance(error, DatabaseUnavailable):
                return refusal
            now, afterwards = _CUT_SHORT if has_begun else _NOT_BEGUN
            return refusal._replace(message=f"{now} {error}", after_outage=afterwards)
        result = ActionResult(report) if isinstance(report, str) else report
        logger.warning("%s", printable(f"{asked}: {result.message}"))
        return result

    def error_sections(self, error: TaskQueuesError) -> Iterator[Section]:
        yield Buttons((Link("Go back", self.back_url),))
        yield Notice("warning", [("Nothing was changed:", str(error))])

    @property
    def back_url(self) -> str:
        return back if _OWN_PATH.fullmatch(back := self.text("back")) else self.url("jobs")

    def _who(self) -> str:
        if self.application.options.auth:
            return repr(self.current_user)
        if self.application.options.basic_auth:
            login = base64.b64decode(self.request.headers["Authorization"].split()[1])
            return repr(login.decode().partition(":")[0])
        return "Somebody"


def _confirmation(page: Page, action: str) -> Iterator[Section]:
    if action == "cancel-workflow":
        return _confirm_workflow(page, check_name(page.text("job", strip=False), "the job id"))
    if action in _EFFECTS:
        return _confirm_one(page, action, page.text("job", strip=False))
    if (verb := action.removesuffix("-many")) in _EFFECTS:
        return _confirm_many(page, verb, action)
    raise NotFound(f"there is nothing to confirm for {show(action)}")


def _confirm_many(page: Page, verb: str, action: str) -> Iterator[Section]:
    """Count the matching jobs and remember their ids, so that confirming affects only those."""
    typed, jobs = typed_filters(page), page.dashboard.app.jobs
    which = filter_to_act_on(page.dashboard.db, **read_filters(typed))
    if verb == "retry":
        # Only match failures up to now. If somebody else retries one of these jobs and it fails
        # again before the operator confirms, it is then not retried a second time.
        bulk = jobs._to_retry(which._replace(until=which.until or page.now))
    else:
        bulk = jobs._to_cancel(which, verb == "terminate")
    selection = bulk.select()
    filters = Pairs([f"{name}: {value}" for name, value in typed.items()])
    if not selection.counts:
        yield Heading((f"No job to {verb}",), filters)
        yield Buttons((Link("Go back", page.back_url),))
        return
    weight = _PENDING_OVERHEAD_BYTES + sum(map(len, selection.texts))
    page.dashboard.pending_actions.put(
        page.intent, PendingBulkAction(action, bulk, selection), weight
    )
    label = f"{verb.title()} {counted(selection.counts.total(), 'job')}"
    yield from _ask(
        page, label, action, typed, [filters, by_state(selection.counts), _EFFECTS[verb]]
    )


def _confirm_one(page: Page, verb: str, job_id: str) -> Iterator[Section]:
    label, which = f"{verb.title()} 1 job", {"job": job_id}
    if job := job_or_none(page.dashboard.db, job_id):
        is_stopping = job_id in runs.stopping_ids(page.dashboard.db)
        if verb == "terminate":
            is_applicable = is_stopping or job.state in APPLICABLE_STATES["cancel"]
        else:
            is_applicable = job.state in APPLICABLE_STATES[verb]
        if not is_applicable:
            raise TaskQueuesError(f"job {show(job_id)} is {job.state}; there is nothing to {verb}")
        about: object = (job.task, *state_of(job, is_stopping), job_id)
    else:
        label, about = (
            f"{verb.title()} this part of a workflow",
            page.dashboard.explainer.workflow(job_id).summary,
        )
    yield from _ask(page, label, verb, which, [about, _EFFECTS[verb]])


def _confirm_workflow(page: Page, some_id: str) -> Iterator[Section]:
    if not job_or_none(page.dashboard.db, some_id):
        page.dashboard.explainer.workflow(some_id)  # raises if the id is unknown
    live = live_among(page.dashboard.db, list(relatives(page.dashboard.db, [some_id])))
    effect = (
        f"It has {counted(len(live), 'unfinished job')}, counting callers and called jobs. "
        "No further step starts. A running job goes on, but can commit nothing."
    )
    yield from _ask(page, "Cancel workflow", "cancel-workflow", {"job": some_id}, [some_id, effect])


def _ask(
    page: Page, label: str, action: str, hidden: Mapping[str, str], lines: Sequence[object]
) -> Iterator[Section]:
    yield Heading((f"{label}?",))
    yield Notice("secondary", lines)
    yield Buttons((Button(label, action, hidden), Link("Go back", page.back_url)))
