"""What the explorer asks of a model, and the thread on which it waits."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from dataclasses import replace
from threading import RLock
from typing import Any

import ipywidgets as w

from ratchet.answers import read
from ratchet.display import html
from ratchet.display.page import scoped
from ratchet.distributions.counting import POSITIONS, enumerate_answers, of_replies
from ratchet.distributions.exact import Distribution, Reply
from ratchet.draws.draw import Draw
from ratchet.draws.model import Model
from ratchet.errors import RunError
from ratchet.explorer.form import filling
from ratchet.policies import best_first
from ratchet.runtime.jobs import Job, gather, on_shared_loop
from ratchet.runtime.threads import background_loop
from ratchet.sampler.ranking import can_rank
from ratchet.solving import asolve
from ratchet.tasks.task import Task

# What the explorer asks of a model: a task's answers, and what best-first would verify next.

MOST_UNEXPLORED = 0.5
"""A walk that leaves more than this says less than a few draws do."""

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


async def answers_of(model: Model, task: Task, draws: int, progress: Progress) -> Distribution:
    """Exact where the replies can be enumerated, and otherwise sampled."""

    def walked(positions: int, covered: float) -> None:
        said = f"Listing the likeliest replies: {covered:.0%} of the probability so far"
        progress(said, max(covered, positions / POSITIONS))

    progress("Starting. A model's first use downloads and loads it", 0)
    if await can_rank(model):
        exact = await enumerate_answers(model, task, None, watch=walked)
        if exact.unexplored <= MOST_UNEXPLORED:
            return exact
    return await _sampled(model, task, draws, progress)


async def _sampled(model: Model, task: Task, draws: int, progress: Progress) -> Distribution:
    query, drawn = model.query(task), list[Draw]()

    def report() -> None:
        progress(f"Sampling replies: {len(drawn)} of {draws}", len(drawn) / draws)

    async def draw(index: int) -> Draw:
        drawn.append(reply := await model.draw(query, 0, index))
        report()
        return reply

    report()
    counts = Counter((d.text, d.finish) for d in await gather(map(draw, range(draws))))
    if all(finish == "error" for _, finish in counts):
        raise RunError(f"every draw failed: {drawn[0].text}")
    replies = (
        Reply((), text, read(task.reader, text, finish), count / draws, finish)
        for (text, finish), count in counts.most_common()
    )
    return replace(await of_replies(task, query, replies), draws=draws)


async def next_best(
    model: Model, task: Task, refuted: Collection[str], calls: int, progress: Progress
) -> str | None:
    """The policy itself is run, with a verifier that accepts the first answer not yet refuted."""
    progress("Finding what best-first would verify next", 0)

    async def is_new(reply: str) -> bool:
        return task.reader(reply) not in refuted

    asked, calls = replace(task.with_key(task.key), verify=is_new), calls + len(refuted)
    receipt = await asolve(model, asked, policy=best_first, calls=calls, generations=calls, seed=0)
    if receipt.error:
        raise RunError(receipt.error)
    return task.reader(receipt.reply) if receipt.reply is not None else None


# One job at a time, on a thread of its own, so that the notebook and its Stop button stay live.

TICK_SECONDS = 0.5


class Work:
    """Once a job is cancelled or replaced, nothing more comes of it: no progress and no result."""

    def __init__(self) -> None:
        self.lock = RLock()
        """Held while a result is shown."""
        self.stop = w.Button(description="Stop", disabled=True)
        self.bar = w.FloatProgress(max=1, layout={"display": "none", "width": "8rem"})
        self.status = w.HTML(layout=filling("14rem"))
        self._job: Future[None] | None = None
        self._current = object()

    def start(
        self,
        make: Callable[[Progress], Job[Any]],
        done: Callable[[Any], None],
        failed: Callable[[Exception], None],
    ) -> None:
        with self.lock:
            self.cancel()
            self.stop.disabled, self.bar.layout.display = False, None
            watched = self._watch(make, done, failed, self._current)
            self._job = asyncio.run_coroutine_threadsafe(watched, background_loop("explorer"))

    def cancel(self) -> None:
        with self.lock:
            if self._job:
                self._job.cancel()
            self._job, self._current = None, object()
            self.stop.disabled, self.bar.layout.display = True, "none"
            self.status.value, self.bar.value = "", 0

    @property
    def is_going(self) -> bool:
        return self._job is not None and not self._job.done()

    def say(self, text: str, kind: str = "") -> None:
        self.status.value = str(scoped(html.p(text, f"status {kind}")))

    def finish(self) -> None:
        """Wait for the job, and for any that follows from it."""
        while True:
            with self.lock:
                job = self._job
            if job is None or job.done():
                return
            wait([job], TICK_SECONDS)

    async def _watch(
        self,
        make: Callable[[Progress], Job[Any]],
        done: Callable[[Any], None],
        failed: Callable[[Exception], None],
        turn: object,
    ) -> None:
        began, latest = time.monotonic(), ("", 0.0)

        def progress(doing: str, share: float) -> None:
            nonlocal latest
            latest = doing, share
            with self.lock:
                if turn is self._current:
                    self.bar.value = share
                    self.say(f"{doing} ({time.monotonic() - began:.0f} s)…")

        job = asyncio.create_task(on_shared_loop(make(progress)))
        try:
            while not (await asyncio.wait([job], timeout=TICK_SECONDS))[0]:
                progress(*latest)
        finally:
            job.cancel()
        with self.lock:
            if turn is self._current:
                self.cancel()
                try:
                    done(job.result())
                except Exception as error:
                    failed(error)
