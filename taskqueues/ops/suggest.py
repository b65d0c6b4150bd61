"""Suggestions for operators: commands that they can paste, and corrections of mistyped names."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from taskqueues.db.sql import Sql
from taskqueues.matching.routes import is_routed
from taskqueues.matching.satisfies import example_for, parts_of
from taskqueues.model.comparisons import RESOURCE
from taskqueues.model.display import spelled
from taskqueues.model.near_miss import nearest
from taskqueues.store.queries.search import names_in_use

# The placeholder for the app in a suggested command, if the operator gave no `-A`.
UNKNOWN_APP = "YOUR_APP"
# The placeholder for an event's value. An event cannot be taken back, so this is not valid JSON,
# and a command that is pasted unchanged is refused.
VALUE_TO_FILL_IN = "YOUR_JSON_VALUE"


# The names in use, keyed by the filter that accepts them: task, queue, worker or tags.
Names = Mapping[str, list[str]]


@dataclass(frozen=True)
class Commands:
    """Builds shell commands for this app, quoted so that they can be pasted as they are."""

    app_path: str = UNKNOWN_APP

    def ours(self, *argv: str) -> str:
        app = () if self.app_path == UNKNOWN_APP else ("-A", self.app_path)
        return shlex.join(["taskqueues", *app, *argv])

    def jobs(self, verb: str, *words: str, options: Sequence[str] = ()) -> str:
        dashes = ["--"] if any(word.startswith("-") for word in words) else []
        return self.ours("jobs", verb, *options, *dashes, *words)

    def celery(self, *argv: str) -> str:
        return shlex.join(["celery", "-A", self.app_path, *argv])

    def worker(self, purpose: str, *flags: str) -> str:
        """Return a command that starts a worker under a node name of its own.

        With Celery's default node name, it would have the same id as another worker on its host.
        """
        label = re.sub(r"[^a-z0-9]+", "-", purpose.lower())[:20].strip("-") or "worker"
        digest = hashlib.sha256(repr(flags).encode()).hexdigest()[:4]
        return self.celery("worker", "-n", f"{label}-{digest}@%h", *flags)

    def worker_for(self, flat: Sequence[str]) -> str:
        """Return a command that starts a worker with these dimensions.

        For a comparison such as `vram>=24` it picks a value that matches, which the operator should
        replace with the machine's real one.
        """
        has, flags = example_for(flat), []
        for name, _, value in map(parts_of, has):
            flag = "--resource" if name.startswith(RESOURCE) else "--dimension"
            flags += [flag, f"{name.removeprefix(RESOURCE)}={value}"]
        return self.worker("-".join(parts_of(p)[2] for p in has if p != "pool:default"), *flags)


def find_names(sql: Sql, registered_tasks: Iterable[str]) -> Names:
    found = names_in_use(sql)
    found["task"] += registered_tasks
    found["queue"] = [name for name in found["queue"] if not is_routed(name)]
    return {field: sorted(set(filter(None, names))) for field, names in found.items()}


def near_misses(names: Names, filters: Mapping[str, object]) -> dict[str, str]:
    """For each filter whose value is not a known name, return the name that was probably meant."""
    found = {}
    for field, known in names.items():
        given = filters.get(field)
        typed = spelled(given) if isinstance(given, Mapping) else given
        # We only suggest a correction for a single tag, not for a list of them.
        is_one = isinstance(typed, str) and (field != "tags" or typed.count("=") == 1)
        if is_one and typed and typed not in known and (meant := nearest(str(typed), known)):
            found[field] = meant
    return found
