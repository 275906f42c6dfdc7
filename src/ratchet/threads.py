"""Work off the caller's event loop, which a slow verifier may hold up. None of it delays exit."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from ratchet.jobs import Job

T = TypeVar("T")
_starting = threading.Lock()


def background_loop(purpose: str = "requests") -> asyncio.AbstractEventLoop:
    """One loop for each purpose. All requests to servers are made on the same one."""
    with _starting:
        return _loop_of(purpose, os.getpid())  # a forked process has none of its parent's threads


@cache
def _loop_of(purpose: str, process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"ratchet-{purpose}", daemon=True).start()
    return loop


async def in_background(job: Job[T]) -> T:
    """Await a job that runs on the background loop. Cancelling the wait cancels the job."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, background_loop()))


class Workers:
    """Calls plain functions, at most `limit` at once.

    Python joins a `ThreadPoolExecutor`'s threads at exit, so Ctrl-C would wait for a slow call.
    """

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    async def call(self, function: Callable[[], T]) -> T:
        """Cancelling drops a call that has not begun. One that has goes on to its end."""
        result: Future[T] = Future()
        with self._lock:
            self._queue.append((result, function))
            if self._free:
                self._free -= 1
                threading.Thread(target=self._work, name="ratchet-worker", daemon=True).start()
        return await asyncio.wrap_future(result)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._free += 1
                    return
                result, function = self._queue.popleft()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except BaseException as error:
                    result.set_exception(error)


class Limit:
    """A semaphore that the event loops of several threads can share."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line: dict[Future[None], tuple[int, asyncio.AbstractEventLoop]] = {}
        """In order of arrival, with each one's thread and loop. The first `limit` have a place."""
        self._lock = threading.Lock()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        turn: Future[None] = Future()
        thread, loop = threading.get_ident(), asyncio.get_running_loop()
        with self._lock:
            self._line[turn] = thread, loop
            # A blocking call inside a job has paused the loop on which those ahead would end.
            holders = islice(self._line.values(), self._limit)
            nested = any(at == thread and on is not loop for at, on in holders)
            if nested or len(self._line) <= self._limit:
                turn.set_result(None)
        try:
            await asyncio.shield(asyncio.wrap_future(turn))
            yield
        finally:
            with self._lock:
                del self._line[turn]
                for ahead in islice(self._line, self._limit):
                    if not ahead.done():
                        ahead.set_result(None)
