"""Private: an attempt from claim to settle, heartbeats, and the worker as a bot."""
