import os
import re
import shlex
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import yaml

from tests.project import effect
from tests.support import PATIENCE, ROOT, command, fetch, free_port, until
from workers.pools import POOLS

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_compose_file_is_closed_by_default():
    assert set(POOLS) < set(SERVICES)
    for name, service in SERVICES.items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert ("healthcheck" in service) == (name != "migrate")
        assert not (name in POOLS and {"ports", "container_name"} & service.keys())
    text = (ROOT / "docker-compose.yml").read_text()
    assert text.count("_PASSWORD:?") == text.count("${") > 0


def test_every_services_command_and_health_check_on_the_local_stack(app, world, cluster):
    port = free_port()
    here = {"FLOWER_ADDRESS": "127.0.0.1", "FLOWER_PORT": str(port), "FLOWER_BASIC_AUTH": "a:b"}
    here |= {"TASKQUEUES_GATEWAY_ADDRESS": "127.0.0.1", "TASKQUEUES_GATEWAY_PORT": "0"}
    here["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    ours = {name: service for name, service in SERVICES.items() if "build" in service}
    assert command(*shlex.split(ours.pop("migrate")["command"])[1:]).returncode == 0
    for name, service in ours.items():
        module = shlex.split(service["command"].removeprefix("python -m "))
        ready = {"relay": "Relay ready", "beat": "Starting", "flower": "is at", "gateway": "ready"}
        cluster.role(name, module, ready.get(name, "ready."), here)
    cluster.wait_ready()

    for dimensions in ({"gpu": "nvidia"}, {"cores": 64}, None):
        result = app.send_task("celery.accumulate", [7], dimensions=dimensions)
        assert result.get(PATIENCE) == [7]
    until(lambda: not world.count("jobs", "ended_at IS NULL"))
    assert command("status").returncode == 0
    assert fetch(f"http://127.0.0.1:{port}/queues", "a:b").status == 200
    for service in ours.values():
        kind, *check = service["healthcheck"]["test"]
        argv = ["sh", "-c", check[0].replace("$$", "$")] if kind == "CMD-SHELL" else check
        env = {**os.environ, **here, "BOT": service["environment"].get("BOT", "")}
        subprocess.run(argv, env=env, check=True, timeout=PATIENCE)


def test_the_wheel_holds_one_package_with_all_its_files(tmp_path):
    command("build", "-t", "wheel", "-d", tmp_path, module="hatchling", cwd=ROOT, check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    source = (path for path in (ROOT / "taskqueues").rglob("*") if path.is_file())
    expected = {str(path.relative_to(ROOT)) for path in source if "__pycache__" not in path.parts}
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert "taskqueues/py.typed" in names


def test_a_small_deployment_stays_within_the_manuals_numbers_of_connections(
    world, cluster, database_url
):
    starts = {
        "a relay": cluster.relay,
        "beat": cluster.beat,
        "Flower": lambda: cluster.flower("--basic_auth=ops:secret"),
        "two workers": lambda: [cluster.worker(name, "--concurrency=4") for name in "ab"],
    }
    for row, start in starts.items():
        cluster.env["TASKQUEUES_DATABASE_URL"] = f"{database_url}&application_name={quote(row)}"
        start()
    cluster.wait_ready()
    counting = """
        SELECT application_name, count(*) FROM pg_stat_activity
        WHERE datname = current_database() GROUP BY 1
    """
    most = Counter()
    for number in range(200):
        effect.delay(str(number))
        most |= Counter(dict(world.sql(counting)))
    manual = (ROOT / "docs/deployment.md").read_text()
    for row in starts:
        [peak] = re.findall(rf"^\| {row}\b.* \| \d+ \| (\d+) \|$", manual, re.MULTILINE)
        assert most[row] <= int(peak), row
    assert most["a relay"]
    assert most["two workers"]
