"""A bot's condition, in the same words for the commands and the pages."""

from taskqueues.matching.report import ListedBot
from taskqueues.model.display import duration
from taskqueues.model.text import show


def conditions(bot: ListedBot) -> list[str]:
    found = states(bot["state"], bot["silent_seconds"])
    if bot["draining"] and bot["state"] != "draining":
        found.append("draining")
    return found if bot["seen_at"] else [*found, "stopped"]


def states(state: str, silent_seconds: float | None) -> list[str]:
    if not silent_seconds or state == "dead":
        return [state]
    silent = f"silent for {duration(silent_seconds)}"
    return [silent] if state == "live" else [state, silent]


def bot_or_unit(bot_id: str, device: str | None) -> str:
    return f"{show(device)} of {show(bot_id)}" if device else show(bot_id)
