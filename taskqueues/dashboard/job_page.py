"""The page for one job. It also shows a group, a chord or a step that has no job of its own."""

from collections.abc import Iterator, Mapping
from typing import Any

from taskqueues.api.logs import attempts_of
from taskqueues.dashboard.cells import (
    Badge,
    Block,
    Button,
    Buttons,
    Code,
    Field,
    Heading,
    Link,
    Log,
    Notice,
    Pager,
    Pairs,
    Section,
    Table,
    facts,
)
from taskqueues.dashboard.job_cells import buttons_for, error_of, state_of, units
from taskqueues.dashboard.job_filters import tag_filter
from taskqueues.dashboard.job_timeline import timeline
from taskqueues.dashboard.page import Page
from taskqueues.dashboard.state import Dashboard
from taskqueues.matching.routes import is_routed
from taskqueues.model.display import display, duration, pairs_of
from taskqueues.model.logs import readable
from taskqueues.model.records import Job, JobState
from taskqueues.model.saved import Kind
from taskqueues.model.text import check_name, exception_line, from_the_task
from taskqueues.ops.explain.explanation import Explanation
from taskqueues.ops.job import earlier_tracebacks, job_or_none, shown_fields
from taskqueues.ops.tree import Tree, tree_lines
from taskqueues.ops.wording import bot_states
from taskqueues.store import logs
from taskqueues.store.lifecycle.transitions import LIVE, RUNNING, UNSUCCESSFUL
from taskqueues.store.queries import behind
from taskqueues.store.queries.report import Detail
from taskqueues.store.workflows import steps
from taskqueues.store.workflows.queries import without_quotes

# The page reloads every few seconds, so by default it shows only this much of the end of a log.
_LOG_TAIL_CHARACTERS = 50_000
# It links to this many logs before and after the one that it shows.
_NEAR_LOGS = 25
_MOST_SILENT = 5
# The most lines that "Show every step" draws.
_MOST_DRAWN = 2000


class JobPage(Page):
    tab = "jobs"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        some_id = without_quotes(dashboard.db, check_name(path[0], "the job id"))
        job = job_or_none(dashboard.db, some_id)
        tree = Tree(dashboard.db, some_id, up_to=_MOST_DRAWN if self.text("steps") else None)
        if job:
            return self._of_job(dashboard, job, tree)
        return self._of_workflow(dashboard, some_id, tree)

    def _of_workflow(self, dashboard: Dashboard, some_id: str, tree: Tree) -> Iterator[Section]:
        why = dashboard.explainer.workflow(some_id)
        yield Heading(("Workflow",), some_id)
        yield from self._why(why)
        is_stopped = steps.states(dashboard.db, [some_id]).get(some_id) in ("cut_off", "cancelled")
        retry = []
        if is_stopped or tree.has_stopped_jobs:
            retry.append(Button("Retry", "retry", {"job": some_id}, confirm=True))
        yield Buttons((*retry, *_cancel_button(tree, some_id)))
        yield from _timeline(self, tree, some_id)
        yield from _workflow_jobs(self, why, some_id)

    def _of_job(self, dashboard: Dashboard, job: Detail, tree: Tree) -> Iterator[Section]:
        shown, why = shown_fields(dashboard.db, job), dashboard.explainer.job(job)
        is_stopping = bool(shown["stopping"])
        task = Link(job.task, self.url("jobs", task=job.task))
        yield Heading((task, *state_of(job, is_stopping)), job.id)
        yield from self._why(why)
        buttons = list(buttons_for([job.state], {"job": job.id}))
        if job.ended_at and behind.is_past_retry(dashboard.db, job.id):
            buttons = []
        if is_stopping:
            buttons = [Button("Terminate", "terminate", {"job": job.id}, confirm=True)]
        if _waits_for_a_time(job, why):
            buttons.insert(0, Button("Run now", "run-now", {"job": job.id}))
        yield Buttons(tuple(_event_forms(job, why)))
        yield Buttons((*buttons, *_cancel_button(tree, job.id)))
        if error := error_of(job):
            title = "Error" if job.ended_at else "Error of its last attempt"
            yield Block(title, from_the_task(error).rstrip().split("\n"))
        for name in ("progress", "result"):
            if shown.get(name) not in (None, "null"):
                yield Block(name.title(), [shown[name]])
        yield from _log_sections(self, job)
        yield from _timeline(self, tree, job.id)
        yield from _workflow_jobs(self, why, job.id)
        yield facts("Job", self._facts(dashboard, job, shown))
        yield from self._attempts(dashboard, job)

    def _facts(
        self, dashboard: Dashboard, job: Detail, shown: Mapping[str, Any]
    ) -> dict[str, object]:
        needs, caller, age = shown["needs"], shown["called_by"], shown["checkpoint_age_seconds"]
        in_queue = self.url("jobs", queue=job.queue)
        if isinstance(needs, list):  # a job with slices has one set of needs per slice
            needs = display("", needs).replace(", ", ", or else ")
        elif needs:
            needs = Pairs(pairs_of(needs), in_queue)
        tags = (
            Pairs([f"{key}={value}"], self.url("jobs", tags=tag_filter(key, value)))
            for key, value in job.tags.items()
        )
        arguments = (each for each in (shown["args"], shown["kwargs"]) if len(each or "") > 2)
        return {
            "Arguments": tuple(map(Code, arguments)),
            "Needs": needs,
            "Queue": job.queue and not is_routed(job.queue) and Link(job.queue, in_queue),
            "Tags": tuple(tags),
            "Worker": job.worker and self._worker(dashboard, job.worker),
            "Holds": units(shown["holds"]),
            "Checkpoint": shown["checkpoint"]
            and (Code(shown["checkpoint"]), f"saved {duration(age)} ago"),
            "Called by": caller and Link(caller, self.url("job", caller)),
            "Priority": job.priority,
            "Enqueued": job.created_at,
            "Due": job.state == JobState.PENDING and shown["due_at"],
            "Expires": not job.ended_at and job.expires_at,
            "Deadline": not job.ended_at and shown["deadline"],
            "Ended": job.ended_at,
            "Lost deliveries": job.lost,
        }

    def _worker(self, dashboard: Dashboard, node: str) -> Link:
        bot_id = dashboard.fleet.id_of(node)
        return Link(node, self.url("bot", bot_id) if bot_id else self.url("jobs", worker=node))

    def _attempts(self, dashboard: Dashboard, job: Detail) -> Iterator[Section]:
        attempts = dashboard.app.jobs.history(job.id)
        rows = [
            [
                f"Attempt {each.number}",
                Badge(each.outcome or RUNNING),
                Link(each.worker, self.url("jobs", worker=each.worker)),
                units(each.devices),
                each.started_at,
                duration(((each.ended_at or job.now) - each.started_at).total_seconds()),
                exception_line(each.error) if each.error != each.outcome else None,
            ]
            for each in attempts
        ]
        if rows:
            title = "Attempts" if len(rows) >= job.attempts else "Latest attempts"
            columns = ["Attempt", "Outcome", "Worker", "Units", "Started", "Ran for", "Error"]
            yield Table(title, columns, rows)
        for each in earlier_tracebacks(job, attempts):
            lines = from_the_task(each.error or "").rstrip().split("\n")
            yield Block(f"Error of attempt {each.number}", lines)

    def _why(self, why: Explanation) -> Iterator[Section]:
        links = {str(each): Link(str(each), self.url("job", each.id)) for each in why.occupants}
        lines: list[object] = [why.summary, *(links.get(hint, hint) for hint in why.hints)]
        if why.remedy:
            lines.append(("To get it running:", Code(why.remedy)))
        silent = [each for each in why.matching_bots if each in why.silent_bots]
        for bot_id in silent[:_MOST_SILENT]:
            marks = map(Badge, bot_states("live", why.silent_bots[bot_id]))
            lines.append((Link(bot_id, self.url("bot", bot_id)), *marks))
        if why.kept_for:
            lines.append(Link("The job that goes first", self.url("job", why.kept_for)))
        if why.pause or why.limits:
            lines.append(Link("Limits and pauses", self.url("limits")))
        yield Notice("danger" if why.blocked else "secondary", lines)
        if why.nearest:
            rows = [
                [
                    Link(bot.id, self.url("bot", bot.id)),
                    tuple(map(Badge, bot_states(bot.state, why.silent_bots.get(bot.id)))),
                    Pairs(bot.lacks),
                    Pairs(bot.has),
                ]
                for bot in why.nearest
            ]
            yield Table("Nearest bots", ["Bot", "State", "Lacks", "Has instead"], rows)


def _waits_for_a_time(job: Detail, why: Explanation) -> bool:
    """Return True if the job is only waiting for a time to come, so "Run now" would start it."""
    if why.waits_for:
        return why.waits_for.kind == Kind.SLEEP
    return job.state == JobState.PENDING and max(job.due_at, job.resume_at or job.due_at) > job.now


def _cancel_button(tree: Tree, some_id: str) -> Iterator[Button]:
    if tree.is_live and not tree.is_lone_job:
        yield Button("Cancel workflow", "cancel-workflow", {"job": some_id}, confirm=True)


def _event_forms(job: Job, why: Explanation) -> Iterator[Button]:
    names = why.waits_for.events if why.waits_for and not why.waits_for.is_over else []
    for name in names:
        value = Field("value", "Value, as JSON")
        label = "Emit" if len(names) == 1 else f"Emit {name}"
        yield Button(label, "emit", {"event": name, "job": job.id}, [value])


def _workflow_jobs(page: Page, why: Explanation, some_id: str) -> Iterator[Section]:
    rows = [
        [Link(job.task, page.url("job", job.id)), Badge(job.state), job.summary] for job in why.jobs
    ]
    if rows:
        href = page.url("jobs", workflow=some_id, state=",".join((*UNSUCCESSFUL, *LIVE)))
        some = Pager(len(rows) + why.more_jobs, 0, len(rows), [Link("List them all", href)])
        yield Table("Unfinished and failed jobs", ["Job", "State", "Why"], rows, pager=some)


def _timeline(page: Page, tree: Tree, some_id: str) -> Iterator[Section]:
    if tree.is_lone_job:
        return
    links = [Link("List its jobs", page.url("jobs", workflow=some_id))]
    if page.text("steps"):
        links.append(Link("Show fewer steps", page.link(steps=None)))
    elif any("more" in line.node for line in tree_lines(tree.shape)):
        links.append(Link("Show every step", page.link(steps="all")))
    yield timeline(page, tree, some_id, links)


def _log_sections(page: Page, job: Job) -> Iterator[Section]:
    db = page.dashboard.db
    if not (kept := logs.attempts_with_logs(db, job.id)):
        return
    chosen = [each for each in kept if str(each) == page.text("attempt")]
    # By default, a function that has waited shows the logs of all its attempts as one.
    default = [each for each in attempts_of(db, job, None) if each in kept] or kept[-1:]
    shown = chosen or default
    links = [
        # The link to the default log has no number in its URL, so that the page follows along
        # when a newer attempt starts.
        Link(f"Attempt {each}", page.url("job", job.id, attempt=[each] != default and each))
        for each in kept[max(kept.index(shown[-1]) - _NEAR_LOGS, 0) :][: 2 * _NEAR_LOGS + 1]
        if [each] != shown
    ]
    if len(default) > len(shown):
        links.insert(0, Link("All attempts", page.url("job", job.id)))
    text = ""
    for attempt in reversed(shown):
        text = logs.read(db, job.id, attempt).text + text
        if len(text) > _LOG_TAIL_CHARACTERS and not page.text("whole"):
            text = text[-_LOG_TAIL_CHARACTERS:]
            links.append(Link("Show it from its start", page.link(whole=1)))
            break
    title = f"Log of attempt {shown[0]}" if len(shown) == 1 else "Log of all attempts"
    yield Log(title, readable(text) or "Nothing has been logged.", links)
