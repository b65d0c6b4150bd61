"""Private: connections, the clock, the paged scan and migrations."""
