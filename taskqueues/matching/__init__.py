"""Private: queues, bots and the matches between them.

The lock order is bots by id, then queues by id, then matches. A poll that changes a bot locks it
for update. A scan locks bots for share and checks them again, so it cannot add a match for
dimensions that a bot has lost. Both lock a queue for key share before matching it, so tidy cannot
remove it in between. Tidy never waits for a bot or a queue. Match rows have no order of their own,
so two statements can still deadlock on them, and the loser is run again.
"""
