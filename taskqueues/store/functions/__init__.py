"""Workflows that are written as functions: their saved parts, their waits, and their waking.

A task can wait for a call, a time or an event without occupying a worker. It commits a row of
`saved` that describes the *wait*, and a row of `awaited` for each thing that can end it. Then it
suspends itself: the job becomes pending, with a due time in the future. Whatever may end a wait,
such as an event, commits a row of `wakeups` in the same transaction. A relay reads that row and
makes the waiting jobs due. The task then runs again from the top, and checks whether its wait is
over, so a needless wake-up does no harm.

No wake-up is missed, because the suspension also checks whether the wait is over:

- If the relay does not see the wait, the wait was committed after the event. The suspension comes
  later still, and so sees the event.
- If the relay sees the wait, it locks the job's row. Either the job is already suspended, and the
  relay makes it due, or the suspension comes afterwards and sees the event.

Start with `requests.py`. `model/saved.py` defines the terms, and `running/functions/` is the
worker's side.
"""
