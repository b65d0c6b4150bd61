"""When a batch goes wrong: which jobs fail, what commits, and what each tenant may read of it."""

import json

import pytest
from celery import chord, shared_task
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from tests.gateway.conftest import Gateway
from tests.project import echo, note_start
from tests.support import PATIENCE, until
from tests.worker.test_batch_task import batch_task, calls, start

HAS_TASKS = True

RETRYING = {"autoretry_for": (OSError,), "default_retry_delay": 0}


def refuse_bad(task, items):
    note_start(task, items)
    if any(item.startswith("bad") for item in items):
        raise OSError("the vendor refused the request")
    return items


@batch_task(size=8, wait=1, bind=True, max_retries=3, **RETRYING)
def retried_by_option(self, items):
    return refuse_bad(self, items)


@batch_task(size=8, wait=1, bind=True, max_retries=3)
def retried_by_hand(self, items):
    try:
        return refuse_bad(self, items)
    except OSError as error:
        raise self.retry(exc=error, countdown=0) from error


@batch_task(size=32, wait=600, bind=True, max_retries=3, **RETRYING)
def in_an_outage(self, items):
    return refuse_bad(self, items)


@batch_task(size=4, wait=0.2, bind=True, max_retries=1, **RETRYING)
def writes(self, items):
    """The item "flaky" fails once, and the items "returned" and "raised" always do."""
    for item in items:
        self.session.execute(text("INSERT INTO effects VALUES (:item, 'w')"), {"item": item})
        self.after_commit(lambda item=item: note_start(self, f"committed {item}"))
    note_start(self, items)
    if "raised" in items:
        raise OSError("raised")
    failing = {"returned"} if self.request.retries else {"returned", "flaky"}
    return [OSError(item) if item in failing else item for item in items]


@batch_task(size=2, wait=600, bind=True, max_retries=1, keep_log=True, **RETRYING)
def quotes_its_items(self, items):
    """Each item is a way to go wrong, and a tenant's secret."""
    how, secrets = items[0][0], [secret for _, secret in items]
    note_start(self, items)
    print("working on", secrets)
    match how:
        case "raise":
            raise OSError(secrets)
        case "retry":
            raise self.retry(exc=KeyError(secrets), countdown=0)
        case "return one error":
            return [OSError(secrets)] * len(items)
        case "return own errors":
            return [ValueError(secret) for secret in secrets]
        case "return no list":
            return " ".join(secrets)
        case "fail to commit":
            self.session.execute(text("INSERT INTO vetted VALUES (:all)"), {"all": str(secrets)})
        case "lose the database" if len(items) > 1:
            try:
                self.session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
            except DBAPIError as error:
                raise ValueError(secrets) from error
    return secrets


@shared_task
def tells_the_tenant(request, error, traceback):
    note_start(tells_the_tenant, f"told {request.tags['tenant']} of {request.id}")
    echo.apply_async([request.id, repr(error), traceback], tags=request.tags)


@pytest.mark.parametrize("by_hand", [False, True])
def test_one_bad_item_fails_only_its_own_job(world, cluster, by_hand):
    task = retried_by_hand if by_hand else retried_by_option
    items = [*"abcde", "bad", *"fg"]
    start(world, cluster)
    results = world.enqueue_all([task.s(item) for item in items])
    world.all_ended()
    assert calls(world)[0] == items
    bad = results.pop(items.index("bad"))
    assert world.outcomes(bad) == ["retried"] * 3 + ["failed"]
    assert "the vendor refused" in world.job(bad).error
    assert [each.get(PATIENCE) for each in results] == list("abcdefg")


def test_an_outage_costs_a_few_calls_for_each_retry(world, cluster):
    start(world, cluster)
    results = world.enqueue_all([in_an_outage.s(f"bad {number}") for number in range(32)])
    world.all_ended()
    assert {tuple(world.outcomes(each)) for each in results} == {("retried",) * 3 + ("failed",)}
    # In each of the four rounds, six calls halve the batch down to one job, and three more try
    # other jobs alone. To split it all the way would take 63.
    assert len(calls(world)) <= 4 * (6 + 3)


@pytest.mark.parametrize("bad", ["returned", "raised"])
def test_no_write_commits_twice_or_for_a_job_that_failed(world, cluster, bad):
    items = ["a", "flaky", bad, "b"]
    start(world, cluster)
    results = world.enqueue_all([writes.s(item) for item in items])
    world.all_ended()
    assert calls(world)[0] == items
    assert [world.job(each).state == "failed" for each in results] == [0, 0, 1, 0]
    assert [world.job(each).attempts for each in results] == [1, 2, 2, 1]
    assert world.effects() == {"a": 1, "flaky": 1, "b": 1}

    def announced():
        return sorted(label for label in calls(world) if isinstance(label, str))

    until(lambda: len(announced()) >= 3)
    assert announced() == ["committed a", "committed b", "committed flaky"]


# A constraint that is checked at the commit, and whose error quotes the row.
VETTED = """
    CREATE TABLE vetted (value text);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'refused %', NEW.value; END $$;
    CREATE CONSTRAINT TRIGGER vet AFTER INSERT ON vetted INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION refuse()
"""
# For each way, the state in which its jobs end.
WAYS = {
    "succeed": "succeeded",
    "raise": "failed",
    "retry": "failed",
    "return one error": "failed",
    "return own errors": "failed",
    "return no list": "failed",
    "fail to commit": "failed",
    "lose the database": "succeeded",
}
# In these ways, one error is for both jobs. In the others, each tenant reads its own secret.
WITHHELD = {"return one error", "return no list"}


def all_that_it_can_read(client, last_step, since):
    """Return the answers of every route that reads, for a step and the token's recent jobs."""
    listed = client.get("jobs", since=since)["jobs"]
    ids = [last_step, *(job["id"] for job in listed)]
    answers = [listed, client.post("results", ids=ids), *(client.get(f"jobs/{x}") for x in ids)]
    for job in (job for job in listed if job["task"] == quotes_its_items.name):
        attempts = range(1, job["attempts"] + 1)
        answers += [client.get(f"jobs/{job['id']}/log", attempt=number) for number in attempts]
    return json.dumps(answers)


def test_a_token_reads_nothing_of_another_tenant_in_its_batch(app, world, cluster, cli):
    world.sql(VETTED)
    gateway = Gateway(cluster, cli)
    cluster.gateway(gateway.port)
    start(world, cluster)
    clients = {
        tenant: gateway.client(tenant, "--submit", "*", "--tag", f"tenant={tenant}")
        for tenant in ("acme", "zeta")
    }
    for how, state in WAYS.items():
        since, jobs, last_steps = world.value("SELECT taskqueues.now()").isoformat(), {}, {}
        for tenant in clients:
            job = quotes_its_items.s([how, f"secret of {tenant}"]).on_error(tells_the_tenant.s())
            jobs[tenant] = job.freeze()
            # An error is copied to a chain's later steps, and to a chord's body.
            canvas = job | echo.s() if tenant == "acme" else chord([job], echo.s())
            last_steps[tenant] = world.enqueue(canvas, tags={"tenant": tenant}).id
        until(lambda: not world.count("live_jobs"))
        assert [[how, "secret of acme"], [how, "secret of zeta"]] in map(sorted, calls(world)), how

        for own, other in (("acme", "zeta"), ("zeta", "acme")):
            read = all_that_it_can_read(clients[own], last_steps[own], since)
            assert world.job(jobs[own]).state == state, how
            assert f"secret of {other}" not in read, how
            assert f"secret of {other}" not in str(app.jobs.history(jobs[own].id)), how
            assert (f"secret of {own}" in read) == (how not in WITHHELD), how
            told = [each for each in calls(world) if each == f"told {own} of {jobs[own].id}"]
            assert len(told) == (state == "failed"), how

    # An operator can still read all of it.
    assert "secret of zeta" in app.jobs.log(jobs["acme"].id, 1) + app.jobs.log(jobs["zeta"].id, 1)


@batch_task(size=2, wait=600, keep_log=True)
def prints_and_sends(items):
    print(items)
    echo.apply_async(queue="nobody")
    return items


def test_erasing_a_job_erases_its_batchs_log_and_a_batch_passes_on_common_tags(app, world, cluster):
    start(world, cluster)
    results = [
        prints_and_sends.apply_async([f"secret {tenant}"], tags={"tenant": tenant, "site": "eu"})
        for tenant in "ab"
    ]
    until(lambda: all(each.ready() for each in results))
    assert "secret b" in app.jobs.log(results[0].id)
    assert [job.tags for job in app.jobs.list(task=echo.name)] == [{"site": "eu"}]
    assert app.jobs.delete_many(tags={"tenant": "b"}) == 1
    assert not world.count("log_chunks")


@batch_task(size=2, wait=600)
def sends_for_each(items):
    return [echo.apply_async(queue="nobody", tags={"tenant": each}).id for each in items]


def test_a_batch_can_say_whose_each_new_job_is(app, world, cluster):
    start(world, cluster)
    both = [sends_for_each.apply_async([x], tags={"tenant": x, "site": "eu"}) for x in "ab"]
    sent = [app.jobs.get(each.get(60)).tags for each in both]
    assert sent == [{"tenant": x, "site": "eu"} for x in "ab"]
