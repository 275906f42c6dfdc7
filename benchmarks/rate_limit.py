"""How much of a rate limit a run gets, and how many of its requests are refused.

The server is a mock in a process of its own. The peer is OpenAI's client with its own retries.
"""

import asyncio
import json
import logging
import math
import time
from collections import defaultdict
from contextlib import suppress
from itertools import product
from urllib.request import urlopen

import openai
import tornado.web
from mock_server import start_server

import ratchet as rt

RATE, BURST, LATENCY, TASKS = 20, 20, 0.2, 600
WAITS = {
    "exactly": lambda wait: {"retry-after-ms": f"{wait * 1000:.0f}"},
    "in whole seconds": lambda wait: {"retry-after": str(math.ceil(wait))},
    "not at all": lambda wait: {},
}
PEER_RETRIES = 50


class Limit:
    """It holds `BURST` requests, and refills at `RATE` a second."""

    def __init__(self) -> None:
        self.left, self.began = float(BURST), time.monotonic()
        self.at = self.last_served = self.began
        self.served = self.refused = self.tasks = 0

    def wait(self) -> float:
        now = time.monotonic()
        self.left, self.at = min(BURST, self.left + (now - self.at) * RATE), now
        if self.left < 1:
            self.refused += 1
            return (1 - self.left) / RATE
        self.left, self.served, self.last_served = self.left - 1, self.served + 1, now
        return 0


limits: dict[str, Limit] = defaultdict(Limit)


class Chat(tornado.web.RequestHandler):
    """Each model's name has a limit of its own, and starts with how its waits are named."""

    def get(self) -> None:
        self.write({"data": [], "limits": {name: vars(limit) for name, limit in limits.items()}})

    async def post(self) -> None:
        body = json.loads(self.request.body)
        name = body["model"]
        if wait := limits[name].wait():
            self.set_status(429)
            for header in WAITS[name.partition("/")[0]](wait).items():
                self.set_header(*header)
            self.write({"error": {"message": "Too many requests"}})
            return
        limits[name].tasks += body["messages"][0]["content"].startswith("Question")
        await asyncio.sleep(LATENCY)
        self.write({"choices": [{"finish_reason": "stop", "message": {"content": "1"}}]})


def ours(url: str, name: str, concurrency: int) -> None:
    tasks = [rt.Task(f"Question {i}", answer="1") for i in range(TASKS)]
    rt.run(rt.load(name, server=url, concurrency=concurrency), tasks, "iid")


def peer(url: str, name: str, concurrency: int) -> None:
    async def ask_all() -> None:
        places = asyncio.Semaphore(concurrency)

        async def ask(prompt: str) -> None:
            async with places:
                with suppress(openai.RateLimitError):
                    messages = [{"role": "user", "content": prompt}]
                    await client.chat.completions.create(model=name, messages=messages)

        async with openai.AsyncOpenAI(
            base_url=url, api_key="-", max_retries=PEER_RETRIES
        ) as client:
            await asyncio.gather(*(ask(f"Question {i}") for i in range(TASKS)))

    asyncio.run(ask_all())


def figures(url: str, name: str) -> str:
    with urlopen(f"{url}/models") as response:
        limit = json.load(response)["limits"][name]
    rate = (limit["served"] - BURST) / (limit["last_served"] - limit["began"])
    refused = limit["refused"] / (limit["refused"] + limit["served"])
    return f"{rate / RATE:.0%} | {refused:.0%} | {TASKS - limit['tasks']}"


def main() -> None:
    logging.disable(logging.WARNING)
    url = start_server(Chat)
    print("| wait named | concurrency | rate | refused | lost | the peer's rate | refused | lost |")
    print("|---" * 8 + "|")
    for named, concurrency in product(WAITS, (8, 256)):
        row = [named, str(concurrency)]
        for client in (ours, peer):
            name = f"{named}/{concurrency}/{client.__name__}"
            client(url, name, concurrency)
            row.append(figures(url, name))
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
