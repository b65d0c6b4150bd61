"""The app under test, with its defaults."""

from bench.speed import marks
from taskqueues import App

APP_PATH = "bench.speed.ours"

app = App("ours", task_ignore_result=True)
single = app.task(marks.job, name="single", shared=False)
batched = app.task(marks.job, name="batched", shared=False, batch_size=100)
step = app.task(marks.step, name="step", shared=False, ignore_result=False)
