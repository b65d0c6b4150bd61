"""The worker as a bot: what it has, its polls, its subscriptions and its resources."""
