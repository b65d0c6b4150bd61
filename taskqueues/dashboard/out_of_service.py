"""The part of the fleet's pages that says who is on probation, and which units are quarantined."""

from collections.abc import Iterator, Sequence

from taskqueues.dashboard.cells import Badge, Button, Link, Table
from taskqueues.dashboard.lists import paged
from taskqueues.dashboard.page import Page
from taskqueues.matching.out_of_service import OutOfServiceRow


def out_of_service_table(page: Page, found: Sequence[OutOfServiceRow]) -> Iterator[Table]:
    """Yield nothing if all is well."""
    shown, pager = paged(page, found, "service_page")
    rows = [
        [
            (Link(each.bot, page.url("bot", each.bot)), *filter(None, [each.device])),
            Badge(each.state),
            each.since,
            each.why,
            Button("Release", "release", {"bot": each.bot, "device": each.device or ""}),
        ]
        for each in shown
    ]
    if rows:
        yield Table("Out of service", ["Bot or unit", "State", "Since", "Why", ""], rows, "", pager)
