"""The library's own connections to Redis. Every socket has a timeout."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

import redis
from celery import Celery
from celery.events import EventDispatcher
from kombu import Connection, Producer
from kombu.exceptions import KombuError
from kombu.pidbox import Mailbox
from kombu.transport.redis import Channel
from redis.exceptions import NoPermissionError

from taskqueues.blocking import off_loop
from taskqueues.broker.url import SENTINEL, check_broker_url
from taskqueues.db.forks import reset_after_fork
from taskqueues.errors import BrokerUnavailable, TaskQueuesError
from taskqueues.model.text import first_line

logger = logging.getLogger(__name__)
T = TypeVar("T")

_HINT_TIMEOUT = 0.4
_HINT_PAUSE = 2
# After so long without use, Redis or a proxy may have closed a connection.
_IDLE_SECONDS = 0.5
# When an ACL forbids something inside a Lua script, Redis returns a generic error, which can only
# be recognised by its text. The first wording is from Redis 7 on, and the second from before.
_DENIED_IN_SCRIPT = ("ACL failure in script", "The user executing the script")
# With a database number other than 0, a cluster fails the connection with this text, before it can
# be asked for its mode.
_SELECT_IN_CLUSTER = "SELECT is not allowed in cluster mode"
_IS_CLUSTER = (
    "Redis is in cluster mode, which is not supported; point TASKQUEUES_BROKER_URL at a Redis with "
    "`cluster-enabled no`, and use Sentinel for failover"
)


class _NotAllowed(BrokerUnavailable):
    """Redis refuses the login, or the user's ACL forbids a command, a key or a channel."""


class _ClusterMode(BrokerUnavailable):
    """A cluster rejects a command whose keys are in several hash slots, as a worker's fetch is."""


class RedisLink:
    """An open connection to Redis, which names keys and encodes messages as kombu does."""

    def __init__(self, app: Celery, channel: Channel) -> None:
        self._app = app
        self._channel = channel
        self._has_unread_answer, self._used_at = False, 0.0
        self.producer = Producer(channel, auto_declare=False)
        # Use a plain client, and add the key prefix with `key`. kombu's own client adds the prefix
        # for some commands but not for others.
        self.redis = redis.Redis(connection_pool=channel.pool)

    def key(self, name: str) -> str:
        return f"{self._channel.global_keyprefix}{name}"

    def list_key(self, queue: str, priority: int) -> str:
        step = self._channel.priority(priority)
        return self.key(f"{queue}{self._channel.sep}{step}" if step else queue)

    @property
    def priority_steps(self) -> list[int]:
        return list(self._channel.priority_steps)

    def list_keys(self, queue: str) -> list[str]:
        return [self.list_key(queue, step) for step in self._channel.priority_steps]

    def run_script(self, script: str, keys: Sequence[str], arguments: Sequence[str]) -> Any:
        """Do as `redis.eval` does, at half the cost. The caller must hold the `Broker`'s lock."""
        self.start_script(script, keys, arguments)
        return self._read_answer()

    def start_script(self, script: str, keys: Sequence[str], arguments: Sequence[str]) -> None:
        """Run a script without waiting for it. If it fails, the next call raises that error."""
        connection: Any = self._own_client.connection
        if self._has_unread_answer:
            self._read_answer()
        last_used, self._used_at = self._used_at, time.monotonic()
        if self._used_at - last_used > _IDLE_SECONDS and _was_closed(connection):
            connection.disconnect()  # sending will connect again
        # Join the pieces, or redis-py would make a system call for each.
        pieces = connection.pack_command("EVAL", script, len(keys), *keys, *arguments)
        connection.send_packed_command([b"".join(pieces)], check_health=False)
        self._has_unread_answer = True

    def _read_answer(self) -> Any:
        connection: Any = self._own_client.connection
        self._has_unread_answer = False
        return connection.read_response()

    @cached_property
    def _own_client(self) -> redis.Redis:
        return redis.Redis(connection_pool=self._channel.pool, single_connection_client=True)

    def send_event(self, kind: str, fields: Mapping[str, object]) -> None:
        self._events.publish(kind, fields, self.producer)

    def send_events(self, events: Sequence[Mapping[str, object]]) -> None:
        """Publish complete task events in one message, as Celery's workers do."""
        self.producer.publish(
            events,
            exchange=self._events.exchange.name,
            routing_key="task.multi",
            declare=[self._events.exchange],
            serializer=self._events.serializer,
            delivery_mode=self._events.delivery_mode,
        )

    @cached_property
    def _events(self) -> EventDispatcher:
        # The dispatcher only formats events. As when Celery sends `task-sent`, it has no connection
        # of its own, and publishes through the producer that it is given.
        return self._app.events.Dispatcher(enabled=False)

    @property
    def mailbox(self) -> Mailbox:
        """The channel of Celery's remote control, on this connection."""
        return self._app.control.mailbox(self._channel.connection.client)

    def tell_workers(self, command: str, **arguments: object) -> None:
        """Broadcast a command to all workers.

        `app.control` does the same, but would block forever if Redis stopped responding.
        """
        self.producer.publish(
            {"method": command, "arguments": arguments},
            exchange=self._app.control.mailbox.exchange.name,
            declare=[self._app.control.mailbox.exchange],
            serializer="json",
        )


def _was_closed(connection: Any) -> bool:
    """An idle connection has nothing to read, unless the other side has closed it."""
    try:
        return bool(connection.can_read())
    except (redis.ConnectionError, OSError):
        return True


class Broker:
    """A Redis connection that opens on first use and after an error. Threads take turns on it."""

    def __init__(self, app: Celery, timeout: float) -> None:
        self._app = app
        self._timeout = timeout
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._link: RedisLink | None = None

    @contextmanager
    def link(self) -> Iterator[RedisLink]:
        with self._lock:
            try:
                self._link = self._link or self._connect()
                yield self._link
            except (redis.RedisError, KombuError, OSError) as error:
                self.close()
                raise _unavailable(error.__cause__ or error) from error

    def check_supported(self) -> None:
        """Raise if the URL is wrong or Redis is a cluster. An outage is no reason to raise."""
        try:
            self.ping()
        except _ClusterMode:
            raise
        except BrokerUnavailable:
            return
        self.close()

    def ping(self) -> None:
        with self.link() as link:
            link.redis.ping()

    def trouble(self) -> str | None:
        """Test whether a message could be published now. Return the error's text if not."""
        try:
            with self.link() as link:
                # An ACL can forbid keys, scripts and channels separately, so try all three.
                probe = link.key("taskqueues:probe")
                link.redis.set(probe, 1, px=1000)
                link.redis.eval("return 1", 0)
                link.redis.publish(probe, "")
        except TaskQueuesError as error:
            return str(error)
        return None

    def close(self) -> None:
        with self._lock:
            connection, self._connection, self._link = self._connection, None, None
            if connection is not None:
                with suppress(redis.RedisError, OSError):
                    connection.release()

    def _connect(self) -> RedisLink:
        check_broker_url(self._app)
        self._connection = self._app.connection_for_write(
            transport_options={
                "socket_timeout": self._timeout,
                "socket_connect_timeout": self._timeout,
                "retry_on_timeout": False,
                "max_connections": 10_000,  # each thread that waits for a result holds one
            }
        )
        # With several broker URLs, each retry tries the next one, so allow one try for each.
        # Sentinel URLs need no retries, since one try asks all the sentinels.
        urls = [url for url in self._connection.alt if not url.startswith(SENTINEL)]
        self._connection.ensure_connection(
            max_retries=len(urls[1:]), interval_start=0, interval_max=0
        )
        link = RedisLink(self._app, self._connection.default_channel)
        if _is_cluster(link.redis):
            self.close()
            raise _ClusterMode(_IS_CLUSTER)
        return link


def _is_cluster(client: Any) -> bool:
    """Ask with HELLO, which no ACL can forbid, unlike INFO and CLUSTER."""
    try:
        answer = client.execute_command("HELLO")
    except redis.ResponseError:  # a proxy may not know the command
        return False
    # The answer is a map in RESP3, and a flat list of names and values in RESP2.
    fields = (
        answer if isinstance(answer, dict) else dict(zip(answer[::2], answer[1::2], strict=True))
    )
    return fields.get(b"mode", fields.get("mode")) in (b"cluster", "cluster")


def _unavailable(cause: BaseException) -> BrokerUnavailable:
    # For a pipeline, redis-py's message starts with the whole command, which can contain a job's
    # arguments. Keep only the error that follows it.
    said = first_line(Exception(str(cause).rpartition("caused error: ")[2]))
    if _SELECT_IN_CLUSTER in said:
        return _ClusterMode(_IS_CLUSTER)
    if isinstance(cause, redis.AuthenticationError):
        return _NotAllowed(
            f"Redis refuses the login ({said}); "
            "check the user and the password in TASKQUEUES_BROKER_URL"
        )
    if isinstance(cause, NoPermissionError) or any(words in said for words in _DENIED_IN_SCRIPT):
        return _NotAllowed(
            f"the Redis user lacks a right ({said}); "
            "give it the ACL that the deployment guide lists"
        )
    if isinstance(cause, redis.ResponseError):
        return BrokerUnavailable(
            f"Redis refuses writes ({said}); check that it has free memory and is the primary"
        )
    return BrokerUnavailable(
        f"Redis is unavailable ({first_line(cause)}); "
        "check that it runs and that TASKQUEUES_BROKER_URL is right"
    )


class Hints(Broker):
    """A connection for optional work, such as telling a waiting client that its result is ready.

    It has a short timeout. After a failure it skips all work for a few seconds, so that a Redis
    outage does not slow its callers down.
    """

    def __init__(self, app: Celery, timeout: float = _HINT_TIMEOUT) -> None:
        super().__init__(app, timeout)
        self._paused_until = 0.0
        self._has_warned = False

    @off_loop
    def attempt(self, work: Callable[[RedisLink], T]) -> T | None:
        """Call `work` and return its result, or return None if Redis is unavailable."""
        with self._lock:
            if time.monotonic() < self._paused_until:
                return None
            try:
                with self.link() as link:
                    return work(link)
            except TaskQueuesError as error:
                # An outage ends by itself, but a bad login, an ACL or cluster mode does not.
                # Without a warning, everything would stay slow and nobody would know why.
                if isinstance(error, _NotAllowed | _ClusterMode) and not self._has_warned:
                    self._has_warned = True
                    logger.warning("Polling PostgreSQL instead of using Redis: %s", error)
                self._paused_until = time.monotonic() + _HINT_PAUSE
                return None
