"""A remote Python worker, which has only the gateway's URL and a token, and no database or Redis.

`intake.py` claims its jobs. Its other calls go through `servers/remote.py`.
"""
