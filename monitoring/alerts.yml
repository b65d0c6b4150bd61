# Prometheus rules for the series on Flower's /metrics. docs/operations.md says what to do about each.
groups:
  - name: taskqueues
    rules:
      - alert: RoleMissing
        expr: taskqueues_role_processes == 0 or taskqueues_up == 0
        for: 2m
        annotations:
          summary: A relay, beat or a system worker is missing, or Flower cannot read PostgreSQL.
      - alert: RelayFailing
        expr: taskqueues_failing_relays > 0
        for: 2m
        annotations:
          summary: A step of a relay fails.
      - alert: RedisRefuses
        expr: taskqueues_broker_writable == 0
        for: 2m
        annotations:
          summary: Redis is away or takes no writes.
      - alert: RelayBehind
        expr: taskqueues_relay_lag_seconds > 60
        for: 2m
        annotations:
          summary: Due jobs are not being published.
      - alert: JobsUnserved
        expr: taskqueues_unserved_jobs > 0
        for: 15m
        annotations:
          summary: Jobs wait that no worker can run.
      - alert: JobsWaitLong
        expr: taskqueues_oldest_wait_seconds > 1800
        for: 5m
        annotations:
          summary: A job has waited for half an hour.
      - alert: JobsPaused
        expr: taskqueues_paused_jobs > 0
        for: 4h
        annotations:
          summary: A pause has held jobs back for hours.
      - alert: JobsFailing
        expr: sum(taskqueues_recent_failures) > 10
        for: 0m
        annotations:
          summary: Over ten jobs have ended badly in 15 minutes.
      - alert: OnProbation
        expr: taskqueues_on_probation > 0
        for: 5m
        annotations:
          summary: "{{ $labels.bot }} {{ $labels.device }} is on probation: its jobs fail with {{ $labels.error }}."
      - alert: CronLate
        expr: taskqueues_cron_lag_seconds > 300
        for: 5m
        annotations:
          summary: A cron job's tick is overdue.
      - alert: CursorBehind
        expr: taskqueues_cursor_lag_seconds > 6 * 3600
        for: 0m
        annotations:
          summary: A rolling cursor is six hours behind.
