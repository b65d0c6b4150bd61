"""How a worker or a producer reaches PostgreSQL and Redis: directly, or through the gateway.

Start with `interface.py`, which defines `Servers`. `direct.py` implements it with the process's own
connections. `remote.py` implements it with HTTP requests to the *gateway*, a server for machines
that have no access to PostgreSQL and Redis.
"""
