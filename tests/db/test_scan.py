import threading

import pytest

from taskqueues.db.scan import IncompleteScan, scan
from taskqueues.settings import Settings


def keys_after(key, limit):
    return list(range(key + 1, min(key + limit, 120) + 1))


def test_pages_run_four_at_a_time_and_no_more_are_read_ahead():
    four_at_once, lock = threading.Barrier(4), threading.Lock()
    held, peaks, done = set(), [], []

    def read(key, limit):
        page = keys_after(key, limit)
        with lock:
            held.update(page[:1])
            peaks.append(len(held))
        return page

    def process(page):
        four_at_once.wait(30)
        with lock:
            done.extend(page)
            held.remove(page[0])

    scan(read, process, 0, Settings(scan_page_size=10))
    assert sorted(done) == list(range(1, 121))
    assert max(peaks) == 4


def test_a_failed_page_stops_no_other_and_the_scan_resumes_at_the_lowest():
    done = []

    def process(page):
        if page[0] in (31, 71):
            raise OSError("disk")
        done.extend(page)

    with pytest.raises(IncompleteScan, match="disk") as incomplete:
        scan(keys_after, process, 0, Settings(scan_page_size=10))
    assert len(done) == 100
    assert incomplete.value.after == 30


def test_a_failed_read_is_not_the_end():
    def read(key, limit):
        if key == 20:
            raise OSError("gone")
        return keys_after(key, limit)

    with pytest.raises(IncompleteScan, match="gone") as incomplete:
        scan(read, len, 0, Settings(scan_page_size=10))
    assert incomplete.value.after == 20


def test_a_scan_past_its_deadline_still_gets_on_with_each_try():
    done, after, tries = [], 0, 1
    while True:
        try:
            scan(
                keys_after, done.extend, after, Settings(scan_page_size=50, scan_deadline_seconds=0)
            )
            break
        except IncompleteScan as incomplete:
            after, tries = incomplete.after, tries + 1
    assert (done, tries) == (list(range(1, 121)), 3)
