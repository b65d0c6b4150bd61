import pytest

from tests.ops.conftest import metrics, start
from tests.project import add
from tests.support import PATIENCE, command, fetch, frozen, until

PAGES = ("/queues", "/bots", "/jobs", "/schedules", "/limits")


def test_flowers_own_pages_go_on_working(app, world, cluster):
    base = start(cluster)
    cluster.standard("--task-events")
    assert all(f'href="{path}"' in fetch(f"{base}/workers").text for path in PAGES)

    def in_flowers_own_tab():
        add.delay(1, 2).get(PATIENCE)  # Flower hears only what happens once it has subscribed
        query = "draw=1&start=0&length=9&order[0][column]=0&columns[0][data]=name&order[0][dir]=asc"
        return add.name in fetch(f"{base}/tasks/datatable?{query}&search[value]=").text

    until(in_flowers_own_tab)


def test_login_prefix_paging_and_bad_requests(app, world, cluster, postgres):
    world.enqueue_all([add.s(1, 2)] * 60)
    base = start(cluster, "--basic_auth=ops:s3cret", "--url_prefix=flower")
    assert base.endswith("/flower")
    assert {fetch(base + path).status for path in (*PAGES, "/jobs/x")} == {401}

    def get(path):
        return fetch(base + path, "ops:s3cret")

    first, second = get("/jobs?state=pending").text, get("/jobs?state=pending&page=2").text
    assert (first.count('href="/flower/jobs/'), second.count('href="/flower/jobs/')) == (50, 10)
    assert ('rel="next"' in first, 'rel="next"' in second) == (True, False)
    assert get("/taskqueues/pages.css").status == 200
    for path in ("/jobs?page=0", "/jobs?page=x", "/jobs?state=x", "/bots?has=os", "/jobs/%00"):
        assert get(path).status == 400
    assert {get(path).status for path in ("/jobs/none", "/schedules/x")} == {404}
    postgres.kill()
    assert get("/bots").status == 503
    until(lambda: metrics(base, "ops:s3cret")["taskqueues_up",] == 0)
    postgres.start()
    until(lambda: metrics(base, "ops:s3cret")["taskqueues_up",] == 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--address=0.0.0.0"], "would let anyone"),
        (["--address=0.0.0.0", "--basic_auth="], "would let anyone"),
        (["--basic_auth=admin:"], "without a password"),
        (["--basic_oath=a:s3cret"], "not one of Flower's options"),
        (["--basic_auth:a:s3cret"], "not one of Flower's options"),
        (["--port=many"], "cannot be read"),
    ],
)
def test_refused_options(app, options, message):
    done = command("flower", *options)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr
    assert "s3cret" not in done.stderr


def test_pages_answer_while_a_server_is_frozen(app, world, cluster, redis, postgres):
    waiting, base = world.enqueue(add.s(1, 2)), start(cluster)
    with frozen(redis):
        for path in (*PAGES[1:], f"/jobs/{waiting.id}"):
            until(lambda path=path: "Redis is unavailable" in fetch(base + path).text)
        assert "for its turn" not in fetch(f"{base}/jobs/{waiting.id}").text
    with frozen(postgres):
        assert "has not answered in 5 seconds" in fetch(f"{base}/bots").text
