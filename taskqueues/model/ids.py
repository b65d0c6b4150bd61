"""Generating job ids.

The ids sort by time. Recent jobs then sit on a few pages of the primary key index, which stay in
PostgreSQL's cache.
"""

import os
import time


def new_id() -> str:
    """Return a version 7 UUID (RFC 9562): the time in milliseconds, and 74 random bits."""
    at, random = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(random[3], 16) % 4]
    return f"{at[:8]}-{at[8:]}-7{random[:3]}-{variant}{random[4:7]}-{random[7:19]}"
