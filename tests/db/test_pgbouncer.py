import signal
from urllib.parse import urlsplit

from taskqueues import App
from taskqueues.local.account import as_server, private_folder
from taskqueues.local.child import Child
from tests import project
from tests.support import PATIENCE, command, program, until


def test_every_role_works_through_four_connections_in_transaction_mode(
    world, cluster, postgres, configure, scratch
):
    database = urlsplit(world.parts.settings.database_url).path.strip("/")
    folder = private_folder(scratch / "bouncer", for_server=True)
    (folder / "ini").write_text(
        f"[databases]\n{database} = host={postgres.sockets} port=5432 user=postgres\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 4\n"
    )
    (folder / "ini").chmod(0o644)
    argv = [program("pgbouncer"), folder / "ini"]
    bouncer = Child("pgbouncer", argv, cluster.logs / "bouncer", ready="process up", **as_server())
    cluster.roles.append(bouncer)
    bouncer.start()
    bouncer.wait_ready()
    configure(database_url=f"postgresql://postgres@/{database}?host={folder}&port=6432")
    configure(lease_seconds=2)
    assert command("migrate").returncode == 0

    doomed = cluster.standard()
    cluster.bot("b", "os=a", options=["-c", "3", "-Q", "celery"])
    with App("project") as producer:
        orphan = project.effect.delay("orphan", "gate")
        until(world.starts)
        doomed.signal_group(signal.SIGKILL)
        world.open("gate")
        steps = [project.effect.si(f"{n}a") | project.effect.si(f"{n}b") for n in range(30)]
        results = [chain.apply_async(dimensions={"os": "a"}) for chain in steps]
        producer.crons.start("c", "triggered", project.effect.s("cron"))
        for result in (*results, orphan, producer.crons.trigger("c")):
            result.get(PATIENCE)
    assert (len(world.effects()), set(world.effects().values())) == (62, {1})
    assert "leads through a pooler" in cluster.roles[1].output()
