"""Interrupt a statement as the watchdog does, and print the error that it gets. Run under Wine."""

import os
import threading

import psycopg2

from taskqueues.db.watched import shut_down_socket

connection = psycopg2.connect(os.environ["TASKQUEUES_DATABASE_URL"])
threading.Timer(1, shut_down_socket, [connection]).start()
try:
    connection.cursor().execute("SELECT pg_sleep(20)")
except psycopg2.Error as error:
    print("interrupted:", repr(error))
