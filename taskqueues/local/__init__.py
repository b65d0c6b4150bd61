"""Private: PostgreSQL, Redis and the library's roles as child processes, and the demo."""
