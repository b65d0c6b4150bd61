"""The `taskqueues` command."""

from taskqueues.cli import cron, cursor, roles, stack
from taskqueues.cli.root import main

for _command in (roles.migrate, roles.relay, stack.up, stack.demo, cron.cron, cursor.cursor):
    main.add_command(_command)

__all__ = ["main"]
