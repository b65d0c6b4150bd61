"""Looking up the token of many requests at once."""

import asyncio
from types import SimpleNamespace

from taskqueues.gateway.guard import TokenCache
from taskqueues.model.grants import Grant


def test_requests_with_one_token_share_a_query_that_outlives_the_first_of_them():
    grant, queries = Grant("office", [], ["office"], {}), []

    async def scenario():
        asked, answered = asyncio.Event(), asyncio.Event()

        async def run(*query):
            queries.append(query)
            asked.set()
            await answered.wait()
            return grant

        grants = TokenCache(SimpleNamespace(run=run, db=None))
        scope = {"headers": [(b"authorization", b"Bearer tq_x")]}
        first, *others = [asyncio.create_task(grants.of(scope)) for _ in range(5)]
        await asked.wait()
        first.cancel()
        answered.set()
        return await asyncio.gather(*others)

    assert asyncio.run(scenario()) == [grant] * 4
    assert len(queries) == 1
