"""The floors that evalrail is measured against: `python bare.py KIND [URL CONCURRENCY]`."""

import asyncio
import json
import sys
from pathlib import Path


async def ask_all(ask, concurrency: int) -> None:
    rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())  # noqa: ASYNC240

    async def work():
        for row in rows:
            await ask([{"role": "user", "content": row["input"]}])

    await asyncio.gather(*(work() for _ in range(concurrency)))


async def with_aiohttp(url: str, concurrency: int) -> None:
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(messages):
            body = {"model": "sum-80", "messages": messages}
            async with session.post(f"{url}/chat/completions", json=body) as reply:
                await reply.json()

        await ask_all(ask, concurrency)


async def with_litellm(url: str, concurrency: int) -> None:
    import litellm

    def ask(messages):
        return litellm.acompletion("openai/sum-80", messages, api_base=url, api_key="local")

    await ask_all(ask, concurrency)


def empty_flow() -> None:
    from prefect import flow

    flow(lambda: None, name="empty")()


if __name__ == "__main__":
    if sys.argv[1] == "flow":
        empty_flow()
    else:
        client = {"aiohttp": with_aiohttp, "litellm": with_litellm}[sys.argv[1]]
        asyncio.run(client(sys.argv[2], int(sys.argv[3])))
