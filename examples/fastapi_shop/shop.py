import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from taskqueues import App, enqueue_async, get_async

app = App("shop")
engine = create_async_engine(
    make_url(os.environ["TASKQUEUES_DATABASE_URL"]).set(drivername="postgresql+asyncpg")
)


@app.task
async def pack(item: str) -> str:
    await asyncio.sleep(0.1)
    return f"packed {item}"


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
