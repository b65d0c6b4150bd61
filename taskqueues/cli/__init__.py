"""The `taskqueues` command.

Start with `root.py`, which loads the user's app. `arguments.py` and `output.py` hold the shared
options and printing. Every other module defines the subcommands that its docstring names.
"""

from taskqueues.cli import (
    bots,
    cron,
    cursor,
    flow,
    gateway,
    jobs,
    overview,
    roles,
    stack,
    stats,
    submit,
)
from taskqueues.cli.root import main

for _command in (
    *(roles.migrate, roles.relay, roles.flower, stack.up, stack.demo),
    *(overview.status, overview.alive, overview.queues, overview.explain),
    *(overview.scale, overview.tidy, stats.stats),
    *(bots.bots, jobs.jobs, submit.submit, cron.cron, cursor.cursor),
    *(flow.pause, flow.resume, flow.limits, gateway.gateway, gateway.tokens),
):
    main.add_command(_command)

__all__ = ["main"]
