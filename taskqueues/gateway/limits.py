"""The limits on a request. `docs/gateway.md` states them."""

MAX_BODY_BYTES = 4 * 2**20
# A job's arguments may be nested 100 deep, and a canvas adds some levels around them.
MAX_DEPTH = 120
BODY_SECONDS = 30
MAX_WAIT = 60
MAX_TASKS_IN_A_CALL = 2000
MAX_COPIED_BYTES = 32 * 2**20
MAX_ATTEMPTS_IN_A_CLAIM = 64
MAX_LISTED = 1000
