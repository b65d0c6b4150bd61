"""The pages of queues and bots."""

from collections.abc import Iterator

from taskqueues.errors import DatabaseUnavailable
from taskqueues.matching.bot_filter import BotFilter
from taskqueues.matching.identity import as_filter
from taskqueues.matching.report import BOT_COUNT_LIMIT, ListedBot
from taskqueues.model.display import display, duration, pairs_of
from taskqueues.model.parsing import parse_text
from taskqueues.model.text import check_name
from taskqueues.ops.bot_words import conditions
from taskqueues.ops.flower.cells import (
    Badge,
    Button,
    Buttons,
    Chart,
    Code,
    Heading,
    Link,
    Notice,
    Pairs,
    Prose,
    Section,
    Table,
    Totals,
)
from taskqueues.ops.flower.job_page import NO_QUEUE, units
from taskqueues.ops.flower.out_of_service import out_of_service_table
from taskqueues.ops.flower.page import Page
from taskqueues.ops.flower.site import Site
from taskqueues.ops.snapshot import ServedQueue, with_workers
from taskqueues.store.queries import runs

_MOST_RUNNING = 100


class QueuesPage(Page):
    tab = "queues"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        snapshot = site.sampler.latest()
        if snapshot is None:
            raise DatabaseUnavailable(site.sampler.trouble or "The queues are being counted.")
        for role in snapshot.roles.needed(site.commands):
            if not role.alive:
                yield Notice(
                    "danger", [(f"No {role.name} is running. Start one:", Code(role.remedy))]
                )
        for relay in snapshot.roles.failing_relays():
            yield Notice("danger", [f"A relay is failing {relay}"])
        totals = snapshot.totals()
        yield Totals(
            {
                **{
                    name.title(): totals[name]
                    for name in ("waiting", "unserved", "held", "running")
                },
                **({"Stopping": totals["stopping"]} if totals["stopping"] else {}),
                "Oldest wait": duration(totals["oldest_wait_seconds"]),
                "Live bots": totals["live_bots"],
                **{
                    f"{state.title()} bots": Link(count, self.url("bots"))
                    for state, count in snapshot.bots_amiss.items()
                    if count
                },
                "Recent backlog": Chart([*site.sampler.history(), totals["waiting"]]),
            }
        )
        yield from out_of_service_table(self, snapshot.out_of_service)
        queues = with_workers(site.fleet, snapshot.roles, self.page_of(snapshot.queues))
        yield Table(
            f"Queues at {display('', snapshot.taken_at)}",
            [
                "Needs",
                "Served by",
                "Waiting",
                "Held",
                "Running",
                "Delayed",
                "Oldest wait",
                "Backlog",
            ],
            [self._row(site, queue) for queue in queues],
            "No queue has arisen yet.",
        )

    def _row(self, site: Site, queue: ServedQueue) -> list[object]:
        jobs = self.url("jobs", queue=queue.name or NO_QUEUE)
        plain = Link(f"queue {queue.name}" if queue.name else "a slice, once due", jobs)
        workers = f"{queue.workers}{'+' * (queue.workers == BOT_COUNT_LIMIT)}"
        bots = (Link(bot_id, self.url("bot", bot_id)) for bot_id in queue.some_bots)
        silent = [Badge(f"silent: {queue.silent}", self.url("bots"))] if queue.silent else []
        nobody = Badge("unserved" if queue.waiting else "nobody")
        return [
            Pairs(pairs_of(queue.dimensions), jobs) if queue.dimensions else plain,
            (workers, *silent, *bots) if queue.served else nobody,
            Link(queue.waiting, jobs),
            Link(queue.held, self.url("limits")) if queue.held else 0,
            queue.running,
            queue.delayed,
            display("_seconds", queue.oldest_wait_seconds),
            Chart([*site.sampler.history(queue.name), queue.waiting]),
        ]


class BotsPage(Page):
    tab, form = "bots", "bots"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        yield from out_of_service_table(self, site.fleet.out_of_service())
        has = self.text("has")
        bots = site.fleet.bots(
            BotFilter(as_filter(parse_text(has, compares=True, warn=False)) if has else None),
            **self.window,
        )
        rows = [
            [
                Link(bot["id"], self.url("bot", bot["id"])),
                (*_states(bot), *filter(None, [bot["quarantine_reason"]])),
                Pairs(pairs_of(bot["dimensions"])),
                _runs(bot),
                _in_use(bot),
                bot["queues"],
                bot["seen_at"],
            ]
            for bot in self.paged(bots)
        ]
        none = "No bot has those." if has else "No bot. A worker becomes one with --dimension."
        yield Table(
            "Bots", ["Bot", "State", "Has", "Runs", "In use", "Queues", "Last seen"], rows, none
        )


class BotPage(Page):
    tab = "bots"

    def sections(self, site: Site, *path: str) -> Iterator[Section]:
        bot = site.fleet.bot(check_name(path[0], "the bot's id"))
        node, which = bot["node"], {"bot": bot["id"]}
        yield Heading((bot["id"], *_states(bot)))
        if bot["state"] == "quarantined":
            # Once a stopped bot is released, it has no page to come back to.
            back = {} if bot["seen_at"] else {"back": self.url("bots")}
            yield Buttons((Button("Release", "release", which | back),))
        else:
            yield Buttons((Button("Quarantine", "quarantine", which, {"reason": "Reason"}),))
        yield from out_of_service_table(self, site.fleet.out_of_service([bot["id"]]))
        facts = {
            "has": Pairs(pairs_of(bot["dimensions"]), most=None),
            "in use": _in_use(bot),
            "only for": bot["only_for"],
            "worker": node and Link(node, self.reverse_url("worker", node)),
            "jobs": node and Link("all that it has run", self.url("jobs", worker=node)),
            "last seen": bot["seen_at"],
            "last rescan": (bot["rescan_finished_at"], bot["rescan_reason"]),
            "quarantined for": Prose(bot["quarantine_reason"]),
        }
        yield Table("Bot", [], list(facts.items()))
        jobs = [
            [
                Link(run.id, self.url("job", run.id)),
                Link(run.task, self.url("jobs", task=run.task)),
                Badge("stopping" if run.stopping else "running"),
                units(run.devices),
                run.started_at,
            ]
            for run in runs.of_worker(site.db, node or bot["id"], _MOST_RUNNING)
        ]
        yield Table("Runs", ["Job", "Task", "State", "Holds", "Started"], jobs, "Nothing now.")
        rows = [
            [Pairs(pairs_of(queue.dimensions), self.url("jobs", queue=queue.name))]
            for queue in self.paged(site.fleet.queues_of(bot["id"], **self.window))
        ]
        yield Table("Serves", ["Jobs that need"], rows, "No queue that it matches has arisen.")


def _states(bot: ListedBot) -> list[Badge]:
    return list(map(Badge, conditions(bot)))


def _runs(bot: ListedBot) -> tuple[object, ...]:
    if bot["stopping"]:
        return bot["running"], Badge(f"stopping: {bot['stopping']}")
    return (bot["running"],)


def _in_use(bot: ListedBot) -> Pairs | None:
    used, totals = bot["in_use"], bot["resources"]
    return Pairs([f"{k}: {used.get(k, 0)} of {v}" for k, v in totals.items()]) if totals else None
