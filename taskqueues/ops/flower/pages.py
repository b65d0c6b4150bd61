"""The pages. Templates escape everything; `display` also takes out control characters."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, TypedDict
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado import web
from tornado.ioloop import IOLoop

from taskqueues._display import display
from taskqueues._text import check_name, printable_lines
from taskqueues.cron.report import list_crons
from taskqueues.cursor.report import list_cursors
from taskqueues.db.sql import Sql
from taskqueues.errors import DatabaseUnavailable, JobNotFound, TaskQueuesError
from taskqueues.matching.identity import filter_flats
from taskqueues.matching.report import BOT_COUNT_LIMIT, Fleet
from taskqueues.ops.explain import Explainer
from taskqueues.ops.job import find_job, shown_fields
from taskqueues.ops.sampler import HISTORY_POINTS, Sampler
from taskqueues.ops.snapshot import with_workers
from taskqueues.store.records import JobState
from taskqueues.store.report import list_jobs
from taskqueues.worker.options import parse_text

_PAGE_SIZE = 50
_LAST_PAGE = 2000


@dataclass(frozen=True)
class Site:
    db: Sql
    fleet: Fleet
    explainer: Explainer
    sampler: Sampler
    app_path: str


class _Window(TypedDict):
    limit: int
    offset: int


class Page(BaseHandler):  # type: ignore[misc]
    name: ClassVar[str]
    tab: ClassVar[str]

    def load(self, site: Site, *path: str) -> dict[str, object]:
        """Return the template's values. This runs in a thread."""
        return {}

    @web.authenticated
    async def get(self, *path: str) -> None:
        template = self.name
        try:
            site = self.settings["taskqueues"]
            values = await IOLoop.current().run_in_executor(None, self.load, site, *path)
        except TaskQueuesError as error:
            refused = 404 if isinstance(error, JobNotFound) else 400
            self.set_status(503 if isinstance(error, DatabaseUnavailable) else refused)
            template, values = "refusal", {"message": str(error)}
        self.render(f"taskqueues-{template}.html", display=display, **values)

    def text(self, name: str) -> str:
        value: str = self.get_argument(name, "", escape=False)
        return value

    @property
    def page(self) -> int:
        given = self.text("page") or "1"
        if not (
            given.isascii() and given.isdigit() and len(given) < 9 and 0 < int(given) <= _LAST_PAGE
        ):
            raise TaskQueuesError(f"the page must be a number from 1 to {_LAST_PAGE}")
        return int(given)

    @property
    def window(self) -> _Window:
        """One row more than a page, to tell whether there is a next one."""
        return {"limit": _PAGE_SIZE + 1, "offset": (self.page - 1) * _PAGE_SIZE}

    def paged(self, **lists: Sequence[object]) -> dict[str, object]:
        more = any(len(rows) > _PAGE_SIZE for rows in lists.values())
        return {**{name: rows[:_PAGE_SIZE] for name, rows in lists.items()}, "more": more}

    def link(self, **changes: object) -> str:
        kept = {name: self.text(name) for name in self.request.query_arguments}
        return "?" + urlencode({k: v for k, v in {**kept, "page": None, **changes}.items() if v})


class QueuesPage(Page):
    name = tab = "queues"

    def load(self, site: Site, *path: str) -> dict[str, object]:
        snapshot = site.sampler.latest()
        if snapshot is None:
            raise DatabaseUnavailable(site.sampler.trouble or "The queues are being counted.")
        shown = snapshot.queues[self.window["offset"] :][: self.window["limit"]]
        queues = [
            {**asdict(queue), "chart": _chart([*site.sampler.history(queue.name), queue.waiting])}
            for queue in with_workers(site.fleet, snapshot.roles, shown)
        ]
        totals = snapshot.totals()
        return {
            **self.paged(queues=queues),
            "totals": totals,
            "chart": _chart([*site.sampler.history(), totals["waiting"]]),
            "missing": [role for role in snapshot.roles.needed(site.app_path) if not role.alive],
            "taken_at": snapshot.taken_at,
            "bot_limit": BOT_COUNT_LIMIT,
        }


class BotsPage(Page):
    name = tab = "bots"

    def load(self, site: Site, *path: str) -> dict[str, object]:
        flats = filter_flats(parse_text(self.text("has"))) if self.text("has") else []
        return self.paged(bots=site.fleet.bots(flats, **self.window))


class JobsPage(Page):
    name = tab = "jobs"

    def load(self, site: Site, *path: str) -> dict[str, object]:
        states = {state.value: state for state in JobState}
        state, queue = self.text("state"), self.text("queue")
        if state and state not in states:
            raise TaskQueuesError(f"the state must be one of {', '.join(states)}")
        name = check_name(queue, "the queue") if queue else None
        jobs = list_jobs(site.db, states.get(state), queue=name, **self.window)
        return {**self.paged(jobs=list(map(asdict, jobs))), "states": list(states)}


class JobPage(Page):
    name, tab = "job", "jobs"

    def load(self, site: Site, *path: str) -> dict[str, object]:
        job = find_job(site.db, path[0])
        return {
            "job": {name: value for name, value in shown_fields(job).items() if name != "error"},
            "error": printable_lines(job.error or ""),
            "why": site.explainer.job(job),
        }


class SchedulesPage(Page):
    name = tab = "schedules"

    def load(self, site: Site, *path: str) -> dict[str, object]:
        db = site.db
        return self.paged(
            crons=list_crons(db, **self.window), cursors=list_cursors(db, **self.window)
        )


def _chart(values: Sequence[float]) -> str:
    """Return an SVG polyline's points in a box of 100 by 20, with the present at the right."""
    top, step = max(*values, 1), 100 / HISTORY_POINTS
    return " ".join(
        f"{100 - age * step:.1f},{19 - 18 * value / top:.1f}"
        for age, value in enumerate(reversed(values))
    )


ROUTES: list[tuple[str, type[Page]]] = [
    ("/queues", QueuesPage),
    ("/bots", BotsPage),
    ("/jobs", JobsPage),
    ("/jobs/(.+)", JobPage),
    ("/schedules", SchedulesPage),
]
