# Rules for the series on Flower's /metrics, for Prometheus 2.42 or later.
# docs/operations.md says what to do about each alert.
#
# Every Flower reports on the whole installation, so each rule takes the `max` over the Flowers of
# one scrape job. `keep_firing_for` carries an alert through a restart, or until FlowerDown or
# MetricsStale fires. `last_over_time` keeps a restart from starting a long `for` again.
groups:
  - name: taskqueues
    rules:
      - alert: FlowerDown
        # `absent` alone would stay silent while another installation has a Flower.
        expr: >-
          (max by (job) (last_over_time(taskqueues_up[1d])) unless on (job) taskqueues_up)
          or absent_over_time(taskqueues_up[1d])
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: No Flower is being scraped, so the other alerts cannot fire.
      - alert: MetricsStale
        expr: max by (job) (taskqueues_up) == 0
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: No Flower can read PostgreSQL, so the other alerts cannot fire.
      - alert: RoleMissing
        expr: max by (job, role) (taskqueues_role_processes) == 0
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: "No {{ $labels.role }} is alive."
      - alert: RelayFailing
        expr: max by (job) (taskqueues_failing_relays) > 0
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: A step of a relay fails.
      - alert: WorkerStuck
        expr: max by (job) (taskqueues_stuck_workers) > 0
        for: 5m
        keep_firing_for: 5m
        annotations:
          summary: A worker cannot start processes, kill a program or drain its log.
      - alert: RedisRefuses
        expr: max by (job) (taskqueues_broker_writable) == 0
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: Redis is away or takes no writes.
      - alert: RelayBehind
        expr: max by (job) (taskqueues_relay_lag_seconds) > 60
        for: 2m
        keep_firing_for: 5m
        annotations:
          summary: Due jobs are not being published.
      - alert: JobsUnserved
        expr: max by (job, pool) (last_over_time(taskqueues_unserved_jobs[5m])) > 0
        for: 15m
        annotations:
          summary: Jobs wait that no worker can run.
      - alert: JobsWaitLong
        expr: max by (job, pool) (taskqueues_oldest_wait_seconds) > 1800
        for: 5m
        keep_firing_for: 5m
        annotations:
          summary: A job has waited for half an hour.
      - alert: JobRunsLong
        expr: max by (job, task) (taskqueues_long_running_jobs) > 0
        for: 10m
        keep_firing_for: 5m
        annotations:
          summary: A job of {{ $labels.task }} has run far longer than that task usually does.
      - alert: JobAwaitsEvent
        expr: max by (job) (taskqueues_long_waiting_jobs) > 0
        for: 5m
        keep_firing_for: 5m
        annotations:
          summary: A job has waited long for an event.
      - alert: JobsPaused
        expr: max by (job, pause) (last_over_time(taskqueues_paused_jobs[5m])) > 0
        for: 4h
        annotations:
          summary: A pause has held jobs back for hours.
      - alert: JobsFailing
        expr: sum by (job) (max by (job, state) (taskqueues_recent_failures)) > 10
        keep_firing_for: 5m
        annotations:
          summary: Over ten jobs have ended badly in 15 minutes.
      - alert: OnProbation
        expr: max by (job, bot, device, error) (taskqueues_on_probation) > 0
        for: 5m
        keep_firing_for: 5m
        annotations:
          summary: "{{ $labels.bot }} {{ $labels.device }} is on probation: its jobs fail with {{ $labels.error }}."
      - alert: CronLate
        expr: max by (job, name) (taskqueues_cron_lag_seconds) > 300
        for: 5m
        keep_firing_for: 5m
        annotations:
          summary: A cron job's tick is overdue.
      - alert: CursorBehind
        expr: max by (job, name) (taskqueues_cursor_lag_seconds) > 6 * 3600
        keep_firing_for: 5m
        annotations:
          summary: A rolling cursor is six hours behind.
