"""The page of cron jobs and rolling cursors, and the page of one cron job."""

from collections.abc import Iterator

from taskqueues.cron.report import (
    ListedCron,
    count_slots,
    cron_states,
    list_crons,
    list_slots,
    unfinished_run,
)
from taskqueues.cursor.report import ListedCursor, cursor_state, list_cursors, troubled_first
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
from taskqueues.model.text import check_name, cut_to, exception_line, show
from taskqueues.store.queries import report

_NEVER_STARTED = {"expired": "expire before any worker takes them", "no_resource": "find no worker"}
_WHILE_UNFINISHED = {
    "skip": "New slots are skipped until then.",
    "queue": "The next one waits for it.",
    "allow": "",
}
_MOST_NOTICES = 5
_LONGEST_ERROR = 300


class SchedulesPage(Page):
    tab = "schedules"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        crons, typed = list_crons(dashboard.db), self.text("q")
        cursors = list_cursors(dashboard.db, dashboard.app._rolling_cursors)
        if failing := [cron for cron in crons if cron["failing"]]:
            more = len(failing) - _MOST_NOTICES
            rest = [f"And {more:,} more, which are listed first."] if more > 0 else []
            yield Notice("danger", [*(_trouble(self, x) for x in failing[:_MOST_NOTICES]), *rest])
        names = sorted({cron["name"] for cron in crons} | {cursor["name"] for cursor in cursors})
        yield FilterForm([Field("q", "Find a cron job or a cursor", "a name, or failing", names)])

        crons = matching(
            typed, crons, lambda x: [x["name"], x["task"], x["last_outcome"], *cron_states(x)]
        )
        some_crons, pager = paged(self, crons)
        columns = ["Name", "State", "Schedule", "Task", "Next", "Last result", ""]
        none = no_match("cron job", typed, names) if typed else "No cron job."
        yield Table("Cron jobs", columns, list(map(self._cron, some_crons)), none, pager)

        cursors = matching(typed, cursors, lambda x: [x["name"], x["scope"], cursor_state(x)])
        some_cursors, pager = paged(self, troubled_first(cursors), "cursors_page")
        columns = ["Name", "Scope", "State", "Owes", "Lag", "Attempts", "Error", ""]
        rows = list(map(_cursor, some_cursors))
        none = "No cursor matches." if typed else "No cursor."
        yield Table("Rolling cursors", columns, rows, none, pager, key_columns=2)

    def _cron(self, cron: ListedCron) -> list[object]:
        return [
            Link(cron["name"], self.url("cron", cron["name"])),
            tuple(map(Badge, cron_states(cron))),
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
        yield Heading((name, *map(Badge, cron_states(cron))))
        if cron["failing"]:
            yield Notice("danger", [_trouble(self, cron)])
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


def _trouble(page: Page, cron: ListedCron) -> tuple[str, Link]:
    """Say how a failing cron job fails."""
    name, job_id = cron["name"], cron["last_outcome_job_id"] or ""
    outcome = cron["last_outcome"] or ""
    if outcome in _NEVER_STARTED:
        trouble = f"The runs of {name} {_NEVER_STARTED[outcome]}."
    elif outcome == "failed":
        trouble = f"The last run of {name} failed."
    else:
        return f"The last run of {name} could not be enqueued.", Link(
            "See why", page.url("cron", name)
        )
    return trouble, Link("See why", page.url("job", job_id))


def _last_result(page: Page, cron: ListedCron) -> Badge | None:
    outcome, job_id = cron["last_outcome"], cron["last_outcome_job_id"]
    return Badge(outcome, page.url("job", job_id)) if outcome and job_id else None


def _buttons(cron: ListedCron) -> tuple[Button, ...]:
    verbs = ("resume" if cron["paused"] else "pause", "trigger")
    return tuple(Button(verb.title(), f"{verb}-cron", {"cron": cron["name"]}) for verb in verbs)


def _cursor(cursor: ListedCursor) -> list[object]:
    which = {"cursor": cursor["name"], "scope": cursor["scope"]}
    return [
        cursor["name"],
        cursor["scope"],
        Badge(cursor_state(cursor)),
        cursor["watermark"],
        duration(cursor["lag_seconds"]),
        cursor["attempts"],
        cut_to(_LONGEST_ERROR, exception_line(cursor["error"])),
        Button("Resume", "resume-cursor", which) if cursor["state"] == "held" else None,
    ]
