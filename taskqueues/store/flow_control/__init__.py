"""Flow control: limits, fair shares and pauses, which decide when a due job may start.

- A *limit* caps concurrency or rate. If it has a `per` tag, it applies separately to each value of
  that tag. That value is the *key*, and a limit with one key is a *bucket*. A running job holds a
  *permit* in each of its buckets. A rate is counted in *tokens*, as in a token bucket.
- A *share* is the jobs that have the same value of their `fair_by` tag, such as one tenant's jobs.
  Shares take turns.
- A *pause* stops all the jobs that match a task, a queue, dimensions or tags.

Together these are called the *rules*. A relay estimates what they allow before it publishes a job
(`allowance.py`), and the claim makes the exact check (`admit` in `flows.sql`). Start with
`flows.py`.
"""
