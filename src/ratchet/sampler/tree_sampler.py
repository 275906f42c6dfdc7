"""Draws from a token tree through the store: plain, around refuted replies, or a line at a time."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ratchet.draws.draw import RUNAWAY, Draw, Query, Rendered, Tokens, edit, edited
from ratchet.draws.elsewhere import workers_for
from ratchet.draws.model import Model
from ratchet.draws.spending import Size
from ratchet.draws.store_records import Slot
from ratchet.draws.totals import Request, current_total
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.engine import Engine
from ratchet.sampler.sample import sample

T = TypeVar("T")


class TreeSampler(Model):
    continues_prefill = True

    @property
    @abstractmethod
    def engine(self) -> Engine:
        """Touched only when the store lacks something, so that a second run loads nothing."""

    def render(self, query: Query) -> Rendered:
        return self.engine.render(query)

    async def compute(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """`work(model, *arguments)`, which needs the engine: here, or on a run's workers."""
        send = workers_for(self.origin)
        found: T = await (send(work, self, *arguments) if send else work(self, *arguments))
        return found

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        return await self.go_on(query, seed, index)

    def most(self, query: Query) -> Size:
        return Size(len(self.prompt_of(query)), query.sampling.max_tokens or 0)

    async def draw_avoiding(self, query: Query, seed: int, index: int, avoid: Avoid) -> Draw:
        """A draw from the law conditioned on missing the excluded replies."""
        if not avoid.paths:
            return await self.draw(query, seed, index)
        slot = self._slot_avoiding(query, seed, index, avoid)
        make = partial(self.go_on, query, seed, index, avoid=avoid)
        return await self._suitable(query, slot, make)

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

        async def attempt(_: int, limit: int) -> list[Draw]:
            most = Size(0 if begun else self.most(query).prompt, limit - len(begun))
            asked = replace(query, sampling=replace(query.sampling, max_tokens=limit), settled=None)
            async with current_total().request(Request(self, most)) as request:
                draw = await self.compute(_sample, asked, seed, index, avoid, begun, one_line)
                request.pay_for(Size(most.prompt, len(draw.tokens) - len(begun)))
            if draw.finish == "length":  # the chat template may have opened its reasoning
                self.token_limit.thinks |= self.render(query).text.rstrip().endswith("<think>")
            return [draw]

        return (await self.token_limit.draw(self, query, 1, attempt))[0]

    async def next_line(self, query: Query, seed: int, index: int, begun: Draw) -> Draw:
        """The same draw as `draw` gives, up to its next line end."""

        async def make() -> dict[str, Any]:
            draw = await self.go_on(query, seed, index, begun.tokens, one_line=True)
            new = draw.tokens[len(begun.tokens) :]
            text = edit(begun.text, draw.text)
            return {"text": text, "finish": draw.finish, "tokens": new, "p": draw.probability}

        line = await self.measured(query, ["line", seed, index, len(begun.tokens)], make)
        text, tokens = edited(begun.text, line["text"]), (*begun.tokens, *line["tokens"])
        so_far = begun.probability if begun.tokens else 1.0
        probability = so_far * line["p"] if so_far and "p" in line else None  # older lines lack it
        draw = Draw(text, line["finish"], tokens, probability, self.prompt_of(query))
        return draw._replace(room=RUNAWAY * self.token_limit.cuts(query, draw))


async def _sample(
    model: TreeSampler,
    query: Query,
    seed: int,
    index: int,
    avoid: Avoid | None,
    begun: Tokens,
    one_line: bool,
) -> Draw:
    return await sample(model.engine, query, seed, index, avoid, begun=begun, one_line=one_line)
