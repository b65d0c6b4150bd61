import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from taskqueues import App, Limit, Task, enqueue_async, get_async, shared_client

app = App("shop")
engine = create_async_engine(
    make_url(os.environ["TASKQUEUES_DATABASE_URL"]).set(drivername="postgresql+asyncpg")
)


@shared_client
async def vendor() -> AsyncIterator[httpx.AsyncClient]:
    url = f"http://127.0.0.1:{os.environ.get('VENDOR_PORT', '8001')}"
    async with httpx.AsyncClient(base_url=url, timeout=30) as client:
        yield client


@app.task(
    bind=True,
    limits=[Limit("vendor", concurrency=100)],
    autoretry_for=(httpx.TransportError,),
    retry_backoff=True,
    max_retries=10,
    time_limit=60,
)
async def pack(self: Task, item: str) -> str:
    response = await (await vendor()).post(f"/parcels/{item}")
    if response.status_code == 429:
        app.limits.pause("vendor", response.headers["Retry-After"])
        raise self.retry(countdown=0)  # the retry waits for the pause too
    return response.raise_for_status().json()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.execute(text("CREATE TABLE IF NOT EXISTS orders (item text)"))
    yield


api = FastAPI(lifespan=lifespan)


@api.post("/orders/{item}")
async def order(item: str) -> str:
    async with AsyncSession(engine) as session, session.begin():
        await session.execute(text("INSERT INTO orders VALUES (:item)"), {"item": item})
        result = await enqueue_async(session, pack.s(item))
    return await get_async(result, timeout=60)
