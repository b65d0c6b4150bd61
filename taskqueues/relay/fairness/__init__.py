"""Choosing which jobs are published next, where limits, fair shares or pauses apply.

Start at `picker.py`. The modules here use these terms:

- A *lane* is the jobs of one queue and one priority.
- A lane's *window* is how much of it may be in Redis at once (`relay/publishing/windows.py`). Its
  *room* is the part of the window that is free now.
- A *share* is the jobs that have one value of their `fair_by` tag, such as one tenant's jobs.
- A *bucket* is a limit for one value of its `per` tag, such as "2 at a time for customer 7". A
  limit has room while one more job could start under it.
- A *flow* is the jobs of a lane that have the same share and the same buckets
  (`store/flow_control/flows.py`). If a flow's first job is blocked, so is the rest of it. So the
  relay needs to know only the first job of each flow, however long the backlog is.
- A *turn* is a virtual time, as in weighted fair queueing (`model/fair_clock.py`). The share with
  the earliest turn goes next. Each job that is published moves its share's turn on by 1 / weight.
- A lane *has rules* if some of its pending jobs have a limit, a share or a pause.
"""
