"""Which roles are alive, and what to start if one is not."""

import socket
from dataclasses import dataclass

from taskqueues.db.sql import Sql
from taskqueues.ops.suggest import Commands
from taskqueues.store import presence, tokens
from taskqueues.store.system import SYSTEM_QUEUES

SYSTEM_WORKER = "system worker"


@dataclass(frozen=True)
class Role:
    name: str
    alive: int
    remedy: str


class Roles:
    def __init__(self, sql: Sql) -> None:
        self._reports = presence.alive(sql)
        self._has_tokens = tokens.any_valid(sql)

    def count(self, role: str, *, on_this_host: bool = False) -> int:
        reports = [row for row in self._reports if row.role == role]
        return sum(not on_this_host or row.host == socket.gethostname() for row in reports)

    def failing_relays(self) -> list[str]:
        relays = (each for each in self._reports if each.role == presence.RELAY)
        return [f"on {each.host}, {each.trouble}" for each in relays if each.trouble]

    def consumers(self, queue: str) -> int:
        return sum(queue in row.queues for row in self._reports)

    def needed(self, commands: Commands) -> list[Role]:
        """Return the roles without which the system does not work. Any token needs a gateway."""
        workers = {queue: self.consumers(queue) for queue in SYSTEM_QUEUES}
        unserved = ",".join(queue for queue, count in workers.items() if not count)
        gateway = Role("gateway", self.count(presence.GATEWAY), commands.ours("gateway"))
        return [
            Role("relay", self.count(presence.RELAY), commands.ours("relay")),
            Role("beat", self.count(presence.BEAT), commands.celery("beat")),
            Role(SYSTEM_WORKER, min(workers.values()), commands.worker("system", "-Q", unserved)),
            *([gateway] if self._has_tokens or gateway.alive else []),
        ]
