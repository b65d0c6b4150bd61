"""The sections of a job's page that are about its workflow."""

from collections.abc import Iterator

from taskqueues.dashboard.cells import (
    Badge,
    Block,
    Button,
    Field,
    Link,
    Pager,
    Section,
    Table,
)
from taskqueues.dashboard.page import Page
from taskqueues.model.records import JobState
from taskqueues.model.saved import Kind
from taskqueues.ops.explanation import Explanation
from taskqueues.ops.tree import Tree
from taskqueues.ops.tree_lines import drawn


def cancel_button(tree: Tree, some_id: str) -> Iterator[Button]:
    if tree.is_live and not tree.is_lone_job:
        yield Button("Cancel workflow", "cancel-workflow", {"job": some_id}, confirm=True)


def event_form(why: Explanation) -> Iterator[Button]:
    if (wait := why.waits_for) and wait.kind == Kind.EVENT and not wait.is_over:
        value = Field("value", "Value, as JSON")
        yield Button("Emit", "emit", {"event": wait.name}, [value])


def jobs_inside(page: Page, why: Explanation) -> Iterator[Section]:
    rows = [
        [Link(job.task, page.url("job", job.id)), Badge(job.state), job.summary] for job in why.jobs
    ]
    if rows:
        some = Pager(len(rows) + why.more_jobs, 0, len(rows), [])
        yield Table("Unfinished and failed jobs", ["Job", "State", "Why"], rows, pager=some)


def tree_block(page: Page, tree: Tree, some_id: str) -> Iterator[Section]:
    lines: list[object] = []
    for line in drawn(tree.shape):
        has_page = line.id and line.id != some_id and line.state in list(JobState)
        name = Link(line.name, page.url("job", line.id or "")) if has_page else line.name
        state = line.state and Badge(line.state)
        here = line.id == some_id and f"← this {'job' if line.state in list(JobState) else 'step'}"
        lines.append(tuple(filter(None, [line.branches[:-1], name, state, here, line.details])))
    if not tree.is_lone_job:
        yield Block("Workflow", lines, wraps=False)
