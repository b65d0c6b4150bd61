"""The page of one job, or of a workflow's id that has no job."""

from collections.abc import Iterator, Mapping
from typing import Any

from taskqueues.dashboard.cells import (
    Badge,
    Block,
    Button,
    Buttons,
    Code,
    Heading,
    Link,
    Notice,
    Pairs,
    Section,
    Table,
    facts,
)
from taskqueues.dashboard.job_cells import buttons_for, error_of, state_of, units
from taskqueues.dashboard.job_filters import tag_filter
from taskqueues.dashboard.job_log import log_sections
from taskqueues.dashboard.page import Page
from taskqueues.dashboard.site import Site
from taskqueues.dashboard.workflow import cancel_button, event_form, jobs_inside, tree_block
from taskqueues.matching.routes import is_routed
from taskqueues.model.display import display, duration, pairs_of
from taskqueues.model.records import JobState
from taskqueues.model.saved import Kind
from taskqueues.model.text import exception_line, from_the_task
from taskqueues.ops.bot_words import states as bot_states
from taskqueues.ops.explanation import Explanation
from taskqueues.ops.job import job_or_none, shown_fields
from taskqueues.ops.tree import Tree
from taskqueues.store.lifecycle.transitions import RUNNING
from taskqueues.store.queries.report import Detail
from taskqueues.store.workflows import steps

_MOST_SILENT = 5


class JobPage(Page):
    tab = "jobs"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        job, tree = job_or_none(site.db, path[0]), Tree(site.db, path[0])
        return self._of_job(site, job, tree) if job else self._of_workflow(site, path[0], tree)

    def _of_workflow(self, site: Site, some_id: str, tree: Tree) -> Iterator[Section]:
        why = site.explainer.workflow(some_id)
        yield Heading(("Workflow",), some_id)
        yield from self._why(why)
        is_stopped = steps.states(site.db, [some_id]).get(some_id) in ("cut_off", "cancelled")
        retry = [Button("Retry", "retry", {"job": some_id}, confirm=True)] if is_stopped else []
        yield Buttons((*retry, *cancel_button(tree, some_id)))
        yield from jobs_inside(self, why)
        yield from tree_block(self, tree, some_id)

    def _of_job(self, site: Site, job: Detail, tree: Tree) -> Iterator[Section]:
        shown, why = shown_fields(site.db, job), site.explainer.job(job)
        is_stopping = bool(shown["stopping"])
        task = Link(job.task, self.url("jobs", task=job.task))
        yield Heading((task, *state_of(job, is_stopping)), job.id)
        yield from self._why(why)
        buttons = list(buttons_for([job.state], {"job": job.id}))
        if is_stopping:
            buttons = [Button("Terminate", "terminate", {"job": job.id}, confirm=True)]
        if _waits_for_a_time(job, why):
            buttons.insert(0, Button("Run now", "run-now", {"job": job.id}))
        yield Buttons(tuple(event_form(why)))
        yield Buttons((*buttons, *cancel_button(tree, job.id)))
        if error := error_of(job):
            title = "Error" if job.ended_at else "Error of its last attempt"
            yield Block(title, from_the_task(error).rstrip().split("\n"))
        for name in ("progress", "result"):
            if shown.get(name) not in (None, "null"):
                yield Block(name.title(), [shown[name]])
        yield from log_sections(self, job)
        yield from jobs_inside(self, why)
        yield from tree_block(self, tree, job.id)
        yield facts("Job", self._facts(site, job, shown))
        yield from self._attempts(site, job)

    def _facts(self, site: Site, job: Detail, shown: Mapping[str, Any]) -> dict[str, object]:
        needs, caller, age = shown["needs"], shown["called_by"], shown["checkpoint_age_seconds"]
        in_queue = self.url("jobs", queue=job.queue)
        if isinstance(needs, list):  # one for each slice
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
            "Worker": job.worker and self._worker(site, job.worker),
            "Holds": units(shown["holds"]),
            "Checkpoint": shown["checkpoint"]
            and (Code(shown["checkpoint"]), f"saved {duration(age)} ago"),
            "Called by": caller and Link(caller, self.url("job", caller)),
            "Priority": job.priority,
            "Enqueued": job.created_at,
            "Due": job.state == JobState.PENDING and shown["due_at"],
            "Expires": not job.ended_at and job.expires_at,
            "Ended": job.ended_at,
            "Lost deliveries": job.lost,
        }

    def _worker(self, site: Site, node: str) -> Link:
        bot_id = site.fleet.id_of(node)
        return Link(node, self.url("bot", bot_id) if bot_id else self.url("jobs", worker=node))

    def _attempts(self, site: Site, job: Detail) -> Iterator[Table]:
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
            for each in site.app.jobs.history(job.id)
        ]
        if rows:
            title = "Attempts" if len(rows) >= job.attempts else "Latest attempts"
            columns = ["Attempt", "Outcome", "Worker", "Units", "Started", "Ran for", "Error"]
            yield Table(title, columns, rows)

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
