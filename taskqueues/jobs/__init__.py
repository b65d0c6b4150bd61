"""Private: the outbox. Enqueueing, the relay, and claiming and settling on workers."""
