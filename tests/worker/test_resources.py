"""Resources and devices, on real workers."""

import os
import signal

import pytest

from taskqueues import TaskQueuesError
from taskqueues.testing import drain
from taskqueues.worker.bot.options import read_declared
from tests.ops.conftest import start
from tests.project import echo, effect, sleeps, train
from tests.support import ROOT, fetch, throughout, until


def gpu_box(cluster, *options, name="box", gpus="0,1", host=None):
    options = ["-c", "4", f"--device=gpu={gpus}", *options]
    return cluster.bot(name, "os=gpu", options=options, env=cluster.host(host or name))


def labels(world):
    return [each["label"] for each in world.starts()]


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_unit_has_one_holder_even_while_a_fenced_run_goes_on(app, world, cluster, pool):
    cluster.relay(), gpu_box(cluster, f"--pool={pool}")
    first, _, third = world.enqueue_all([train.s(label, label) for label in "abc"])
    until(lambda: len(labels(world)) == 2)
    assert sorted(labels(world)) == ["a on 0", "b on 1"]
    app.jobs.cancel(first.id, terminate=pool == "threads")  # the others would stop it
    assert world.enqueue(echo.s(), dimensions={"os": "gpu"}).get(60) == [[], {}]
    throughout(1.5, lambda: len(labels(world)) == 2)
    assert world.job(third).attempts == 0
    world.open("a"), world.open("c")
    assert third.get(60) == {"gpu": ["0"]}


def test_units_come_back_however_an_attempt_ends(app, world, cluster):
    cluster.relay(), gpu_box(cluster, gpus="0")
    killed = train.delay("killed", "never")
    [started] = until(world.starts)
    os.kill(started["pid"], signal.SIGKILL)
    until(lambda: len(world.starts()) == 2)
    app.jobs.cancel(killed.id, terminate=True)
    world.reach(train.apply_async(["late", "never"], time_limit=0.5), "failed")
    assert train.delay("retried", then="retry").get(60) == {"gpu": ["0"]}


def test_a_run_that_outlives_its_worker_keeps_its_unit(app, world, cluster, configure):
    configure(stop_grace_seconds=200)  # or the old worker kills the run while the new one starts
    cluster.relay()
    old = gpu_box(cluster, gpus="0")
    result = train.delay("old", "gate", "stubborn")
    [started] = until(world.starts)
    app.control.revoke(result.id, terminate=True)
    train.delay("new")
    gpu_box(cluster, "--hostname=box@local", name="again", gpus="0", host="box").wait_ready()
    os.kill(old.pid, signal.SIGSTOP)
    throughout(1.5, lambda: len(world.starts()) == 1)
    os.kill(started["pid"], signal.SIGKILL)
    until(lambda: "new on 0" in labels(world))


def test_a_busy_worker_leaves_a_job_to_another_and_says_what_is_in_use(app, world, cluster, cli):
    cluster.relay()
    cluster.bot("first", "os=gpu", options=["-c", "4", "--resource=memory_gb=1.5"])
    options = {"dimensions": {"os": "gpu"}, "resources": {"memory_gb": 0.6}}
    results = world.enqueue_all([effect.s(label, "gate") for label in "abc"], **options)
    until(lambda: len(labels(world)) == 2)
    assert "that are large enough are busy" in cli("explain", results[2].id)
    too_large = cli("explain", "--resource", "memory_gb=2", code=3)
    assert "None is large enough: it needs memory_gb >= 2; the largest is 1.5" in too_large
    assert cli("bots", "list", "--json")[0]["in_use"] == {"memory_gb": 1.2}
    base = start(cluster)
    assert "memory_gb: 1.2 of 1.5" in fetch(f"{base}/bots").text
    until(lambda: 'in_use{resource="memory_gb"} 1.2' in fetch(f"{base}/metrics").text)
    cluster.bot("second", "os=gpu", env={"TASKQUEUES_RESOURCES": "memory_gb=1"})
    assert until(lambda: world.starts("c"))[0]["worker"] == "second"


@pytest.mark.guarantee("no-starving")
def test_small_jobs_do_not_starve_a_large_one(app, world, cluster):
    small = [sleeps.s(0.2 + 0.07 * (n % 3)) for n in range(400)]
    world.enqueue_all(small, dimensions={"os": "gpu"}, resources={"gpu": 1})
    cluster.relay(), gpu_box(cluster, gpus="0,1,2")
    until(lambda: world.count("ended_jobs") > 3)
    assert len(train.apply_async(["large"], resources={"gpu": 3}).get(60)["gpu"]) == 3
    ended = world.count("ended_jobs")
    assert ended < 200
    until(lambda: world.count("ended_jobs") > ended + 3)


def test_resources_follow_chains_and_cron_jobs_and_drain(app, world, cli):
    chain = world.enqueue(echo.s() | train.si("step"))
    app.crons.start("c", "triggered", train.s("cron"), resources={"gpu": 2})
    triggered = app.crons.trigger("c")
    assert len(drain({"os": "gpu"})) == 1
    drain({"os": "gpu"}, devices={"gpu": ["a", "b"]})
    assert (chain.get(5), triggered.get(5)) == ({"gpu": ["a"]}, {"gpu": ["a", "b"]})
    assert train("directly") == {}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"resources": {"gpu": -1}}, "resource 'gpu' is -1"),
        ({"resources": {"gpu": "1"}}, "give a number"),
        ({"resources": {"a b": 1}}, "resource name 'a b'"),
        ({"queue": "q"}, "both queue= and resources="),
    ],
)
def test_bad_resources_are_refused_also_in_a_later_step(app, world, options, complaint):
    for canvas in (train.s("x").set(**options), echo.s() | train.si("x").set(**options)):
        with pytest.raises(TaskQueuesError, match=complaint):
            world.enqueue(canvas)


def test_flags_the_environment_and_the_file_add_up(tmp_path, monkeypatch):
    file = tmp_path / "bot.toml"
    file.write_text(
        'only_for = "gpu"\nos = "a"\n[resources]\nram = 8\ncpu = "2"\n[devices]\ngpu = [0]'
    )
    monkeypatch.setenv("TASKQUEUES_DEVICES", "gpu=1, gpu=2")
    found = read_declared(resources=["ram = 0.5"], devices=["gpu=3"], file=file)
    assert found.inventory.totals == {"ram": 500, "cpu": 2000, "gpu": 4000}
    assert (found.dimensions, found.only_for) == ({"os": ["a"]}, ["gpu"])
    with pytest.raises(TaskQueuesError, match="'tpu' would leave this worker idle"):
        read_declared(["os=a"], only_for=["tpu"]).of_worker("w", is_complete=True)
    with pytest.raises(TaskQueuesError, match="both a resource and a device"):
        read_declared(resources=["gpu=2"])


def test_labels_as_people_type_them(monkeypatch, caplog):
    monkeypatch.setenv("TASKQUEUES_DIMENSIONS", "os=linux,kubernetes.io/arch=amd64")
    assert read_declared().dimensions == {"os": ["linux"], "kubernetes.io/arch": ["amd64"]}
    assert not caplog.text
    monkeypatch.setenv("TASKQUEUES_DIMENSIONS", "os=linux,docker")
    found = read_declared(["a=b,gpu=nvidia"]).dimensions
    assert found == {"os": ["linux,docker"], "a": ["b,gpu=nvidia"]}
    assert "os=linux,os=docker" in caplog.text
    assert "--dimension a=b --dimension gpu=nvidia" in caplog.text


def test_the_docs_gpu_farm(app, world, cluster):
    recipe = (ROOT / "docs/routing.md").read_text().partition("```toml\n")[2].partition("```")[0]
    (world.folder / "gpu.toml").write_text(recipe)
    flags = recipe.splitlines()[0].replace("gpu.toml", f"{world.folder}/gpu.toml").split()[5:]
    cluster.relay(), cluster.worker("w", *flags)
    results = world.enqueue_all([train.s("x")] * 3, dimensions={"vram": {">=": 24}})
    assert all(result.get(60)["gpu"] in (["0"], ["1"]) for result in results)
    assert len({(each["pid"], each["label"]) for each in world.starts()}) <= 2


def test_a_map_holds_its_tasks_resources(app):
    result = train.map(["a", "b"]).delay()
    assert drain({"os": "gpu"}) == []
    drain({"os": "gpu"}, devices={"gpu": ["0"]})
    assert result.get(5) == [{"gpu": ["0"]}] * 2
