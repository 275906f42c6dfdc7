"""Keeps a number of jobs at work. One that waits on others gives up its place to the next."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from ratchet.runtime.jobs import Job, cancel

T = TypeVar("T")


class _Place:
    """One job's. It is given up while every search in the job is waiting."""

    def __init__(self, holders: set["_Place"], on_change: Callable[[], None]) -> None:
        self._holders, self._on_change = holders, on_change
        self._searches = self._waiting = 0
        holders.add(self)

    def count(self, searches: int, waiting: int) -> None:
        self._searches += searches
        self._waiting += waiting
        if self._waiting and self._waiting >= self._searches:
            self.leave()
        else:
            self._holders.add(self)

    def leave(self) -> None:
        self._holders.discard(self)
        self._on_change()


_current: ContextVar[_Place | None] = ContextVar("place", default=None)


@contextmanager
def counted(*, searches: int = 0, waiting: int = 0) -> Iterator[None]:
    """Around a search of the current job, or around a wait that other jobs must end."""
    if place := _current.get():
        place.count(searches, waiting)
    try:
        yield
    finally:
        if place:
            place.count(-searches, -waiting)


async def gather_in_places(jobs: Iterable[Job[T]], places: int) -> list[T]:
    """Results in order. The first failure cancels the others.

    A job begins when a place is free. One that has waited goes on at once, free place or not.
    """
    holders: set[_Place] = set()
    changed = asyncio.Event()
    unstarted = enumerate(jobs)
    running: dict[asyncio.Task[T], int] = {}
    ended: list[asyncio.Task[T]] = []
    results: dict[int, T] = {}

    async def in_place(job: Job[T], place: _Place) -> T:
        _current.set(place)
        result = await job
        place.leave()
        return result

    def start(index: int, job: Job[T]) -> None:
        task = asyncio.create_task(in_place(job, _Place(holders, changed.set)))
        task.add_done_callback(end)
        task.add_done_callback(lambda _: job.close())  # in case it was cancelled before it began
        running[task] = index

    def end(task: asyncio.Task[T]) -> None:
        ended.append(task)
        changed.set()

    try:
        while True:
            while len(holders) < places and (following := next(unstarted, None)):
                start(*following)
            if not running:
                return [results[index] for index in range(len(results))]
            await changed.wait()
            changed.clear()
            for task in ended:
                results[running[task]] = task.result()
                del running[task]
            ended.clear()
    except (Exception, asyncio.CancelledError):
        await cancel(list(running))
        raise
