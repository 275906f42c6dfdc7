"""One job at a time, on a thread of its own, so that the notebook and its Stop button stay live."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import RLock
from typing import Any

import ipywidgets as w

from ratchet.display import html
from ratchet.display.page import scoped
from ratchet.explorer.form import filling
from ratchet.explorer.inquiry import Progress
from ratchet.runtime.jobs import Job, on_shared_loop
from ratchet.runtime.threads import background_loop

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
