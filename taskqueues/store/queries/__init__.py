"""Reading jobs for operators, metrics and cron jobs. Nothing here writes."""
