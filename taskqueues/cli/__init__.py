"""The `taskqueues` command."""

from taskqueues.cli import roles, stack
from taskqueues.cli.root import main

for _command in (roles.migrate, roles.relay, stack.up, stack.demo):
    main.add_command(_command)

__all__ = ["main"]
