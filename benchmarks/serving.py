"""The request rate and memory of runs against a mock server, which has a process of its own."""

import asyncio
import gc
import json
import tempfile
import time
import tracemalloc
from statistics import median

import tornado.web
from mock_server import start_server

import ratchet as rt
from ratchet.draws.model import Model

LATENCY, CONCURRENCY, REPEATS = 0.2, 32, 5


class Chat(tornado.web.RequestHandler):
    """One answer in five is right. The model's name says how it behaves."""

    def get(self) -> None:
        self.write({"data": []})

    async def post(self) -> None:
        body = json.loads(self.request.body)
        await asyncio.sleep(0 if body["model"] == "instant" else LATENCY)
        count = body["n"] if body["model"] == "honours n" else 1
        texts = ["Let me see. " * 80 + str((body["seed"] + i) % 5) for i in range(count)]
        choices = [{"finish_reason": "stop", "message": {"content": text}} for text in texts]
        self.write({"choices": choices, "usage": {"prompt_tokens": 20, "completion_tokens": 240}})


def tasks(count: int) -> list[rt.Task]:
    return [rt.Task(f"Question {i}", answer="0", key="number") for i in range(count)]


def share_of_rate(requests: int, start: float) -> float:
    return requests / (time.perf_counter() - start) / (CONCURRENCY / LATENCY)


def run_rate(url: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        model = rt.load("ignores n", server=url, concurrency=CONCURRENCY, store=store)
        listed, start = tasks(500), time.perf_counter()
        runs = rt.run(model, listed, ["rejection"], calls=3)
        return share_of_rate(runs.frame["generations"].sum(), start)


def vote_rate(model: Model, task: rt.Task) -> float:
    start = time.perf_counter()
    return share_of_rate(rt.solve(model, task, policy="vote", calls=32).generations, start)


def vote_rates(url: str, name: str) -> list[float]:
    model = rt.load(name, server=url, concurrency=CONCURRENCY)
    return [vote_rate(model, task) for task in tasks(2)]


def megabytes(url: str, count: int) -> tuple[float, float, float]:
    """Python's memory in the result, in the store besides, and at the peak besides both."""

    def held() -> int:
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with tempfile.TemporaryDirectory() as store:
        model = rt.load("instant", server=url, concurrency=CONCURRENCY, store=store)
        listed = tasks(count)
        tracemalloc.start()
        runs = rt.run(model, listed, ["iid"], calls=1)
        peak, both = tracemalloc.get_traced_memory()[1], held()
        del model, listed
        result = held()
        tracemalloc.stop()
    assert len(runs.receipts) == count
    return result / 1e6, (both - result) / 1e6, (peak - both) / 1e6


def report(work: str, shares: list[float]) -> None:
    print(f"| {work} | {median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%}) |", flush=True)


def main() -> None:
    url = start_server(Chat)
    rt.run(rt.load("instant", server=url), tasks(1), ["iid"])  # imports are not timed

    print("| work | share of the allowed rate |\n|---|---|")
    report("500 tasks", [run_rate(url) for _ in range(REPEATS)])
    for name in ("honours n", "ignores n"):
        first, later = zip(*(vote_rates(url, name) for _ in range(REPEATS)), strict=True)
        report(f"A vote of 32, {name}: a model's first call", list(first))
        report(f"A vote of 32, {name}: a later call", list(later))
    print("\n| tasks | result, MB | store | peak, besides both |\n|---|---|---|---|")
    for count in (1_000, 10_000):
        print(f"| {count:,} | " + " | ".join(f"{mb:.1f}" for mb in megabytes(url, count)) + " |")


if __name__ == "__main__":
    main()
