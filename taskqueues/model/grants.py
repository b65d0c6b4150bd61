"""What a token of the gateway allows."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from taskqueues.errors import Forbidden, TaskQueuesError
from taskqueues.model.tags import check_tags
from taskqueues.model.text import show

# A token without tags of its own puts its name into this tag, and so sees only what it has sent.
SENDER_TAG = "token"
# A remote bot's id is its token's name, this, and its own.
SEPARATOR = "/"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Grant(NamedTuple):
    name: str
    # The tasks that it may send. A name that ends in * stands for all that start like it.
    tasks: list[str]
    # The pools whose jobs it may take.
    pools: list[str]
    tags: dict[str, str]
    created_at: datetime | None = None
    expires_at: datetime | None = None

    @property
    def scope(self) -> dict[str, str]:
        """The tags of all that it sends, and of all that it can see."""
        return self.tags or {SENDER_TAG: self.name}

    def names(self, task: str) -> bool:
        return any(task.startswith(x[:-1]) if x.endswith("*") else task == x for x in self.tasks)

    def scope_within(self, job_tags: dict[str, str] | None) -> dict[str, str]:
        """Return the tags of what one of its bots sends for a job: the job's and the token's."""
        for key, value in self.tags.items():
            if (job_tags or {}).get(key, value) != value:
                raise Forbidden(f"this token may send nothing for a job whose tag {key!r} differs")
        return (job_tags or {}) | self.tags

    def bot_id(self, own: str) -> str:
        return f"{self.name}{SEPARATOR}{own}"

    def owns(self, bot_id: str) -> bool:
        return bot_id.startswith(self.bot_id(""))


def with_scope(scope: dict[str, str], tags: Mapping[str, object]) -> dict[str, str]:
    """Add the scope to the tags that a client has given."""
    given = check_tags(tags)
    for key, value in given.items():
        if value != scope.get(key, None if key == SENDER_TAG else value):
            raise Forbidden(f"this token may not set the tag {key!r} to {show(value)}")
    return given | scope


def check_token_name(name: str) -> str:
    if _NAME.fullmatch(name):
        return name
    raise TaskQueuesError(
        f"the token's name is {show(name)}; "
        "give 1 to 64 ASCII letters, digits and characters of '_.-'"
    )
