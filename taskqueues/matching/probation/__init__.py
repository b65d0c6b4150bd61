"""Probation: keeping jobs away from a bot or a unit on which they fail, while they work elsewhere.

A *unit* is one of a bot's devices, such as one phone. A *part* is either a whole bot or a unit. A
part's *streak* is the jobs that have failed on it since its last sound attempt, and its *peers*
are the other parts that serve the same queues. A part with a streak is a *suspect* if its peers
show no trouble, and goes on probation once their results confirm that. It then gets only an
occasional *trial* job, until one goes well. `docs/broken-machines.md` describes the behaviour.

The commit of a failed attempt adds to the streaks of its bot and its units (`streaks.py`). The bot
then calls `standing.py`, which is the place to start reading. That reads how the peers have done
(`evidence.py`), and applies the rules (`rules.py`).

All the state is in PostgreSQL. A job that succeeds writes nothing extra, since its row in
`ended_jobs` is evidence enough.
"""
