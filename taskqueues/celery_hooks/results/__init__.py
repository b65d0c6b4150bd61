"""Celery's result backend, and the chords and errbacks that go through it."""
