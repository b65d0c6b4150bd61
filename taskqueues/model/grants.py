"""Grants: the permissions of a gateway token.

These tokens are the API keys of remote producers and workers. They are unrelated to the token that
identifies an attempt.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.model.parsing.durations import DAY
from taskqueues.model.text import show

# If a token has no tags of its own, its jobs get this tag with the token's name as the value. The
# token can then see only the jobs that it has sent.
SENDER_TAG = "token"
# A remote bot's id is "<token name>/<the id that the bot gave>".
SEPARATOR = "/"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Grant(NamedTuple):
    name: str
    # The tasks that the token may send. A trailing * is a wildcard, as in "shop.*".
    tasks: list[str]
    # The pools whose jobs the token's workers may claim.
    pools: list[str]
    tags: dict[str, str]
    created_at: datetime | None = None
    expires_at: datetime | None = None
    # The pools to which it may send jobs, and the keys of the further tags that it may set.
    send_pools: Sequence[str] = ()
    may_tag: Sequence[str] = ()
    # The most urgent priority that it may ask for. With None, that is each task's own.
    priority: int | None = None
    any_resources: bool = False
    max_waiting: int = 1_000_000
    max_bots: int = 10_000
    max_queues: int = 1000
    # The most seconds for which its workers may put a job off.
    max_park: float = 30 * DAY
    # The longest time limit that it may give a task of which the gateway knows none.
    time_limit: float | None = None
    # The value of its `SENDER_TAG`, if an earlier token of the same name has used the name itself.
    alias: str | None = None

    @property
    def sender(self) -> str:
        return self.alias or self.name

    @property
    def scope(self) -> dict[str, str]:
        """The tags that the token adds to each job it sends. It sees only jobs that have them."""
        return self.tags or {SENDER_TAG: self.sender}

    @property
    def task_patterns(self) -> list[str]:
        """Its tasks, for SQL's LIKE."""
        escaped = (re.sub(r"[\\%_]", r"\\\g<0>", task) for task in self.tasks)
        return [f"{task[:-1]}%" if task.endswith("*") else task for task in escaped]

    def names(self, task: str) -> bool:
        """Return whether the token may send this task."""
        return any(task.startswith(x[:-1]) if x.endswith("*") else task == x for x in self.tasks)

    def scope_within(self, job_tags: dict[str, str] | None) -> dict[str, str]:
        """Return the tags for the jobs that a remote worker sends while it runs a job.

        They are the running job's tags plus the token's. Raise `Forbidden` if the two conflict.
        """
        for key, value in self.tags.items():
            if (job_tags or {}).get(key, value) != value:
                raise Forbidden(f"this token may send nothing for a job whose tag {key!r} differs")
        return (job_tags or {}) | self.tags

    def bot_id(self, own: str) -> str:
        return f"{self.name}{SEPARATOR}{own}"

    def owns(self, bot_id: str) -> bool:
        return bot_id.startswith(self.bot_id(""))


def check_token_name(name: str) -> str:
    if _NAME.fullmatch(name):
        return name
    raise TaskQueuesError(
        f"the token's name is {show(name)}; "
        "give 1 to 64 ASCII letters, digits and characters of '_.-'"
    )
