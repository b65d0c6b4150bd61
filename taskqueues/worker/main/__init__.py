"""A worker's main process: it fetches messages, hands them to the pool, and supervises that."""
