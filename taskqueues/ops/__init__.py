"""The reports that operators see, shared by the `taskqueues` command and the dashboard.

Start with `snapshot.py`, which reads the figures for the whole system.

- `explain/` says why a job is not running.
- `job.py`, `tree.py` and `parts.py` describe one job, its workflow and its function's steps.
- `flow_control.py` reports on limits and pauses.
- `sampler.py` takes snapshots in the background, and `metrics.py` exports them to Prometheus.
- `suggest.py` and `wording.py` hold the text that the command and the dashboard have in common.
"""
