"""The systemd units and Kubernetes manifests in `examples/`, which are read but not started."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from celery.bin.celery import celery
from click.testing import CliRunner
from flower.command import is_flower_option

from taskqueues.cli import main
from taskqueues.store.system import SYSTEM_QUEUES
from taskqueues.worker.bot.boot import declared_in
from tests.support import ROOT, command, program

SYSTEMD, KUBERNETES = ROOT / "examples" / "systemd", ROOT / "examples" / "kubernetes"
FILES = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
MANIFESTS = {name: yaml.safe_load((KUBERNETES / name).read_text()) for name in FILES}
PODS = {
    name: manifest["spec"]["template"]["spec"]
    for name, manifest in MANIFESTS.items()
    if "template" in manifest["spec"]
}
APP = "taskqueues.local.bare"


def settings_in(name):
    lines = (SYSTEMD / name).read_text().replace("\\\n", " ")
    return dict(re.findall(r"^(\w+)=(.*)$", lines, re.MULTILINE))


def list_commands():
    found = {}
    for unit in sorted(SYSTEMD.glob("*.service")):
        line = settings_in(unit.name)["ExecStart"].replace("%H", "host")
        for instance in ("gpu", "system") if "@" in unit.name else ("",):
            options = instance and settings_in(f"{instance}.env")["WORKER_OPTIONS"]
            name = unit.name.replace("@", f"@{instance}")
            found[name] = shlex.split(
                line.replace("$WORKER_OPTIONS", options).replace("%i", instance)
            )
    for name, pod in PODS.items():
        [container] = pod["containers"]
        found[name] = container["command"] + container.get("args", [])
        for key, probe in container.items():
            if key.endswith("Probe") and "exec" in probe:
                found[f"{name} {key}"] = probe["exec"]["command"]
    return found


COMMANDS = list_commands()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_accepted(name, monkeypatch):
    path, *argv = (APP if word == "proj" else word for word in COMMANDS[name])
    if name.endswith(".service"):
        monkeypatch.setenv("CELERY_APP", APP)
    if argv == ["alive"]:  # it needs no server, so it can really run
        assert command(*argv).returncode in (0, 3)
        return

    # Parse the whole line, but stop short of starting the role.
    group, parsed = {"celery": celery, "taskqueues": main}[Path(path).name], {}
    for each in group.commands.values():
        monkeypatch.setattr(each, "callback", lambda **options: parsed.update(options, ran=True))
        monkeypatch.setattr(each, "params", list(each.params))  # Celery adds the app's options
        # Celery's commands would take an unknown option for a setting.
        monkeypatch.setattr(
            each, "context_settings", {**each.context_settings, "allow_extra_args": False}
        )
    done = CliRunner().invoke(group, argv, catch_exceptions=False)
    assert (done.exit_code, parsed.get("ran")) == (0, True), done.output
    assert all(map(is_flower_option, parsed.get("flower_options", ())))
    if "worker" in argv:
        if "system" in name:
            assert set(parsed["queues"]) == set(SYSTEM_QUEUES)
        else:
            assert len(declared_in(parsed).inventory.units["gpu"]) == parsed["concurrency"]


def test_an_outage_restarts_nothing_and_a_stop_waits_for_jobs():
    for name, pod in PODS.items():
        probes = [COMMANDS.get(f"{name} {kind}Probe") for kind in ("startup", "liveness")]
        is_worker = "worker" in COMMANDS[name]
        assert probes == [["taskqueues", "alive"] if is_worker else None] * 2
        assert not is_worker or pod["terminationGracePeriodSeconds"] > 30
    worker = settings_in("taskqueues-worker@.service")
    assert (worker["KillMode"], worker["PrivateTmp"]) == ("mixed", "no")


def test_the_autoscaler_follows_its_workers_pool_with_documented_series():
    assert {path.name for path in KUBERNETES.glob("*.yaml")} == {*FILES, "kustomization.yaml"}
    scaler = MANIFESTS["autoscaling.yaml"]["spec"]
    trigger = scaler["triggers"][0]["metadata"]
    workers = COMMANDS[f"{scaler['scaleTargetRef']['name']}.yaml"]
    assert f"--concurrency={trigger['threshold']}" in workers
    assert trigger["ignoreNullValues"] == "false"
    [pool] = set(re.findall(r'pool="(\w+)"', trigger["query"]))
    assert f"--dimension=pool={pool}" in workers
    for series in re.findall(r"taskqueues_(\w+)", trigger["query"]):
        assert f"| `{series}` |" in (ROOT / "docs" / "metrics.md").read_text()


def test_systemd_finds_nothing_wrong_with_the_units(tmp_path):
    for unit in SYSTEMD.glob("*.service"):
        text = unit.read_text().replace("/srv/proj/.venv/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    argv = [program("systemd-analyze"), "verify", *tmp_path.iterdir()]
    done = subprocess.run(argv, capture_output=True, text=True)
    # An unknown setting is only a warning.
    assert (done.returncode, "taskqueues-" in done.stderr) == (0, False), done.stderr
