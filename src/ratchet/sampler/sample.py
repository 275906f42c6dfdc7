"""One draw from the token tree, with the mass of excluded replies removed.

It is the plain draw, unless that meets a closed branch. So a search that excludes misses no right
reply that best-of-N finds. Otherwise it starts again, and chooses each token in proportion to
p · r, where r is the share of its mass that is still open. Either way it comes exactly from the
model's law conditioned on the open replies.
"""

import asyncio
import random
from collections import defaultdict
from typing import NamedTuple, Protocol

from ratchet.draws.draw import PAUSED, Draw, Query, Tokens
from ratchet.draws.model import Exhausted
from ratchet.rounding import significant
from ratchet.runtime.jobs import gather
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.tree import Engine, Floats, NextToken, Urn

# The share of each prefix's mass that is still open, kept up to date as a search excludes more.
#
# Let r(node) be that share: 0 if the node is closed, 1 if nothing below it is, and otherwise Σ
# p(token) · r(child). r is always summed from the children: taking 1 − closed mass would lose the
# tail of a peaked model, and could not tell exhaustion from rounding. Closing a node changes r only
# above it, so an update costs what is new, however much was closed before.

SIBLINGS = 24
"""The likeliest tokens after each excluded prefix that are tested, and closed if doomed too."""

Shares = dict[Tokens, dict[int, float]]
"""For each prefix with something closed below it, r of the children where r may not be 1."""

_Branch = tuple[Tokens, int]
"""A prefix, and a token after it."""


class _Fork(NamedTuple):
    """Enough of a node's law to sum r, so that a long search need not keep its nodes in memory."""

    top: list[int]
    known: dict[int, float]
    rest: float
    """The mass of all other tokens."""


def weights(law: NextToken, children: dict[int, float]) -> Floats:
    """p · r for each token."""
    found: Floats = law.p.copy()
    found[list(children)] *= list(children.values())
    return found


async def open_shares(engine: Engine, query: Query, avoid: Avoid) -> Shares:
    if query.id not in avoid.shares:
        avoid.shares[query.id] = _Sums(engine, query, avoid.memory.setdefault(query.id, {}))
    sums: _Sums = avoid.shares[query.id]
    return await sums.update(avoid)


class _Sums:
    def __init__(self, engine: Engine, query: Query, forks: dict[Tokens, _Fork]) -> None:
        self.engine, self.query, self.forks = engine, query, forks
        self.shares: Shares = {(): {}}
        self._paths = self._answers = self._replies = 0  # how many have been taken in
        # Open branches, under the answer or the reply whose refutation would close them.
        self._by_answer: defaultdict[str, set[_Branch]] = defaultdict(set)
        self._by_reply: defaultdict[str, set[_Branch]] = defaultdict(set)
        # Work that is left. It is kept here, so that a draw that is cancelled loses none.
        self._unmeasured: dict[Tokens, None] = {}
        self._untested: set[Tokens] = {()}
        self._unsummed: set[Tokens] = set()
        self._updating = asyncio.Lock()

    async def update(self, avoid: Avoid) -> Shares:
        async with self._updating:  # draws made side by side share one update
            self._close_refuted(avoid)
            for path in avoid.paths[self._paths :]:
                self._close_path(path, avoid)
            self._paths = len(avoid.paths)
            await gather(map(self._measure, self._unmeasured))
            self._unmeasured.clear()
            self._test_siblings(avoid)
            self._sum()
        return self.shares

    def _close_refuted(self, avoid: Avoid) -> None:
        for answer in avoid.answers[self._answers :]:
            for branch in self._by_answer.pop(answer, ()):
                self._close(*branch)
        for reply in avoid.replies[self._replies :]:
            for branch in self._by_reply.pop(reply, ()):
                self._test(*branch, avoid)
        self._answers, self._replies = len(avoid.answers), len(avoid.replies)

    def _close_path(self, path: Tokens, avoid: Avoid) -> None:
        """Close it at its first doomed prefix, or else at its end."""
        for depth, token in enumerate(path[:-1]):
            prefix, child = path[:depth], path[: depth + 1]
            self._follow(prefix, token)
            if child not in self.shares:
                self._test(prefix, token, avoid)
            if self.shares[prefix][token] == 0:
                return
            if child not in self.shares:
                self.shares[child] = {}
                self._untested.add(child)
        self._follow(path[:-1], path[-1])
        self._close(path[:-1], path[-1])

    def _follow(self, prefix: Tokens, token: int) -> None:
        """A token on a closed path needs its own term in the sum."""
        self.shares[prefix].setdefault(token, 1.0)
        if prefix not in self.forks or token not in self.forks[prefix].known:
            self._unmeasured[prefix] = None
            self._untested.add(prefix)

    async def _measure(self, prefix: Tokens) -> None:
        tree = self.engine.tree
        node = tree.descend(self.engine.start(self.query), prefix)
        law = await tree.law(node, self.query.sampling)
        top = law.top(SIBLINGS)
        tokens = [*top, *self.shares[prefix]]
        known = dict(zip(tokens, law.p[tokens].tolist(), strict=True))
        rest = float(weights(law, dict.fromkeys(known, 0.0)).sum())
        self.forks[prefix] = _Fork(top, known, rest)

    def _test_siblings(self, avoid: Avoid) -> None:
        for prefix in self._untested if avoid.rules else ():
            for token in self.forks[prefix].top:
                if token not in self.shares[prefix]:
                    self._test(prefix, token, avoid)
        self._untested.clear()

    def _test(self, prefix: Tokens, token: int, avoid: Avoid) -> None:
        """Close a branch if the rules exclude it, and otherwise note what would."""
        if avoid.rules is None:
            return
        tokens = (*prefix, token)
        ending = self.engine.ending(self.query, self.engine.start(self.query), tokens)
        text, finish = ending or (self.engine.certain_text(self.query, tokens), None)
        if avoid.rules.excludes(text, finish):
            self._close(prefix, token)
        elif (answer := avoid.rules.answer(text, finish)) is not None:
            self._by_answer[answer].add((prefix, token))
            if ending:
                self._by_reply[text].add((prefix, token))

    def _close(self, prefix: Tokens, token: int) -> None:
        self.shares[prefix][token] = 0.0
        while prefix and prefix not in self._unsummed:
            self._unsummed.add(prefix)
            prefix = prefix[:-1]

    def _sum(self) -> None:
        for prefix in sorted(self._unsummed, key=len, reverse=True):
            fork, children = self.forks[prefix], self.shares[prefix]
            siblings = self.shares[prefix[:-1]]
            if siblings[prefix[-1]] > 0:  # what is closed stays so, whatever is open below it
                terms = [p * children.get(token, 1.0) for token, p in fork.known.items()]
                siblings[prefix[-1]] = fork.rest + sum(terms)
        self._unsummed.clear()


# The draw itself.


class HasEngine(Protocol):
    @property
    def engine(self) -> Engine: ...


async def sample(
    model: HasEngine,
    query: Query,
    seed: int,
    index: int,
    avoid: Avoid | None,
    begun: Tokens,
    one_line: bool,
) -> Draw:
    """With `one_line` it pauses at a line end. Going on from `begun` gives the same draw, with
    the probability of the new tokens alone."""
    engine = model.engine
    start = engine.start(query)
    shares = await open_shares(engine, query, avoid) if avoid else {}
    stream = random.Random(f"{query.stream}/{seed}/{index}")
    tokens, probability, steering = begun, 1.0, False
    node = engine.tree.descend(start, tokens)
    for _ in tokens:
        stream.random()
    while True:
        law = await engine.tree.law(node, query.sampling)
        open_after = shares.get(tokens, {})
        urn = Urn(weights(law, open_after)) if steering and open_after else law.urn
        if urn.total == 0:
            raise Exhausted
        token = urn.pick(1 - stream.random())
        tokens += (token,)
        probability *= law.p[token]
        del law, urn  # a waiting draw must not hold a vocabulary's worth of floats
        if open_after.get(token) == 0:
            node, tokens, probability, steering = start, (), 1.0, True
            continue
        ending = engine.ending(query, start, tokens)
        if one_line and not ending and "\n" in engine.decode((token,)):
            ending = engine.certain_text(query, tokens), PAUSED
        if ending:
            prompt = engine.render(query).tokens
            return Draw(*ending, tokens, significant(probability, 6), prompt_tokens=prompt)
        node = engine.tree.descend(node, (token,))
