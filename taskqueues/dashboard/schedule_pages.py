"""The page of cron jobs and rolling cursors, and the page of one cron job."""

from collections.abc import Iterator

from taskqueues.cron.report import (
    ListedCron,
    count_slots,
    list_crons,
    list_slots,
    unfinished_run,
)
from taskqueues.cursor.report import ListedCursor, list_cursors
from taskqueues.dashboard.cells import (
    Badge,
    Button,
    Buttons,
    Field,
    FilterForm,
    Heading,
    Link,
    Notice,
    Section,
    Table,
    facts,
)
from taskqueues.dashboard.page import Page, matching, no_match, paged, pager_of
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import NotFound
from taskqueues.model.display import duration
from taskqueues.model.near_miss import hint
from taskqueues.model.text import check_name, exception_line, show
from taskqueues.store.queries import report

_NEVER_STARTED = {"expired": "expire before any worker takes them", "no_resource": "find no worker"}
_WHILE_UNFINISHED = {
    "skip": "New slots are skipped until then.",
    "queue": "The next one waits for it.",
    "allow": "",
}
_MOST_NOTICES = 5
# The same thresholds as the Prometheus alerts CronLate and CursorBehind.
_LATE_SECONDS, _BEHIND_SECONDS = 300, 6 * 3600
_LONGEST_ERROR = 300


class SchedulesPage(Page):
    tab = "schedules"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        crons, typed = list_crons(dashboard.db), self.text("q")
        cursors = list_cursors(dashboard.db, dashboard.app._rolling_cursors)
        if troubles := [line for cron in crons for line in _trouble(self, cron)]:
            more = len(troubles) - _MOST_NOTICES
            rest = [f"And {more:,} more, which are listed first."] if more > 0 else []
            yield Notice("danger", [*troubles[:_MOST_NOTICES], *rest])
        names = sorted({cron["name"] for cron in crons} | {cursor["name"] for cursor in cursors})
        yield FilterForm([Field("q", "Find a cron job or a cursor", "", names)])

        crons = matching(typed, crons, lambda x: [x["name"], x["task"], *_cron_states(x)])
        crons.sort(key=lambda cron: cron["last_outcome"] not in _NEVER_STARTED)
        some_crons, pager = paged(self, crons)
        columns = ["Name", "State", "Schedule", "Task", "Next", "Last result", ""]
        none = no_match("cron job", typed, names) if typed else "No cron job."
        yield Table("Cron jobs", columns, list(map(self._cron, some_crons)), none, pager)

        cursors = matching(typed, cursors, lambda x: [x["name"], x["scope"], _cursor_state(x)])
        cursors.sort(key=lambda cursor: Badge(_cursor_state(cursor)).tone != "danger")
        some_cursors, pager = paged(self, cursors, "cursors_page")
        columns = ["Name", "Scope", "State", "Owes", "Lag", "Attempts", "Error", ""]
        rows = list(map(_cursor, some_cursors))
        none = "No cursor matches." if typed else "No cursor."
        yield Table("Rolling cursors", columns, rows, none, pager, key_columns=2)

    def _cron(self, cron: ListedCron) -> list[object]:
        return [
            Link(cron["name"], self.url("cron", cron["name"])),
            tuple(map(Badge, _cron_states(cron))),
            f"{cron['schedule']} ({cron['timezone']})",
            Link(cron["task"], self.url("jobs", task=cron["task"])),
            cron["next_at"],
            _last_result(self, cron),
            _buttons(cron),
        ]


class CronPage(Page):
    tab = "schedules"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        name = check_name(path[0], "the cron job's name")
        if not (found := list_crons(dashboard.db, name)):
            remedy = hint(
                name, (cron["name"] for cron in list_crons(dashboard.db)), "see Schedules"
            )
            raise NotFound(f"there is no cron job {show(name)}; {remedy}")
        [cron] = found
        yield Heading((name, *map(Badge, _cron_states(cron))))
        if trouble := list(_trouble(self, cron)):
            yield Notice("danger", trouble)
        yield from self._unfinished_run(dashboard, cron)
        yield Buttons(_buttons(cron))
        about = {
            "Schedule": f"{cron['schedule']} ({cron['timezone']})",
            "Task": Link(cron["task"], self.url("jobs", task=cron["task"])),
            "Next": cron["next_at"],
            "Last result": _last_result(self, cron),
            "Catch-up": cron["catch_up"],
            "Overlap": cron["overlap"],
        }
        yield facts("Cron job", about)
        yield self._slots(dashboard, name)

    def _unfinished_run(self, dashboard: Dashboard, cron: ListedCron) -> Iterator[Notice]:
        slot = unfinished_run(dashboard.db, cron["name"])
        if slot and (job := report.detail(dashboard.db, slot["job_id"] or "")) and not job.ended_at:
            effect = _WHILE_UNFINISHED[cron["overlap"]]
            if cron["overlap"] == "skip" and slot["origin"] == "schedule" and not job.attempts:
                effect = "It expires at the next slot, unless it starts."
            why, run = dashboard.explainer.job(job), Link("A run", self.url("job", job.id))
            lines = [(run, f"has yet to end. {effect}"), why.summary]
            yield Notice("danger" if why.blocked else "secondary", lines)

    def _slots(self, dashboard: Dashboard, name: str) -> Table:
        pager = pager_of(self, count_slots(dashboard.db, name))
        slots = list_slots(dashboard.db, name, pager.size, pager.offset)
        states = report.states(dashboard.db, [slot["job_id"] for slot in slots if slot["job_id"]])
        rows = []
        for slot in slots:
            job_id = slot["job_id"] or ""
            job = Link(job_id, self.url("job", job_id)) if job_id in states else None
            state, origin = states.get(job_id, slot["state"]), slot["origin"].replace("_", "-")
            rows.append([slot["slot"], Badge(state), slot["reason"], origin, job])
        columns = ["Slot", "State", "Why", "Origin", "Job"]
        return Table("Slots", columns, rows, "No slot has come yet.", pager)


def _trouble(page: Page, cron: ListedCron) -> Iterator[object]:
    if trouble := _NEVER_STARTED.get(cron["last_outcome"] or ""):
        why = Link("See why", page.url("job", cron["last_outcome_job_id"] or ""))
        yield f"The runs of {cron['name']} {trouble}.", why


def _cron_states(cron: ListedCron) -> list[str]:
    states = {
        "paused": cron["paused"],
        f"behind by {duration(cron['lag_seconds'])}": cron["lag_seconds"] > _LATE_SECONDS,
        "unfinished run": cron["running"],
        "skipped": cron["last_state"] == "skipped",
    }
    return [state for state, holds in states.items() if holds] or ["idle"]


def _last_result(page: Page, cron: ListedCron) -> Badge | None:
    outcome, job_id = cron["last_outcome"], cron["last_outcome_job_id"]
    return Badge(outcome, page.url("job", job_id)) if outcome and job_id else None


def _buttons(cron: ListedCron) -> tuple[Button, ...]:
    verbs = ("resume" if cron["paused"] else "pause", "trigger")
    return tuple(Button(verb.title(), f"{verb}-cron", {"cron": cron["name"]}) for verb in verbs)


def _cursor_state(cursor: ListedCursor) -> str:
    if cursor["state"] in ("due", "running") and cursor["error"]:
        return "failing"
    is_behind = cursor["state"] == "due" and cursor["lag_seconds"] > _BEHIND_SECONDS
    return "behind" if is_behind else cursor["state"]


def _cursor(cursor: ListedCursor) -> list[object]:
    which = {"cursor": cursor["name"], "scope": cursor["scope"]}
    return [
        cursor["name"],
        cursor["scope"],
        Badge(_cursor_state(cursor)),
        cursor["watermark"],
        duration(cursor["lag_seconds"]),
        cursor["attempts"],
        exception_line(cursor["error"])[:_LONGEST_ERROR],
        Button("Resume", "resume-cursor", which) if cursor["state"] == "held" else None,
    ]
