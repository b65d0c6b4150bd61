"""The statements with which a relay gets waiting jobs into Redis.

A *relay* is the process that publishes due jobs. Start with `lanes.py`, which finds such jobs and
marks them as queued. `expiry.py` handles expiry and slices, and `resends.py` handles lost
messages. The decisions are made in `relay/`.
"""
