"""A walk of a local model's tree, a stored round at a time."""

from collections.abc import Callable

from ratchet.answers.key import Key, identity, settles
from ratchet.draws.draw import Draw, Query, Round, Tokens
from ratchet.draws.spending import Size
from ratchet.draws.totals import current_total
from ratchet.sampler.tree_sampler import TreeSampler
from ratchet.sampler.walk import Walk, most_positions


class TreeExploration:
    """The leaves of one query's tree that are known so far. Rounds come through the store."""

    def __init__(self, model: TreeSampler, query: Query, key: Key) -> None:
        self.model, self.query = model, query
        self.settled: Callable[[str], bool] | None = settles(key)
        self.until = identity(key) if self.settled else ""
        self.leaves: dict[Tokens, Draw] = {}
        self.pieces: dict[int, str] = {}
        self.rounds = self.positions = self.prompt_positions = self.vocabulary = 0
        self.covered = 0.0
        self.finished = False
        self._walk: Walk | None = None

    @property
    def unexplored(self) -> float:
        return 0.0 if self.finished else max(0.0, 1 - self.covered)

    @property
    def next_round(self) -> Size:
        """The most that it can compute."""
        if not self.rounds:
            return Size(prompt=len(self.model.prompt_of(self.query)))
        return Size(reply=most_positions(self.positions - self.prompt_positions))

    def pieces_of(self, path: Tokens) -> tuple[str, ...]:
        return tuple(self.pieces[token] for token in path)

    async def advance(self) -> list[Draw]:
        """One more round. Returns its new leaves."""
        slot = (self.query.id, None, self.rounds, self.until)
        found = await self.model.store.fetch(self.query, slot, self._make, self.model.render)
        new = [leaf for leaf in found.leaves if leaf.tokens not in self.leaves]
        self.leaves.update((leaf.tokens, leaf) for leaf in new)
        self.pieces.update(found.pieces)
        self.covered += sum(leaf.probability or 0 for leaf in new)
        self.positions, self.finished = found.positions, found.finished
        self.prompt_positions = self.prompt_positions or found.positions
        self.vocabulary = found.vocabulary
        self.rounds += 1
        return new

    async def _make(self) -> Round:
        walks, name = self.model.store.walks, (self.query.id, self.until)
        self._walk = walks.get(name) or Walk(self.model.engine, self.query, self.settled)
        walks[name] = self._walk
        before = self.positions or self.next_round.prompt
        try:
            async with current_total().request(self.model, self.next_round) as request:
                found = await self._walk.round(self.rounds, self.leaves)
                request.pay_for(Size(request.most.prompt, found.positions - before))
            return found
        except BaseException:
            del walks[name]  # a walk cut short in a round has lost part of its frontier
            raise
