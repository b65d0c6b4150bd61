"""The pages that search for jobs, and the page of one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

from taskqueues.api.filters import FILTERS, filter_of
from taskqueues.model.display import display, pairs_of
from taskqueues.model.durations import parse_when
from taskqueues.model.records import Job, JobState
from taskqueues.model.saved import Kind
from taskqueues.model.tags import parse_tags
from taskqueues.model.text import exception_line
from taskqueues.ops.bot_words import states as bot_states
from taskqueues.ops.explanation import Explanation
from taskqueues.ops.flower.cells import (
    Badge,
    Block,
    Button,
    Buttons,
    Code,
    Heading,
    Link,
    Notice,
    Pairs,
    Prose,
    Section,
    Table,
)
from taskqueues.ops.flower.job_log import log_sections
from taskqueues.ops.flower.page import Page
from taskqueues.ops.flower.site import Site
from taskqueues.ops.flower.workflow import cancel_button, event_form, jobs_inside, tree_block
from taskqueues.ops.job import due_time, job_or_none, shown_fields
from taskqueues.ops.tree import Tree
from taskqueues.store.lifecycle.transitions import LIVE, RUNNING, UNSUCCESSFUL
from taskqueues.store.queries import runs, search
from taskqueues.store.queries.report import Detail
from taskqueues.store.queries.search import Filter
from taskqueues.store.workflows import steps

# In an address, the queue of the jobs that have yet to be given a slice.
NO_QUEUE = "(none yet)"

_MOST_SILENT = 5
_BETWEEN_TAGS = re.compile(r"(?<![,\s])[,\s]+(?=[\w./:-]+=)")


def typed_filters(page: Page) -> dict[str, str]:
    return {name: page.text(name) for name in FILTERS if page.text(name)}


def read_filters(typed: Mapping[str, str]) -> dict[str, object]:
    filters: dict[str, object] = {**typed}
    if typed.get("queue") == NO_QUEUE:
        filters["queue"] = ""
    if "tags" in typed:
        filters["tags"] = parse_tags(_BETWEEN_TAGS.split(typed["tags"]))
    return filters | {
        end: parse_when(typed[end], end) for end in ("since", "until") if end in typed
    }


def jobs_table(page: Page, title: str, jobs: Sequence[Job], empty: str) -> Table:
    stopping = runs.stopping_ids(page.site.db)
    rows = [
        [
            Link(job.id, page.url("job", job.id)),
            Link(job.task, page.url("jobs", task=job.task)),
            _state(job, job.id in stopping),
            job.attempts,
            job.worker and Link(job.worker, page.url("jobs", worker=job.worker)),
            job.ended_at or due_time(job),
            exception_line(job.error),
        ]
        for job in jobs
    ]
    columns = ["Job", "Task", "State", "Attempts", "Worker", "Ended or due", "Error"]
    return Table(title, columns, rows, empty)


def units(devices: Mapping[str, list[str]]) -> Pairs | None:
    return Pairs(pairs_of(devices), most=None) if devices else None


def _state(job: Job, is_stopping: bool) -> tuple[Badge, ...]:
    return (Badge(job.state), Badge("stopping")) if is_stopping else (Badge(job.state),)


class _Search(Page):
    tab, form = "jobs", "jobs"
    states = tuple(JobState)

    def prepare(self) -> None:
        if job_id := self.text("id"):
            self.redirect(self.url("job", job_id))

    def which(self, site: Site) -> Filter:
        which = filter_of(site.db, **read_filters(typed_filters(self)))
        return which._replace(with_system=bool(self.text("system")))


class JobsPage(_Search):
    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        which, typed = self.which(site), typed_filters(self)
        jobs = self.paged(search.find(site.db, which, 100_000)[self.window["offset"] :][:51])
        if typed and jobs:
            yield Buttons(tuple(_buttons(which.states, "-many", " all that match", typed)))
        none = "No job matches." if typed else "There is no job, apart from the system's own."
        yield jobs_table(self, "Jobs", jobs, none)


class FailuresPage(_Search):
    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        rows = []
        for group in self.page_of(search.failures(site.db, self.which(site))):
            own = {"task": group.task, "state": group.state, "cause": group.cause}
            theirs = typed_filters(self) | {name: value for name, value in own.items() if value}
            rows.append(
                [
                    Link(group.task, self.url("jobs", task=group.task)),
                    Link(group.jobs, self.url("jobs", **theirs)),
                    Badge(group.state, self.url("job", group.example_id)),
                    Prose(search.examples(site.db, [group])[group.example_id][:300]),
                    group.first_at,
                    group.last_at,
                    Button("Retry", "retry-many", theirs, confirm=True),
                ]
            )
        columns = ["Task", "Jobs", "State", "For example", "First", "Last", ""]
        yield Table("Failures by cause", columns, rows, "No failure matches.")


class JobPage(Page):
    tab = "jobs"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        job, tree = job_or_none(site.db, path[0]), Tree(site.db, path[0])
        return self._of_job(site, job, tree) if job else self._of_workflow(site, path[0], tree)

    def _of_workflow(self, site: Site, some_id: str, tree: Tree) -> Iterator[Section]:
        why = site.explainer.workflow(some_id)
        yield Heading(("Workflow of", some_id))
        yield from self._why(why)
        is_stopped = steps.states(site.db, [some_id]).get(some_id) in ("cut_off", "cancelled")
        retry = [Button("Retry", "retry", {"job": some_id}, confirm=True)] if is_stopped else []
        yield Buttons((*retry, *cancel_button(tree, some_id)))
        yield from jobs_inside(self, why)
        yield from tree_block(self, tree, some_id)

    def _of_job(self, site: Site, job: Detail, tree: Tree) -> Iterator[Section]:
        shown, why = shown_fields(site.db, job), site.explainer.job(job)
        is_stopping = bool(shown["stopping"])
        yield Heading((Link(job.task, self.url("jobs", task=job.task)), *_state(job, is_stopping)))
        yield from self._why(why)
        yield from event_form(why)
        buttons = list(_buttons([job.state], "", "", {"job": job.id}))
        if is_stopping:
            buttons = [Button("Terminate", "terminate", {"job": job.id}, confirm=True)]
        if _waits_for_a_time(job, why):
            buttons.insert(0, Button("Run now", "run-now", {"job": job.id}))
        yield Buttons((*buttons, *cancel_button(tree, job.id)))
        if job.error:
            yield Block("Error", job.error.rstrip().split("\n"))
        yield from jobs_inside(self, why)
        yield from tree_block(self, tree, job.id)
        yield from log_sections(self, job)
        fields: dict[str, object] = {
            name.removesuffix("_seconds"): Prose(display(name, value))
            for name, value in shown.items()
            if name not in ("error", "task", "state", "stopping")
        }
        tags = (Pairs([tag], self.url("jobs", tags=tag)) for tag in pairs_of(job.tags))
        fields["tags"] = tuple(tags) or None
        if job.queue:
            fields["queue"] = Prose(Link(job.queue, self.url("jobs", queue=job.queue)))
        if job.worker:
            fields["worker"] = Link(job.worker, self.url("jobs", worker=job.worker))
        if isinstance(caller := shown["called_by"], str):
            fields["called_by"] = Link(caller, self.url("job", caller))
        rows = [(k.removesuffix("_at").replace("_", " "), v) for k, v in fields.items()]
        yield Table("Job", [], rows)
        attempts = [
            [
                *astuple(each)[:4],
                units(each.devices),
                Badge(each.outcome or RUNNING),
                Prose(exception_line(each.error)),
            ]
            for each in site.app.jobs.history(job.id)
        ]
        columns = ["Attempt", "Worker", "Started", "Ended", "Units", "Outcome", "Error"]
        yield Table("Attempts", columns, attempts, "It has not been started.")

    def _why(self, why: Explanation) -> Iterator[Section]:
        lines: list[object] = [why.summary, *why.hints]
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
    if why.waits_for:
        return why.waits_for.kind == Kind.SLEEP
    return job.state == JobState.PENDING and max(job.due_at, job.resume_at or job.due_at) > job.now


def _buttons(
    states: Sequence[JobState], suffix: str, whom: str, fields: Mapping[str, str]
) -> Iterator[Button]:
    for action, from_ in (("retry", UNSUCCESSFUL), ("cancel", LIVE), ("terminate", [RUNNING])):
        if set(states) & set(from_):
            yield Button(action.title() + whom, action + suffix, fields, confirm=True)
