"""Build on Linux, test on every model of phone, wait for an approval, and deploy."""

import sys

from celery import group

from taskqueues import App, WaitTimeout, current_job

MODELS = ["pixel", "galaxy"]

app = App("release")


def build_image(version: str) -> str:
    print("Building", version)
    return f"images/shop-{version}.apk"


@app.task(resources={"phone": 1}, autoretry_for=[OSError], keep_log=True)
def smoke_test(image: str) -> str:
    [serial] = current_job().devices["phone"]
    print("Installing", image, "on", serial)
    return f"passed on {serial}"


def deploy(image: str, approver: str) -> str:
    return f"{image} deployed, approved by {approver}"


@app.task(dimensions={"os": "Linux"}, keep_log=True)
def release(version: str) -> list[str]:
    job = current_job()
    image = job.step("build", build_image, version)
    tests = [smoke_test.s(image).set(dimensions={"model": model}) for model in MODELS]
    reports = job.call("test", group(tests))
    job.sleep("soak", 1)
    try:
        approval = job.wait_for("approve", timeout=86400)
    except WaitTimeout:
        return [*reports, "nobody approved it"]
    return [*reports, job.step("deploy", deploy, image, approval["by"])]


if __name__ == "__main__":
    # Sending the same version again returns the same job.
    version = sys.argv[1]
    result = app.send_task("release.release", [version], idempotency_key=version)
    print(*result.get(timeout=100) if "--wait" in sys.argv else [result.id], sep="\n")
