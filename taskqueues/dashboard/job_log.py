"""The log on a job's page."""

from collections.abc import Iterator

from taskqueues.dashboard.cells import Link, Log, Section
from taskqueues.dashboard.page import Page
from taskqueues.model.logs import readable
from taskqueues.model.records import Job
from taskqueues.store import logs

# The page is fetched again every few seconds, so by default it has only this many characters.
_SHOWN = 50_000


def log_sections(page: Page, job: Job) -> Iterator[Section]:
    if not (kept := logs.attempts_with_logs(page.site.db, job.id)):
        return
    typed = page.text("attempt")
    attempt = next((each for each in kept if str(each) == typed), kept[-1])
    links = [
        # The last link names no attempt, so its page moves on to the next one.
        Link(f"Attempt {each}", page.url("job", job.id, attempt=each != kept[-1] and each))
        for each in kept
        if each != attempt
    ]
    text = logs.read(page.site.db, job.id, attempt).text
    if len(text) > _SHOWN and not page.text("whole"):
        text = text[-_SHOWN:]
        links.append(Link("Show it from its start", page.link(whole=1)))
    yield Log(f"Log of attempt {attempt}", readable(text) or "Nothing has been logged.", links)
