"""A process that forks while its other threads hold locks."""

import subprocess
import sys
from contextlib import closing

import pytest

from bench.chaos.proxy import Proxy

# Over TCP, libpq first looks for Kerberos credentials, and that takes a lock.
FORKS_BESIDE_CONNECTS = """
import os, signal, sys, threading
import psycopg2
from taskqueues.db.watched import WatchedConnection

def connect():
    psycopg2.connect(sys.argv[1], connection_factory=WatchedConnection).close()

def keep_connecting():
    while True:
        connect()

for _ in range(4):
    threading.Thread(target=keep_connecting, daemon=True).start()
for _ in range(300):
    if not (pid := os.fork()):
        signal.alarm(20)
        connect()
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        os._exit(1)
os._exit(0)
"""

# Python discards an exception from a fork's hook, so a time limit would be lost if that yielded.
FORKS_BESIDE_A_GREENLET = """
from gevent import monkey; monkey.patch_all()
import os, gevent
from taskqueues.db.forks import delaying_forks

turns = []

def connect():
    with delaying_forks():
        while True:
            turns.append(gevent.sleep(0.001))

gevent.spawn(connect)
gevent.sleep(0.01)
before = len(turns)
if not os.fork():
    os._exit(0)
assert len(turns) == before
"""

# It forks twice, so that the grandchild inherits a lock that was made after a fork.
FORKS_BESIDE_A_PROPERTY = """
import os, signal, threading
import taskqueues.app
from {module} import cached_property

entered = threading.Event()

class Slow:
    seconds = 0
    @cached_property
    def value(self):
        entered.set()
        return threading.Event().wait(self.seconds)

class Slower(Slow):
    seconds = 600

for _ in range(2):
    entered.clear()
    threading.Thread(target=lambda: Slower().value, daemon=True).start()
    entered.wait()
    if pid := os.fork():
        os._exit(bool(os.waitpid(pid, 0)[1]))
    signal.alarm(20)
    assert Slow().value is False
os._exit(0)
"""


@pytest.mark.parametrize("module", ["functools", "kombu.utils.objects"])
def test_a_child_does_not_wait_for_the_lock_of_a_cached_property(module):
    script = FORKS_BESIDE_A_PROPERTY.format(module=module)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


def test_a_fork_does_not_yield_to_a_greenlet_that_is_connecting():
    subprocess.run([sys.executable, "-c", FORKS_BESIDE_A_GREENLET], check=True, timeout=100)


def test_the_child_can_connect_too(postgres, database_url):
    with closing(Proxy(postgres)) as proxy:
        argv = [sys.executable, "-c", FORKS_BESIDE_CONNECTS, proxy.url(database_url)]
        subprocess.run(argv, check=True, timeout=300)
