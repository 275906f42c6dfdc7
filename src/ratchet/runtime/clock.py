"""A search's time. In a run it leaves out what the search loses to the others."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

SOON = 0.005


@dataclass
class _Blocked:
    """Seconds for which plain functions have held up one thread's loop."""

    seconds: float = 0.0


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.blocked = _Blocked()


_thread = _ThisThread()
_current: ContextVar["Clock | None"] = ContextVar("clock", default=None)


class Clock:
    def __init__(self, seconds: float, in_run: bool) -> None:
        """Outside a run somebody is waiting, so all time counts."""
        self.seconds, self.in_run = seconds, in_run
        self._blocked = _thread.blocked if in_run else _Blocked()
        self._used, self._read_at = 0.0, self._now()
        self._queued = self._served = self._limits = 0
        self._lock = threading.Lock()

    def left(self) -> float:
        self._change()
        return self.seconds - self._used

    def _now(self) -> float:
        return time.monotonic() - self._blocked.seconds

    def _change(self, queued: int = 0, served: int = 0, used: float = 0.0) -> None:
        with self._lock:
            now, only_waits = self._now(), self.in_run and self._queued and not self._served
            self._used += used + (0 if only_waits else now - self._read_at)
            self._read_at = now
            self._queued += queued
            self._served += served

    @asynccontextmanager
    async def limit(self) -> AsyncIterator[None]:
        """As `asyncio.timeout`. Where limits are nested, the inner one ends first."""
        loop, token = asyncio.get_running_loop(), _current.set(self)
        self._limits += 1
        is_outermost = self._limits == 1
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if self.left() > 0 or (is_outermost and self._limits > 1):
                timer = loop.call_later(max(self.left(), SOON), look)
            else:
                timeout.reschedule(loop.time())

        timer = loop.call_later(max(self.left(), 0), look)
        try:
            async with asyncio.timeout(None) as timeout:
                yield
        finally:
            timer.cancel()
            self._limits -= 1
            _current.reset(token)


def current_clock() -> Clock | None:
    return _current.get()


@contextmanager
def _counted(queued: int = 0, served: int = 0) -> Iterator[None]:
    if clock := current_clock():
        clock._change(queued, served)
    try:
        yield
    finally:
        if clock:
            clock._change(-queued, -served)


@contextmanager
def queueing() -> Iterator[None]:
    """The clock stands while a search waits for a place, unless it also holds one."""
    with _counted(queued=1):
        yield


@contextmanager
def served() -> Iterator[None]:
    with _counted(served=1):
        yield


@contextmanager
def blocking() -> Iterator[None]:
    """Around a plain function on the loop's own thread. Only the search that called it pays."""
    blocked, began = _thread.blocked, time.monotonic()
    before = blocked.seconds
    try:
        yield
    finally:
        took = time.monotonic() - began
        blocked.seconds = before + took
        if (clock := current_clock()) and clock.in_run:
            clock._change(used=took)
