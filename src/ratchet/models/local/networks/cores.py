"""Spreads work that releases the interpreter's lock over the processor's cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock, local
from typing import Any, TypeVar

T = TypeVar("T")

MOST_CORES = 16
"""Past this, handing out the work takes longer than doing it."""
_limiting = RLock()  # or two models could each restore the other's limit
_thread = local()


def cores() -> int:
    """As many as the process may use, or OMP_NUM_THREADS, as for numpy."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0]
    return min(MOST_CORES, max(1, int(asked)) if asked.isdecimal() else len(allowed))


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_CORES - 1, "ratchet-core")


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # only Linux has it installed

    return ThreadpoolController()


@contextmanager
def blas_on_one_core() -> Iterator[None]:
    """BLAS's own threads spin after each product, and would take the cores from ours."""
    with _limiting, _libraries().limit(limits=1, user_api="blas"):
        yield


def on_all_cores(work: Callable[[T], object], items: Sequence[T]) -> None:
    """The caller's thread takes part, and each thread takes the next item when it is free.

    Work that is spread already is not spread again.
    """
    waiting = iter(items)
    nested = getattr(_thread, "sharing", False)
    helpers = 0 if nested else min(cores(), len(items)) - 1

    def take_turns() -> None:
        _thread.sharing = nested or helpers > 0
        try:
            for item in waiting:
                work(item)
        finally:
            _thread.sharing = nested

    others = [_workers(os.getpid()).submit(take_turns) for _ in range(helpers)]
    try:
        take_turns()
    finally:  # even after Ctrl-C, nothing may go on writing to memory that is used again
        for other in others:
            if not other.cancel():
                other.result()
