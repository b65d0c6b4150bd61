"""Bots that wait at a gateway and get no job. Each has a claim open, on its own connection."""

import asyncio
import json
import os
import re
import resource
import sys

from bench.remote_access import TOKEN

BOTS, RACKS = 2000, 20
READY = "All are waiting"
# As long as a Python worker's claim waits.
_WAIT = 20


async def _bot(port: int, number: int) -> None:
    # Their claims are spread evenly over time, as those of a fleet are.
    await asyncio.sleep(_WAIT * number / BOTS)
    claim = {"bot": f"b{number}", "dimensions": {"rack": str(number % RACKS)}, "tasks": ["single"]}
    body = json.dumps(claim | {"wait": _WAIT})
    request = (
        f"POST /v1/claims HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {os.environ[TOKEN]}\r\n\r\n{body}"
    ).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    if number == BOTS - 1:
        print(READY)
    while True:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        [length] = re.findall(rb"content-length: (\d+)", head)
        if (answer := json.loads(await reader.readexactly(int(length)))) != {"attempts": []}:
            raise RuntimeError(f"a waiting bot was answered {answer}")


async def _main(port: int) -> None:
    await asyncio.gather(*(_bot(port, number) for number in range(BOTS)))


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * BOTS, most))
    asyncio.run(_main(int(sys.argv[1])))
