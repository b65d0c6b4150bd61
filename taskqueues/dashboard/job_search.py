"""The pages that search for jobs: as a list, and as failures grouped by their cause."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from taskqueues.api.filters import filter_of
from taskqueues.dashboard.cells import (
    Badge,
    Button,
    Buttons,
    Choices,
    Field,
    FilterForm,
    Link,
    Notice,
    Pager,
    Section,
    Table,
)
from taskqueues.dashboard.job_cells import buttons_for, by_state, error_of, state_of
from taskqueues.dashboard.job_filters import NO_CAUSE, read_filters, typed_filters
from taskqueues.dashboard.page import PAGE_SIZE, Page, page_number, paged
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import TaskQueuesError
from taskqueues.model.records import Job, JobState
from taskqueues.model.text import exception_line, show
from taskqueues.ops.job import due_time
from taskqueues.ops.listing import Listed, listed
from taskqueues.ops.suggest import near_misses
from taskqueues.ops.times import elapsed
from taskqueues.store.queries import runs, search
from taskqueues.store.queries.longest import MOST_READ, MOST_SORTED, ORDERS, longest
from taskqueues.store.queries.search import FailureGroup, Position

_LONGEST_ERROR = 300
# Without the `after` token, reaching page N means reading all the jobs on the pages before it.
_LAST_PAGE_BY_NUMBER = 2000
# The list of all jobs stops counting a state here.
_MOST_COUNTED = 2000
_SORT_LABELS = {"": "state", "waited": "longest wait", "ran": "longest run"}


class _Search(Page):
    tab = "jobs"

    def prepare(self) -> None:
        if job_id := self.text("id"):
            self.redirect(self.url("job", job_id))

    def form(self, dashboard: Dashboard) -> FilterForm:
        names = dashboard.names()
        fields = [
            *(Field(name, name.title(), "", names[name]) for name in ("task", "queue", "worker")),
            Field("pool", "Pool", "or queue:NAME"),
            Field("tags", "Tags", "tenant=acme", names["tags"]),
            Field("error", "Error", "a piece of it"),
            *([Field("cause", "Cause")] if self.text("cause") else []),
            Field("since", "Since", "2h, or a time"),
            Field("until", "Until"),
            Field("waiting_for", "Waiting for", "an event"),
            Field("running_over", "Running over", "1h"),
            Field("workflow", "Workflow", "any of its ids"),
            *([Field("sort", "Sort", offered=list(ORDERS))] if self.text("sort") else []),
            Field("id", "Id"),
        ]
        choices = [
            Choices("state", {state: state.replace("_", " ") for state in JobState}),
            Choices("system", {"on": "the system's own jobs too"}),
        ]
        buttons = [Link("Search", self.url("jobs")), Link("Group failures", self.url("failures"))]
        return FilterForm(fields, choices, buttons)

    def which(self, dashboard: Dashboard) -> search.Filter:
        which = filter_of(dashboard.db, **read_filters(typed_filters(self)))
        return which._replace(with_system=bool(self.text("system")))

    def suggestions(self, dashboard: Dashboard) -> Iterator[Notice]:
        for field, meant in near_misses(dashboard.names(), typed_filters(self)).items():
            link = Link(f"Did you mean {show(meant)}?", self.link(**{field: meant}))
            yield Notice("warning", [(f"No recent job has {show(self.text(field))}.", link)])


class JobsPage(_Search):
    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        yield self.form(dashboard)
        which, typed = self.which(dashboard), typed_filters(self)
        if (order := self.text("sort")) and order not in ORDERS:
            raise TaskQueuesError(f"sort is {show(order)}; give {' or '.join(ORDERS)}")
        by_time = longest(dashboard.db, which, order) if order else None
        counts, most = (by_time.counts, MOST_READ) if by_time else _count(dashboard, which, typed)
        if counts:
            badges = by_state(counts, most)
            yield Buttons((badges, *(buttons_for(counts, typed) if typed else ())))
            yield Buttons((("Sort by", *self._sort_links(order)),))
        else:
            yield from self.suggestions(dashboard)
        if by_time:
            yield from _bounds_of_sort(by_time.partly_read, counts.total())
            jobs, pager = self._sorted_page(dashboard, by_time.ids)
        else:
            jobs, pager = self._one_page(dashboard, which, counts)
            if most in counts.values():
                total = max(pager.total, pager.offset + len(jobs))
                pager = replace(pager, total=total, has_more=True)
        stopping = runs.stopping_ids(dashboard.db)
        about = listed(dashboard.db, [job.id for job in jobs])
        rows = [self._row(job, about[job.id], job.id in stopping) for job in jobs]
        columns = ["Job", "Task", "State", "Waited", "Ran", "Attempts", "Worker", "When", "Error"]
        none = "No job matches." if typed else "There is no job, apart from the system's own."
        yield Table("Jobs", columns, rows, "The list ends before here." if counts else none, pager)

    def _sort_links(self, chosen: str) -> Iterator[object]:
        for order, label in _SORT_LABELS.items():
            href = self.link(sort=order, after=None, page=None)
            yield Badge(label) if order == chosen else Link(label, href)
            if order != "ran":
                yield "·"

    def _sorted_page(self, dashboard: Dashboard, ids: list[str]) -> tuple[Sequence[Job], Pager]:
        shown, pager = paged(self, ids)
        jobs = search.find(dashboard.db, search.Filter(ids=list(shown)), PAGE_SIZE)
        return sorted(jobs, key=lambda job: shown.index(job.id)), pager

    def _one_page(
        self, dashboard: Dashboard, which: search.Filter, counts: Counter[JobState]
    ) -> tuple[Sequence[Job], Pager]:
        """Return one page of jobs.

        The Next link carries the position of this page's last job (keyset pagination). So rows are
        not skipped or repeated when earlier jobs change state between two clicks.
        """
        number, token = page_number(self), self.text("after")
        if not token and number > _LAST_PAGE_BY_NUMBER:
            raise TaskQueuesError(f"page is {number:,}; narrow the search, or follow Next")
        offset = (number - 1) * PAGE_SIZE
        after, skip = (Position.parse(token), 0) if token else (None, offset)
        # Search only the states in which the count found matches, since searching any other would
        # scan all of its jobs for nothing. Always include pending and queued, because jobs may have
        # moved between the two since the count.
        which = which.among([*counts, JobState.PENDING, JobState.QUEUED] if counts else [])
        most, matches = skip + PAGE_SIZE + 1, counts.total()
        found = search.find(dashboard.db, which, most, after, matches=matches)[skip:]
        links = [Link("First", self.link(after=None, page=None))] if token or offset else []
        if len(found) > PAGE_SIZE:
            last = str(Position.of(found[PAGE_SIZE - 1]))
            links.append(Link("Next", self.link(after=last, page=number + 1)))
        return found[:PAGE_SIZE], Pager(counts.total(), offset, PAGE_SIZE, links)

    def _row(self, job: Job, about: Listed, is_stopping: bool) -> list[object]:
        waits_for: object = about.waits_for
        if about.events:
            waits_for = Link(waits_for, self.url("jobs", waiting_for=about.events[0]))
        return [
            Link(job.id, self.url("job", job.id)),
            Link(job.task, self.url("jobs", task=job.task)),
            (*state_of(job, is_stopping), *(("for", waits_for) if waits_for else ())),
            *(None if x is None else elapsed(x) for x in (about.waited_seconds, about.ran_seconds)),
            job.attempts,
            job.worker and Link(job.worker, self.url("jobs", worker=job.worker)),
            _when(job),
            exception_line(error_of(job))[:_LONGEST_ERROR],
        ]


class FailuresPage(_Search):
    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        yield self.form(dashboard)
        groups = search.failures(dashboard.db, self.which(dashboard))
        if not groups:
            yield from self.suggestions(dashboard)
        # Sort by first failure. Sorted by latest failure, the rows would jump around on each
        # refresh.
        groups.sort(key=lambda group: group.first_at, reverse=True)
        shown, pager = paged(self, groups)
        examples = search.examples(dashboard.db, shown)
        rows = [self._row(group, examples[group.example_id]) for group in shown]
        columns = ["Task", "State", "Jobs", "For example", "First", "Last", ""]
        yield Table("Failures by cause", columns, rows, "No failure matches.", pager, key_columns=2)

    def _row(self, group: FailureGroup, example: str) -> list[object]:
        own = {"task": group.task, "state": group.state, "cause": group.cause or NO_CAUSE}
        theirs = typed_filters(self) | own
        return [
            Link(group.task, self.url("jobs", task=group.task)),
            Badge(group.state, self.url("jobs", **theirs)),
            Link(group.jobs, self.url("jobs", **theirs)),
            Link(example[:_LONGEST_ERROR] or "one of them", self.url("job", group.example_id)),
            group.first_at,
            group.last_at,
            Button("Retry", "retry-many", theirs, confirm=True),
        ]


def _count(
    dashboard: Dashboard, which: search.Filter, typed: Mapping[str, str]
) -> tuple[Counter[JobState], int | None]:
    """Count the matches by state. Also return the number at which counting stops, if it does.

    A search counts every match, unless it is for a whole pool, which is slow to check.
    """
    if typed and typed.keys() - {"state"} != {"pool"}:
        return search.count(dashboard.db, which), None
    return search.count_up_to(dashboard.db, which, _MOST_COUNTED), _MOST_COUNTED


def _bounds_of_sort(partly_read: Sequence[JobState], matches: int) -> Iterator[Notice]:
    lines = []
    if partly_read:
        states = " and the ".join(state.replace("_", " ") for state in partly_read)
        lines.append(
            f"Of the {states} jobs, this sorts only the latest {MOST_READ:,}"
            f"{' of each' if len(partly_read) > 1 else ''}. Set Until to sort earlier ones."
        )
    if matches > MOST_SORTED:
        lines.append(f"Only the {MOST_SORTED:,} longest are listed.")
    if lines:
        yield Notice("secondary", [" ".join(lines)])


def _when(job: Job) -> tuple[object, ...] | None:
    if job.ended_at:
        return (job.ended_at,)
    if job.state == JobState.RUNNING:
        return "since", job.started_at
    return ("due", due_at) if (due_at := due_time(job)) else None
