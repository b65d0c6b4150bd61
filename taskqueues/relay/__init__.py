"""Private: from a due job to a message in Redis."""
