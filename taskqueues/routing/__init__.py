"""Private: where jobs meet matching. The relay's router, and the worker as a bot."""
