"""Drawing a tree as lines of text."""

from collections.abc import Iterator
from typing import NamedTuple

from taskqueues.model.display import counted, display, duration
from taskqueues.model.messages.canvases import Shape, parts_of
from taskqueues.model.text import printable


class Line(NamedTuple):
    branches: str
    name: str
    state: str | None = None
    # Only a task has an id, and only a function's part has details.
    id: str | None = None
    details: str | None = None

    def __str__(self) -> str:
        words = [self.branches + self.name, self.state, self.id, self.details]
        return printable("  ".join(filter(None, words)))


def drawn(node: Shape, first: str = "", rest: str = "", label: str = "") -> Iterator[Line]:
    if "task" in node:
        hidden = f"{counted(node['more'], 'earlier part')} left out" if "more" in node else None
        yield Line(first + label, node["task"], node["state"], node["id"], hidden)
        children = node.get("parts", [])
    elif "kind" in node:
        yield Line(first, f"{node['kind']} {node['name']}", node["state"], details=_details(node))
        children = [node["called"]] if node.get("called") else []
    else:
        more = f", with {counted(node['more'], 'more step')} than these" if "more" in node else ""
        yield Line(first + label, next(iter(node)) + more)
        children = parts_of(node)
    for number, child in enumerate(children, 1):
        last = number == len(children)
        branch, indent = ("└─ ", "   ") if last else ("├─ ", "│  ")
        yield from drawn(child, rest + branch, rest + indent, "then " * (last and "body" in node))


def _details(part: Shape) -> str:
    when = display("", part["started_at"])
    if part["ended_at"]:
        seconds = (part["ended_at"] - part["started_at"]).total_seconds()
        when += f"  {seconds * 1000:.0f}ms" if seconds < 1 else f"  {duration(seconds)}"
    elif part["ends_by"] and part["state"] == "waiting":
        when += f"  until {display('', part['ends_by'])}"
    pruned = "(its jobs have been pruned)" if part.get("called", True) is None else None
    return "  ".join(filter(None, [when, part["error"] or part["value"], pruned]))
