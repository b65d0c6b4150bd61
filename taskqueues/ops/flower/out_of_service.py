"""The part of the fleet's pages that says who is on probation, and which units are quarantined."""

from collections.abc import Iterator, Sequence

from taskqueues.matching.out_of_service import OutOfService
from taskqueues.ops.flower.cells import Badge, Button, Link, Prose, Table
from taskqueues.ops.flower.page import Page

_MOST = 100


def out_of_service_table(page: Page, found: Sequence[OutOfService]) -> Iterator[Table]:
    """Yield nothing if all is well."""
    rows = [
        [
            Link(each.bot, page.url("bot", each.bot)),
            each.device,
            Badge(each.state),
            each.since,
            Prose(each.why),
            Button("Release", "release", {"bot": each.bot, "device": each.device or ""}),
        ]
        for each in found[:_MOST]
    ]
    if rows:
        more = f": {_MOST} of {len(found):,}" if len(found) > _MOST else ""
        yield Table(f"Out of service{more}", ["Bot", "Unit", "State", "Since", "Why", ""], rows)
