"""The gateway: an HTTP server for remote workers and producers that hold only a token.

Clients are not trusted, and send only plain data. The gateway itself builds the jobs that a client
submits, chooses the jobs that a remote worker gets, and commits each outcome with everything that
follows from it. It keeps nothing in memory that cannot be lost, so any gateway can serve any
request.

Start with `api.py`. Each request passes `guard.py`, is validated by `bodies.py`, and reaches one of
two sets of routes:

- `producer_routes.py` submits jobs (`signatures.py`), reports on them, and changes them
  (`changes.py`).
- `worker_routes.py` claims jobs (`claims.py`, `remote_bot.py`, `waiting.py`), renews them
  (`renewals.py`), stores what they report (`attempts.py`), and ends them (`outcomes.py`).

Three modules decide what a token may do: `rights.py` what it may send, `sight.py` what it may see
and change, and `quotas.py` how much.
"""

from importlib.util import find_spec


def is_installed() -> bool:
    """Return True if the packages of the `gateway` extra are installed."""
    return bool(find_spec("fastapi") and find_spec("uvicorn"))
