"""Job ids that sort by time, so that the jobs in flight share a few pages of the primary key."""

import os
import time


def new_id() -> str:
    """Return a version 7 UUID (RFC 9562): the time in milliseconds, and 74 random bits."""
    at, random = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(random[3], 16) % 4]
    return f"{at[:8]}-{at[8:]}-7{random[:3]}-{variant}{random[4:7]}-{random[7:19]}"
