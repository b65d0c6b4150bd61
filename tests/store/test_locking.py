"""Claims and commits that wait for one another's locks."""

from taskqueues import Limit, enqueue_many
from taskqueues.model.attempts import Delivery, Outcome
from taskqueues.producer.task_rules import rules_of_app
from taskqueues.store.flow_control import rules
from taskqueues.store.lifecycle.claim import claim
from taskqueues.store.lifecycle.conclude import conclude
from tests.project import add
from tests.support import declare, delivery_of, in_parallel, until


def delivery_for(world, results, task):
    generations = dict(world.sql("SELECT id, generation FROM taskqueues.live_jobs"))
    each = [delivery_of(result.id, generations[result.id], task.name) for result in results]
    return Delivery.of([one.tickets[0] for one in each], each[0].lane, "w")


def test_a_limit_holds_whatever_the_databases_default_isolation_level(app, world):
    task = declare(app, "one", Limit("one", concurrency=1))
    rules.declare(world.db, rules_of_app(app, None))
    first, *others = [delivery_for(world, [task.delay()], task) for _ in range(3)]
    claim(world.db, first, 60)
    app.jobs.cancel(first.ids[0], terminate=True)
    name = world.value("SELECT current_database()")
    world.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    world.db.forget_connections()
    with app.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT FROM taskqueues.buckets FOR UPDATE").rowcount
        in_parallel(
            lambda: until(lambda: world.blocked_backends() == 2) and connection.rollback(),
            *(lambda each=each: claim(world.db, each, 60) for each in others),
        )
    assert world.count("live_jobs", "token IS NOT NULL") == 1


def test_a_sets_commit_locks_its_rows_in_the_order_of_their_ids_as_a_cancel_does(app, world):
    with app.engine.begin() as connection:
        results = enqueue_many(connection, [add.s(1, 2).set(task_id=name) for name in "ba"])
    delivery = delivery_for(world, results, add)
    claim(world.db, delivery, 60)
    endings = delivery.all_ending(Outcome.FAILED, "")
    lock = "SELECT FROM taskqueues.live_jobs WHERE id = '{}' FOR UPDATE SKIP LOCKED"

    def lock_the_second():
        until(world.blocked_backends)
        locked = connection.exec_driver_sql(lock.format("b")).rowcount
        connection.rollback()
        return locked

    def commit(sql):
        return conclude(sql, world.parts.settings, endings, delivery.token)

    with app.engine.connect() as connection:
        connection.exec_driver_sql(lock.format("a"))
        assert in_parallel(lock_the_second, lambda: world.db.transact(commit)) == [1, {"a", "b"}]
