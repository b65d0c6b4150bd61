"""A process that forks while its other threads are connecting to PostgreSQL."""

import subprocess
import sys
from contextlib import closing

from bench.chaos.proxy import Proxy

# Over TCP, libpq first looks for Kerberos credentials, and that takes a lock.
FORKS_BESIDE_CONNECTS = """
import os, signal, sys, threading
import psycopg2
from taskqueues.db.watchdog import WatchedConnection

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


def test_the_child_can_connect_too(postgres, database_url):
    with closing(Proxy(postgres)) as proxy:
        argv = [sys.executable, "-c", FORKS_BESIDE_CONNECTS, proxy.url(database_url)]
        subprocess.run(argv, check=True, timeout=300)
