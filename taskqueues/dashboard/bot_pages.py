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
    Notice,
    Pairs,
    Section,
    Table,
    facts,
)
from taskqueues.dashboard.job_cells import units
from taskqueues.dashboard.page import Page, no_match, paged, pager_of
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import NotFound
from taskqueues.matching.bot_filter import BotFilter
from taskqueues.matching.identity import as_filter
from taskqueues.matching.out_of_service import OutOfServiceRow
from taskqueues.matching.report import BOT_STATES, ListedBot
from taskqueues.model.display import pairs_of
from taskqueues.model.near_miss import hint
from taskqueues.model.parsing.pairs import parse_text
from taskqueues.model.text import check_name, show
from taskqueues.ops.wording import bot_conditions
from taskqueues.store.queries import runs, search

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
                Field("state", "State", "probation, remote", list(BOT_STATES)),
            ]
        )
        has, name = self.text("has"), self.text("name")
        needs = as_filter(parse_text(has, compares=True, warn=False)) if has else None
        states = self.text("state").replace(",", " ").lower().split()
        wanted = BotFilter(needs, name, tuple(states))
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
        _node_of(self.dashboard, bot["id"], bot["node"])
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
        bot_id = check_name(path[0], "the bot's id")
        found = dashboard.fleet.bots(BotFilter(id=bot_id))
        return self._listed(dashboard, found[0]) if found else self._gone(dashboard, bot_id)

    def _gone(self, dashboard: Dashboard, bot_id: str) -> Iterator[Section]:
        node = _node_of(dashboard, bot_id, None)
        links = Link("All bots", self.url("bots")), Link("Its jobs", self.url("jobs", worker=node))
        was_shown = dashboard.bot_nodes.get(bot_id)
        if was_shown or search.find(dashboard.db, search.Filter(worker=node), 1):
            yield Heading((bot_id, Badge("gone")))
            gone = "This bot has gone: its worker has stopped, or the bot was removed."
            yield Notice("secondary", [gone])
            yield Buttons(links)
        else:
            yield Heading((bot_id,))
            yield Buttons(links)
            remedy = hint(bot_id, dashboard.fleet.ids(), "search the jobs by its worker's name")
            raise NotFound(f"the bot {show(bot_id)} has gone, or there never was one; {remedy}")

    def _listed(self, dashboard: Dashboard, bot: ListedBot) -> Iterator[Section]:
        node, which = bot["node"], {"bot": bot["id"]}
        last_node = _node_of(dashboard, bot["id"], node)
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
            "Jobs": Link("all that it has run", self.url("jobs", worker=last_node)),
            "Last seen": bot["seen_at"],
        }
        yield facts("Bot", about)
        running = runs.of_worker(dashboard.db, last_node)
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
            (each.why, Link("The last failed job", page.url("job", each.job_id)))
            if each.job_id
            else each.why,
            Button("Release", "release", {"bot": each.bot, "device": each.device or ""}),
        ]
        for each in shown
    ]
    if rows:
        yield Table("Out of service", ["Bot or unit", "State", "Since", "Why", ""], rows, "", pager)


def _node_of(dashboard: Dashboard, bot_id: str, node: str | None) -> str:
    """Remember a bot's node name, or recall it. By default, a bot's id is its node name."""
    if node:
        dashboard.bot_nodes.put(bot_id, node)
    return node or dashboard.bot_nodes.get(bot_id) or bot_id


def _states(bot: ListedBot) -> list[Badge]:
    badges = [Badge(condition) for condition in bot_conditions(bot)]
    if bot["remote"]:
        badges.append(Badge("remote"))
    return badges


def _in_use(bot: ListedBot) -> Pairs | None:
    used, totals = bot["in_use"], bot["resources"]
    return Pairs([f"{k}: {used.get(k, 0)} of {v}" for k, v in totals.items()]) if totals else None
