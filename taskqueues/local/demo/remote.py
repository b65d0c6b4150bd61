"""The demo's worker that holds only a token."""

from taskqueues.local.demo.stage import Stage
from taskqueues.local.demo.tasks import app, notarise
from taskqueues.local.stack import BROKER_URL, DATABASE_URL, url_of
from taskqueues.model.grants import Grant
from taskqueues.model.ids import new_id
from taskqueues.store import tokens


def show_remote_worker(stage: Stage) -> str | None:
    stage.console.print("\nStarting a gateway, and a worker that has only its URL and a token ...")
    db, grant = app._parts.db, Grant(f"demo-{new_id()[-6:]}", [], ["demo-office"], {})
    env = {
        DATABASE_URL: "",
        BROKER_URL: "",
        "TASKQUEUES_GATEWAY_URL": url_of(stage.stack.gateway()),
    }
    try:
        env["TASKQUEUES_TOKEN"] = tokens.create(db, grant, 3600) or ""
        worker = stage.stack.worker("office-mac", "--concurrency=1", env=env)
        result = notarise.apply_async(["build 7"], dimensions={"pool": "demo-office"})
        stage.wait("the remote job", result.ready)
        job, log = app.jobs.get(result.id), app.jobs.log(result.id).partition("\n")[0]
        stage.stack.retire([worker])
    finally:
        tokens.revoke(db, grant.name)
    stage.console.print(f"  {job.worker} printed {log!r}, and returned {result.result!r}")
    return None if result.successful() else f"the remote job is {job.state}: {job.error}"
