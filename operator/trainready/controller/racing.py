"""Running several pieces of work for only as long as all of them last."""

import asyncio
from collections.abc import Coroutine
from typing import Any

# Kopf can hang when it is cancelled while it starts. What outlives its term has no Lease to write with.
GRACE_SECONDS = 8


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=GRACE_SECONDS)
    for task in done:
        if not task.cancelled():
            task.result()
