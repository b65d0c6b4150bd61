"""Matching jobs to the workers that can run them.

A *bot* is a worker that has *dimensions*, such as `os=mac`. A job *needs* dimensions, and all jobs
with equal needs share a queue. A *match* is a row which says that a bot can serve a queue.

Dimensions are stored as *pairs*, such as "os:mac". Needs with alternatives expand into several
*flat sets* of pairs: `os=mac|linux, gpu=a100` becomes ["gpu:a100", "os:linux"] and ["gpu:a100",
"os:mac"]. A bot matches a queue if it satisfies any one of the queue's flat sets.

Start at `satisfies.py`, which defines a match. `queues.py` and `bots.py` register the two sides,
`scans.py` stores their matches, and `tidy.py` removes what has expired. `matcher.py` is the public
API, and `probation/` keeps jobs away from broken bots.

Locks are taken in this order: bots by id, then queues by id, then matches.

- A poll that changes a bot locks it FOR UPDATE. A scan locks bots FOR SHARE and checks them again,
  so it cannot add a match for dimensions that a bot has just lost.
- Polls and scans lock a queue FOR KEY SHARE before they match it, so tidy cannot remove it in
  between.
- Tidy never waits for a bot or a queue.
- Match rows have no order of their own, so two statements can still deadlock on them. The one that
  loses is run again.
"""
