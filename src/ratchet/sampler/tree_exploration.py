"""A walk of a local model's tree, a stored round at a time."""

from collections.abc import Callable, Container

from ratchet.answers.key import Key, identity, settles
from ratchet.draws.draw import Draw, Query, Round, Tokens
from ratchet.draws.spending import Size
from ratchet.draws.totals import Request, current_total
from ratchet.sampler.tree import Holder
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
        self._held = Holder()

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
        before = self.positions or self.next_round.prompt
        so_far = self.query, self.settled, self.until, self.rounds, self.leaves, self._held
        async with current_total().request(Request(self.model, self.next_round)) as request:
            found = await self.model.compute(_round, *so_far)
            request.pay_for(Size(request.most.prompt, found.positions - before))
        return found


async def _round(
    model: TreeSampler,
    query: Query,
    settled: Callable[[str], bool] | None,
    until: str,
    number: int,
    known: Container[Tokens],
    holder: Holder,
) -> Round:
    walks, name = model.store.walks, (query.id, until)
    walk = walks.get(name)
    if walk is None or walk.rounds > number:
        walk = walks[name] = Walk(model.engine, query, settled)
    model.engine.tree.hold(holder)[:] = [walk]
    try:
        return await walk.round(number, known)
    except BaseException:
        walks.pop(name, None)  # a walk cut short in a round has lost part of its frontier
        raise
