"""The service as ops deploy it: `celery -A workers`. Its pools are in `workers.pools`."""

from taskqueues import App

app = App("workers")
