"""Run one pool: `python -m workers POOL [celery worker options]`."""

import sys

from workers import app
from workers.pools import POOLS

if __name__ == "__main__":
    name, *options = sys.argv[1:] or [""]
    if name not in POOLS:
        sys.exit(f"usage: python -m workers {{{','.join(POOLS)}}} [celery worker options]")
    app.worker_main([*POOLS[name].worker_arguments(name), *options])
