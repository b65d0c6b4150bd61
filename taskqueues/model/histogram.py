"""A histogram of durations that is a single number, so that PostgreSQL can merge many with `sum`.

Each bucket's count takes 12 decimal digits, with the shortest durations in the last ones. For
example, 2_000000000005 is five durations in bucket 0 and two in bucket 1. PostgreSQL stores no
leading or trailing zeros, so a narrow histogram is small. Stored history has this format.
"""

import math
from functools import cache

_DIGITS = 12
# Four buckets for each doubling, from a millisecond to over a month. A duration's bucket is the
# number of these that are at or below it.
BOUNDS = [0.001 * 2 ** (number / 4) for number in range(127)]


@cache
def one_in(bucket: int) -> int:
    """Return the histogram of one duration."""
    return int(10 ** (_DIGITS * bucket))


class Histogram:
    def __init__(self, digits: str = "0", longest: float = 0) -> None:
        self.longest = longest
        ends = range(len(digits) - _empty_digits(digits), 0, -_DIGITS)
        self._first = _empty_digits(digits) // _DIGITS
        self._counts = [int(digits[max(end - _DIGITS, 0) : end]) for end in ends]
        self.count = sum(self._counts)

    def percentile(self, percent: float) -> float | None:
        """Return the middle of the bucket that has it, which is within 10%. None if it is empty."""
        left = math.ceil(self.count * percent / 100)
        for bucket, count in enumerate(self._counts, self._first):
            if count and (left := left - count) <= 0:
                return min(0.001 * 2 ** ((bucket - 0.5) / 4), self.longest)
        return None


def _empty_digits(digits: str) -> int:
    """Count the digits of the empty buckets at the end."""
    return (len(digits) - len(digits.rstrip("0"))) // _DIGITS * _DIGITS
