"""The protocol page's shell block, and the Node worker. `test_examples.py` runs its README."""

import os
import subprocess

from taskqueues.local.child import Child
from taskqueues.model.remote import attempt_name
from tests.support import PATIENCE, ROOT, program, restart, until
from tests.test_examples import blocks


def test_the_protocol_in_curl(gateway):
    program("curl"), program("jq")
    token = gateway.client("mac", "--submit", "resize", "--work", "office").token
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", blocks(ROOT / "docs" / "protocol.md", "sh")[0]],
        env={"PATH": os.environ["PATH"], "URL": gateway.url, "TOKEN": token},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("resized\nResizing\n\n")


def test_the_node_worker_renews_stops_and_waits_for_the_gateway(app, world, unstarted, configure):
    configure(lease_seconds=6)
    client, cluster = unstarted.client("node", "--work", "node"), unstarted.cluster
    argv = [program("node"), ROOT / "examples" / "node" / "worker.mjs"]
    worker = Child("node", argv, cluster.logs / "node.log", ready="Waiting", env=client.env)
    cluster.roles.append(worker)
    worker.start()
    worker.wait_ready()
    gateway = unstarted.start()

    def count_words(text, **kwargs):
        return app.send_task("count_words", [text], kwargs, dimensions={"pool": "node"})

    def said(words):
        return worker.output().count(words)

    slow = count_words("", seconds=3600)
    until(lambda: said(f"Started {slow.id}"))
    running = "SELECT token, lease_expires_at FROM taskqueues.live_jobs WHERE id = :id"
    [(token, lease)] = world.sql(running, id=slow.id)
    until(lambda: [x for x in world.sql(running, id=slow.id) if x[0] == token and x[1] > lease])

    # The attempt ends behind the worker's back, so its next renewal gets 409.
    client.on({"attempt": attempt_name(slow.id, str(token))}, "end", outcome="handed_back")
    until(lambda: said(f"Stopped {slow.id}") and said(f"Started {slow.id}") > 1)

    waits = said("Waiting")
    gateway.process.kill()
    app.jobs.cancel(slow.id)
    until(lambda: said("Waiting") > waits)
    restart(gateway.process)
    until(lambda: said(f"Stopped {slow.id}") > 1)

    assert "TypeError" in world.reach(count_words(7), "failed").error
    assert count_words("still at work").get(PATIENCE) == 3
