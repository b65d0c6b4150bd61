"""The relay: it publishes due jobs, and takes back those whose message or worker is gone."""
