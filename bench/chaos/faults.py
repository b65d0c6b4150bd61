"""The faults. Each touches only a process or a server that this run started."""

import os
import random
import re
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

import click
import psutil
import psycopg2
import redis

from bench.chaos import trouble
from bench.chaos.proxy import Proxy
from taskqueues.local.child import Child
from taskqueues.local.servers import Postgres
from taskqueues.local.stack import Stack

_AT_ONCE = 3
# Its jobs get 10 seconds to clean up, and a server that it needs may be away meanwhile.
_EXIT_SECONDS = 60


class Saboteur:
    def __init__(
        self,
        stack: Stack,
        proxy: Proxy,
        standby: Postgres,
        seed: int,
        lease: float,
        only: tuple[str, ...],
    ) -> None:
        assert stack.postgres
        assert stack.redis
        self._servers: list[Child] = [stack.postgres, stack.redis]
        self._postgres, self._redis = stack.postgres, stack.redis
        self._proxy, self._standby = proxy, standby
        self._roles = stack.roles
        parts = [*self._roles, *self._servers * 5]
        self._targets = [part for part in parts if part.name.startswith(only or "")]
        if not self._targets:
            raise click.UsageError(f"--only takes any of {sorted({part.name for part in parts})}")
        self._random = random.Random(seed)
        self._lease = lease
        self._hurt: dict[Child, tuple[float, Callable[[], None]]] = {}
        self.done: Counter[str] = Counter()
        self.unexpected_exits: list[str] = []
        self.hung: list[str] = []

    def strike(self) -> None:
        """Do one fault, unless the chosen part is already suffering from another."""
        part = self._random.choice(self._targets)
        faults: list[Callable[[Child, float], None]] = [self._kill, self._freeze, self._restart]
        if part is self._redis:
            faults += [self._wipe, self._drop_message, self._repeat_message, self._fill]
        elif part is self._postgres:
            faults += [self._exhaust, self._fail_over, self._silence, self._time_out]
        elif "worker" in part.argv:
            faults += [self._shut_down_cold]
        fault = self._random.choice(faults)
        seconds = self._random.uniform(0.2, 2.5 * self._lease)
        if part not in self._hurt and part.alive and len(self._hurt) < _AT_ONCE:
            # It may be starting, or have no message.
            with suppress(redis.RedisError, psycopg2.OperationalError, IndexError):
                fault(part, seconds)
                self.done[f"{fault.__name__[1:]} {part.name.rstrip('12')}"] += 1

    @property
    def has_healed_all(self) -> bool:
        return not self._hurt

    def heal(self) -> None:
        for part, (when, cure) in list(self._hurt.items()):
            if time.monotonic() >= when:
                del self._hurt[part]
                cure()
        # As a supervisor would. A role refuses to start while a server is away, and only then.
        for part in (*self._servers, *self._roles):
            if part not in self._hurt and not part.alive:
                refused = re.search(r"\bError: \w+ is unavailable", part.output())
                if part in self._roles and not refused:
                    self.unexpected_exits.append(str(part.failure("exited")))
                part.start()

    def _kill(self, part: Child, seconds: float) -> None:
        _signal(_family(part), signal.SIGKILL)
        part.wait(10)
        self._hurt[part] = time.monotonic() + seconds / 2, part.start

    def _freeze(self, part: Child, seconds: float) -> None:
        family = _family(part)
        self._hurt[part] = time.monotonic() + seconds, lambda: _signal(family, signal.SIGCONT)

    def _restart(self, part: Child, seconds: float) -> None:
        def start_again() -> None:
            part.kill()
            part.start()

        part.ask_to_stop()
        self._hurt[part] = time.monotonic() + max(seconds, 2), start_again

    def _shut_down_cold(self, part: Child, seconds: float) -> None:
        os.kill(part.pid, signal.SIGQUIT)
        deadline = time.monotonic() + _EXIT_SECONDS

        def start_once_gone() -> None:
            if part.alive and time.monotonic() < deadline:
                self._hurt[part] = time.monotonic(), start_once_gone
                return
            if part.alive:
                self.hung.append(str(part.failure(f"was alive {_EXIT_SECONDS} s after SIGQUIT")))
            part.kill()
            part.start()

        self._hurt[part] = time.monotonic() + seconds, start_once_gone

    def _exhaust(self, part: Child, seconds: float) -> None:
        self._lasting(part, seconds, trouble.no_free_connection(self._postgres.url()))

    def _time_out(self, part: Child, seconds: float) -> None:
        url = self._postgres.url()
        self._lasting(part, seconds + 1, trouble.statement_timeout(url), trouble.locked_jobs(url))

    def _fill(self, part: Child, seconds: float) -> None:
        self._lasting(part, seconds, trouble.full(self._redis))

    def _lasting(self, part: Child, seconds: float, *all_of: AbstractContextManager[None]) -> None:
        with ExitStack() as undo:
            for each in all_of:
                undo.enter_context(each)
            self._hurt[part] = time.monotonic() + seconds, undo.pop_all().close

    def _fail_over(self, part: Child, seconds: float) -> None:
        self._proxy.switch_to(self._standby)
        self._hurt[part] = time.monotonic() + seconds, lambda: self._proxy.point_at(self._postgres)

    def _silence(self, _part: Child, _seconds: float) -> None:
        self._proxy.silence()

    def _wipe(self, _part: Child, _seconds: float) -> None:
        with self._redis.client() as client:
            client.flushall()

    def _drop_message(self, _part: Child, _seconds: float) -> None:
        with self._redis.client() as client:
            key, message = self._some_message(client)
            client.execute_command("LREM", key, 1, message)

    def _repeat_message(self, _part: Child, _seconds: float) -> None:
        with self._redis.client() as client:
            key, message = self._some_message(client)
            client.rpush(key, *[message] * 10)

    def _some_message(self, client: redis.Redis) -> tuple[bytes, bytes]:
        key = self._random.choice(sorted(client.scan_iter(_type="list")))
        message = self._random.choice(client.lrange(key, 0, 50))
        assert isinstance(message, bytes)
        return key, message


def _family(part: Child) -> list[psutil.Process]:
    """Stop a process, so that it starts no more children, and then stop those."""
    root = psutil.Process(part.pid)
    root.suspend()
    family = [root, *root.children(recursive=True)]
    _signal(family, signal.SIGSTOP)
    return family


def _signal(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
