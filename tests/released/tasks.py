"""The tasks that only the dumps from 0.3.0 on have jobs of."""

from celery import group, shared_task

from taskqueues import WaitTimeout, current_job
from tests.project import add, app, fails_until, note_start, raises, wait_at, write_effect


@shared_task(bind=True, keep_log=True)
def function(self, label, waits_for):
    def step(name):
        print(f"{label} does {name}")
        write_effect(self, f"{label} {name}")
        return {"step": name}

    job = current_job()
    first = job.step("first", step, "first")
    match waits_for:
        case "call":
            got = job.call("call", group(add.s(1, 2), add.s(3, 4).set(queue="elsewhere")))
        case "failed call":
            got = job.call("call", fails_until.s("mended"))
        case "sleep":
            got = job.sleep("sleep", 900)
        case "event":
            got = job.wait_for(f"go:{label}")
        case "handled errors":
            got = []
            try:
                job.call("call", raises.s("declined"))
            except ValueError as error:
                got.append(str(error))
            try:
                job.wait_for("never", timeout=0)
            except WaitTimeout:
                got.append("timed out")
            job.sleep("sleep", 900)
    return [first, got, job.step("last", step, "last")]


@shared_task(bind=True, keep_log=True)
def counts(self):
    job = current_job()
    for number in range(job.checkpoint or 0, 4):
        print("at", number)
        if number == 2:
            wait_at("gate")
        write_effect(self, f"count {number}")
        job.save_checkpoint(number + 1)


@shared_task
def returns_a_set():
    return {1}


@app.batch_task(bind=True, size=10, wait=600)
def doubles(self, numbers):
    note_start(self, f"batch of {len(numbers)}")
    return [2 * number for number in numbers]
