"""A stand-in for a parcel service. It takes a second to answer, and turns some requests down."""

import asyncio
from itertools import count

from fastapi import FastAPI, HTTPException

api = FastAPI()
requests = count()


@api.post("/parcels/{item}")
async def parcel(item: str) -> str:
    if next(requests) % 50 == 0:
        raise HTTPException(429, headers={"Retry-After": "1"})
    await asyncio.sleep(1)
    return f"packed {item}"
