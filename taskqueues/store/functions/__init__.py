"""Workflows as functions: what their jobs wait for, and how they are woken.

A wait is a row of `saved`, which its job commits before it suspends itself. The job is then pending
with a due time in the future. Whatever may end a wait commits a row of `wakeups` with it, and a
relay makes the waiting jobs due. A job that runs again asks whether its wait is over, so waking it
for nothing does no harm.

No wake-up is missed. If the relay does not see the wait, the wait was committed after the event,
and so the job's suspension sees the event. If it does, it locks the job's row, and either finds the
job pending, or comes before a suspension that again sees the event.
"""
