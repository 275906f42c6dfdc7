"""Models that give next-token probabilities, and so can exclude and enumerate exactly."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from ratchet.answers.key import Key, identity, settles
from ratchet.draws.draw import Draw, Query, Rendered, Round, Tokens, edit, edited
from ratchet.draws.model import Model
from ratchet.draws.spending import Size
from ratchet.draws.store_records import Slot
from ratchet.draws.totals import current_total
from ratchet.errors import InputError
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.engine import Engine
from ratchet.sampler.sample import sample
from ratchet.sampler.walk import Walk, most_positions


class TreeModel(Model):
    continues_prefill = True

    @property
    @abstractmethod
    def engine(self) -> Engine:
        """Touched only when the store lacks something, so that a second run loads nothing."""

    def render(self, query: Query) -> Rendered:
        return self.engine.render(query.prompt, query.prefill, query.earlier)

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        return await sample(self.engine, query, seed, index)

    async def _new_draw(self, query: Query, seed: int, index: int) -> Draw:
        return await self.go_on(query, seed, index)

    def most(self, query: Query) -> Size:
        return Size(len(self.prompt_of(query)), query.sampling.max_tokens or 0)

    async def draw_avoiding(self, query: Query, seed: int, index: int, avoid: Avoid) -> Draw:
        """A draw from the law conditioned on missing the excluded replies."""
        if not avoid.paths:
            return await self.draw(query, seed, index)
        slot = self._slot_avoiding(query, seed, index, avoid)
        make = partial(self.go_on, query, seed, index, avoid=avoid)
        return await self.store.fetch(query, slot, make, self.render)

    def _slot_avoiding(self, query: Query, seed: int, index: int, avoid: Avoid) -> Slot:
        """Earlier releases listed any number of exclusions, and their draws are still found."""
        place = query.id, seed, index
        if avoid.is_few or self.store.has_listed(*place):
            slot = (*place, avoid.listed_name())
            if avoid.is_few or self.store.get(slot):
                return slot
        return (*place, avoid.summed_name())

    def prompt_of(self, query: Query) -> Tokens:
        return self.store.prompt_tokens(query.id) or self.render(query).tokens

    async def go_on(
        self,
        query: Query,
        seed: int,
        index: int,
        begun: Tokens = (),
        *,
        one_line: bool = False,
        avoid: Avoid | None = None,
    ) -> Draw:
        """The rest of a draw, of which only the new tokens come out of the run's total."""
        prompt, longest = self.most(query)
        most = Size(0 if begun else prompt, longest - len(begun))
        async with current_total().request(self, most) as request:
            draw = await sample(
                self.engine, query, seed, index, avoid, begun=begun, one_line=one_line
            )
            request.pay_for(Size(most.prompt, len(draw.tokens) - len(begun)))
        return draw

    async def next_line(self, query: Query, seed: int, index: int, begun: Draw) -> Draw:
        """The same draw as `draw` gives, up to its next line end."""

        async def make() -> dict[str, Any]:
            draw = await self.go_on(query, seed, index, begun.tokens, one_line=True)
            new = draw.tokens[len(begun.tokens) :]
            return {"text": edit(begun.text, draw.text), "finish": draw.finish, "tokens": new}

        line = await self.measured(query, ["line", seed, index, len(begun.tokens)], make)
        text, tokens = edited(begun.text, line["text"]), (*begun.tokens, *line["tokens"])
        return Draw(text, line["finish"], tokens, prompt_tokens=self.prompt_of(query))


def needs_tree(model: Model, what: str) -> TreeModel:
    if not isinstance(model, TreeModel):
        raise InputError(
            f"{what} needs a local model's token probabilities, which {model.name} does not give; "
            "the rejection policy excludes refuted answers on any model, and commonest ranks them"
        )
    return model


class Exploration:
    """The leaves of one query's tree that are known so far. Rounds come through the store."""

    def __init__(self, model: TreeModel, query: Query, key: Key) -> None:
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
