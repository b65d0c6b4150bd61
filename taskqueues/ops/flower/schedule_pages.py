"""The page of cron jobs and rolling cursors."""

from collections.abc import Iterator

from taskqueues.cron.report import ListedCron, ListedSlot, list_crons, list_slots
from taskqueues.cursor.report import ListedCursor, list_cursors
from taskqueues.model.display import display, duration
from taskqueues.ops.flower.cells import Badge, Button, Link, Notice, Prose, Section, Table
from taskqueues.ops.flower.page import Page
from taskqueues.ops.flower.site import Site
from taskqueues.store.queries import report

_RECENT_SLOTS = 4
_NEVER_STARTED = {"expired": "expire before any worker takes them", "no_resource": "find no worker"}


class SchedulesPage(Page):
    tab = "schedules"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        crons = self.paged(list_crons(site.db, **self.window))
        for cron in crons:
            if trouble := _NEVER_STARTED.get(cron["last_outcome"] or ""):
                why = Link("See why", self.url("job", cron["last_outcome_job_id"] or ""))
                yield Notice("danger", [(f"The runs of {cron['name']} {trouble}.", why)])
        slots = {cron["name"]: list_slots(site.db, cron["name"], _RECENT_SLOTS) for cron in crons}
        job_ids = [slot["job_id"] for each in slots.values() for slot in each if slot["job_id"]]
        states = report.states(site.db, job_ids)
        yield Table(
            "Cron jobs",
            ["Name", "Schedule", "Task", "Next", "Lag", "Latest slots first", ""],
            [self._cron(cron, slots[cron["name"]], states) for cron in crons],
            "No cron job.",
        )
        cursors = list_cursors(site.db, site.app._rolling_cursors)
        cursors.sort(key=lambda cursor: (cursor["state"] != "held", -cursor["lag_seconds"] // 60))
        yield Table(
            "Rolling cursors",
            ["Name", "Scope", "State", "Owes", "Lag", "Attempts", "Error", ""],
            list(map(_cursor, self.page_of(cursors))),
            "No cursor.",
        )

    def _cron(
        self, cron: ListedCron, slots: list[ListedSlot], states: dict[str, str]
    ) -> list[object]:
        def badge(slot: ListedSlot) -> Badge:
            title = " ".join(filter(None, [display("", slot["slot"]), slot["reason"]]))
            if (job_id := slot["job_id"] or "") in states:
                return Badge(states[job_id], self.url("job", job_id), title)
            return Badge(slot["state"], None, title)

        which, switch = {"cron": cron["name"]}, "resume" if cron["paused"] else "pause"
        return [
            cron["name"],
            f"{cron['schedule']} ({cron['timezone']})",
            Link(cron["task"], self.url("jobs", task=cron["task"])),
            Badge("paused") if cron["paused"] else cron["next_at"],
            duration(cron["lag_seconds"]),
            tuple(map(badge, slots)) or None,
            (
                Button(switch.title(), f"{switch}-cron", which),
                Button("Trigger", "trigger-cron", which),
            ),
        ]


def _cursor(cursor: ListedCursor) -> list[object]:
    which = {"cursor": cursor["name"], "scope": cursor["scope"]}
    return [
        cursor["name"],
        cursor["scope"],
        Badge(cursor["state"]),
        cursor["watermark"],
        duration(cursor["lag_seconds"]),
        cursor["attempts"],
        Prose((cursor["error"] or "")[:300]),
        Button("Resume", "resume-cursor", which) if cursor["state"] == "held" else (),
    ]
