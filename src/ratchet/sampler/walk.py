"""Enumerates replies, most probable prefix first, a batch of positions at a time."""

import heapq
from collections.abc import Callable, Container
from typing import NamedTuple

from ratchet.draws.draw import Draw, Query, Round, Tokens
from ratchet.runtime.jobs import gather
from ratchet.sampler.engine import Engine
from ratchet.sampler.tree import Node

CHILDREN = 64
"""Children listed at a time. The next ones are listed when the last of these is reached."""
ROUND_POSITIONS = 8
ROUND_LEAVES = 256
ROUND_SPREAD = 8
"""A round leaves for later any prefix this many times less probable than its first."""


def most_positions(walked: int) -> int:
    """In the next round, after so many positions of reply."""
    return max(ROUND_POSITIONS, walked // 8)


class _Fork(NamedTuple):
    node: Node
    tokens: Tokens
    mass: float
    children: list[tuple[int, float]]
    complete: bool


class Walk:
    def __init__(self, engine: Engine, query: Query, settled: Callable[[str], bool] | None) -> None:
        self.engine, self.query, self.settled = engine, query, settled
        self.start = engine.start(query)
        self.rounds = self.vocabulary = 0
        self.positions = self.start.depth
        self._frontier: list[tuple[float, Tokens, _Fork, int]] = []
        self._leaves: list[Draw] = []

    async def round(self, number: int, known: Container[Tokens]) -> Round:
        """Go on to the end of a round, and report each leaf that is not `known`.

        A walk that resumes from stored rounds runs through them again, since it needs their keys
        and values. `known` keeps a leaf from being counted twice if rounding reorders a near tie.
        """
        while self.rounds <= number:
            await (self._advance() if self.rounds else self._fork(self.start, (), 1.0))
            self.rounds += 1
        leaves, self._leaves = [x for x in self._leaves if x.tokens not in known], []
        pieces = {token: self.engine.decode((token,)) for x in leaves for token in x.tokens}
        return Round(leaves, self.positions, not self._frontier, pieces, self.vocabulary)

    async def _advance(self) -> None:
        forks: list[tuple[Node, Tokens, float]] = []
        floor, found = 0.0, 0
        while self._frontier and -self._frontier[0][0] >= floor and found < ROUND_LEAVES:
            negative, _, fork, rank = heapq.heappop(self._frontier)
            floor = floor or -negative / ROUND_SPREAD
            tokens = (*fork.tokens, fork.children[rank][0])
            if ending := self._ending(tokens):
                self._leaves.append(Draw(*ending, tokens, -negative))
                found += 1
            else:
                node = self.engine.tree.descend(fork.node, tokens[-1:])
                forks.append((node, tokens, -negative))
            if rank + 1 < len(fork.children):
                self._push(fork, rank + 1)
            elif not fork.complete:
                await self._fork(fork.node, fork.tokens, fork.mass, fork.children)
            if len(forks) >= most_positions(self.positions - self.start.depth):
                break
        self.positions += len(forks)
        await gather(self._fork(*fork) for fork in forks)

    def _ending(self, tokens: Tokens) -> tuple[str, str] | None:
        if ending := self.engine.ending(self.query, self.start, tokens):
            return ending
        if self.settled and self.settled(text := self.engine.certain_text(self.query, tokens)):
            return text, "settled"
        return None

    async def _fork(
        self, node: Node, tokens: Tokens, mass: float, listed: list[tuple[int, float]] | None = None
    ) -> None:
        """Put a node's likeliest child that is not yet `listed` on the frontier."""
        law = await self.engine.tree.law(node, self.query.sampling)
        self.vocabulary = len(law.p)
        children = listed or []
        seen, wanted = {token for token, _ in children}, max(CHILDREN, 4 * len(children))
        top = law.top(wanted)
        children = children + [(token, float(law.p[token])) for token in top if token not in seen]
        if len(children) > len(seen):
            self._push(_Fork(node, tokens, mass, children, len(top) < wanted), len(seen))

    def _push(self, fork: _Fork, rank: int) -> None:
        mass = fork.mass * fork.children[rank][1]
        # Ties go by the prefix, not by arrival, so that the order is the same in any batch.
        heapq.heappush(self._frontier, (-mass, fork.tokens, fork, rank))
