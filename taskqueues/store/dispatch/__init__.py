"""What a relay reads and writes to get waiting jobs to their queues."""
