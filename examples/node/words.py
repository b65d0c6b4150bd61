"""The Python side. It need not declare the tasks that Node runs."""

from taskqueues import App

app = App("words")


@app.task
def total(counts: list[int]) -> int:
    return sum(counts)
