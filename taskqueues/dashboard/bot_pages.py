"""The page that lists all bots, and the page for a single bot."""

from collections.abc import Iterator, Sequence

from taskqueues.dashboard.cells import (
    Badge,
    Button,
    Buttons,
    Field,
    FilterForm,
    Heading,
    Link,
    Pairs,
    Section,
    Table,
    facts,
)
from taskqueues.dashboard.job_cells import units
from taskqueues.dashboard.page import Page, no_match, paged, pager_of
from taskqueues.dashboard.state import Dashboard
from taskqueues.matching.bot_filter import BotFilter
from taskqueues.matching.identity import as_filter
from taskqueues.matching.out_of_service import OutOfServiceRow
from taskqueues.matching.report import BOT_STATES, ListedBot
from taskqueues.model.display import pairs_of
from taskqueues.model.parsing.pairs import parse_text
from taskqueues.model.text import check_name
from taskqueues.ops.wording import bot_conditions
from taskqueues.store.queries import runs

# The list shows only this many dimensions per bot. The bot's own page shows them all.
_PAIRS_IN_A_ROW = 8
_REASON = Field("reason", "Reason")


class BotsPage(Page):
    tab = "bots"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        yield from out_of_service_table(self, dashboard.fleet.out_of_service())
        ids, pairs = sorted(dashboard.fleet.ids()), dashboard.fleet.typed_vocabulary()
        yield FilterForm(
            [
                Field("name", "Name", "", ids),
                Field("has", "Dimensions", "os=Linux gpu>=1", pairs),
                Field("state", "State", "", list(BOT_STATES)),
            ]
        )
        has, name = self.text("has"), self.text("name")
        needs = as_filter(parse_text(has, compares=True, warn=False)) if has else None
        wanted = BotFilter(needs, name, self.text("state"))
        pager = pager_of(self, dashboard.fleet.count_bots(wanted))
        rows = list(map(self._row, dashboard.fleet.bots(wanted, pager.size, pager.offset)))
        none = (
            "No bot matches." if any(wanted) else "No bot. A worker becomes one with --dimension."
        )
        for typed, known in ((name, ids), (has, pairs)):
            if not rows and typed and not any(typed in each for each in known):
                none = no_match("bot", typed, known)
        columns = ["Bot", "State", "Has", "Runs", "In use", "Queues", "Last seen"]
        yield Table("Bots", columns, rows, none, pager)

    def _row(self, bot: ListedBot) -> list[object]:
        stopping = [Badge(f"stopping: {bot['stopping']}")] if bot["stopping"] else []
        return [
            Link(bot["id"], self.url("bot", bot["id"])),
            (*_states(bot), *filter(None, [bot["quarantine_reason"]])),
            Pairs(pairs_of(bot["dimensions"]), most=_PAIRS_IN_A_ROW),
            (bot["running"], *stopping),
            _in_use(bot),
            bot["queues"],
            bot["seen_at"],
        ]


class BotPage(Page):
    tab = "bots"

    def sections(self, dashboard: Dashboard, *path: str) -> Iterator[Section]:
        bot = dashboard.fleet.bot(check_name(path[0], "the bot's id"))
        node, which = bot["node"], {"bot": bot["id"]}
        yield Heading((bot["id"], *_states(bot)))
        if bot["state"] == "quarantined":
            # A stopped bot is only listed because of its quarantine. Releasing it removes this
            # page, so return to the list instead.
            back = {} if bot["seen_at"] else {"back": self.url("bots")}
            yield Buttons((Button("Release", "release", which | back),))
        else:
            yield Buttons((Button("Quarantine", "quarantine", which, [_REASON]),))
        out_of_service = dashboard.fleet.out_of_service([bot["id"]])
        yield from out_of_service_table(self, out_of_service)
        about = {
            "Quarantined for": bot["quarantine_reason"],
            "Has": bot["dimensions"] and Pairs(pairs_of(bot["dimensions"])),
            "In use": _in_use(bot),
            "Only for": bot["only_for"],
            # A remote worker sends no Celery events, so Flower has no page for it.
            "Worker": node and not bot["remote"] and Link(node, self.reverse_url("worker", node)),
            "Jobs": node and Link("all that it has run", self.url("jobs", worker=node)),
            "Last seen": bot["seen_at"],
        }
        yield facts("Bot", about)
        running = runs.of_worker(dashboard.db, node or bot["id"])
        yield self._runs(running)
        if bot["devices"]:
            yield self._units(bot, running, {each.device: each.state for each in out_of_service})
        pager = pager_of(self, bot["queues"])
        rows = [
            [Pairs(pairs_of(queue.dimensions), self.url("jobs", queue=queue.name))]
            for queue in dashboard.fleet.queues_of(bot["id"], pager.size, pager.offset)
        ]
        none = "No queue that it matches has arisen."
        yield Table("Serves", ["Jobs that need"], rows, none, pager)

    def _runs(self, running: list[runs.RunningAttempt]) -> Table:
        shown, pager = paged(self, running, "runs_page")
        rows = [
            [
                Link(run.id, self.url("job", run.id)),
                Link(run.task, self.url("jobs", task=run.task)),
                Badge("stopping" if run.stopping else "running"),
                units(run.devices),
                run.started_at,
            ]
            for run in shown
        ]
        columns = ["Job", "Task", "State", "Holds", "Started"]
        return Table("Runs", columns, rows, "Nothing now.", pager)

    def _units(
        self,
        bot: ListedBot,
        running: list[runs.RunningAttempt],
        out_of_service: dict[str | None, str],
    ) -> Table:
        held = {unit for run in running for unit in pairs_of(run.devices)}
        shown, pager = paged(self, pairs_of(bot["devices"]), "units_page")
        rows = []
        for unit in shown:
            state = out_of_service.get(unit) or ("in use" if unit in held else "free")
            stop = Button("Quarantine", "quarantine", {"bot": bot["id"], "device": unit}, [_REASON])
            rows.append([unit, Badge(state), None if state == "quarantined" else stop])
        return Table("Units", ["Unit", "State", ""], rows, "", pager)


def out_of_service_table(page: Page, found: Sequence[OutOfServiceRow]) -> Iterator[Table]:
    """Yield the table of bots and units that are out of service, unless there are none."""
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


def _states(bot: ListedBot) -> list[Badge]:
    badges = [Badge(condition) for condition in bot_conditions(bot)]
    if bot["remote"]:
        badges.append(Badge("remote"))
    return badges


def _in_use(bot: ListedBot) -> Pairs | None:
    used, totals = bot["in_use"], bot["resources"]
    return Pairs([f"{k}: {used.get(k, 0)} of {v}" for k, v in totals.items()]) if totals else None
