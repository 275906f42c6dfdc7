"""Draws from the token tree, around the mass that a search has ruled out."""

from itertools import islice
from typing import Any

from ratchet.answers.key import identity, read, settles
from ratchet.constraints import Constraint
from ratchet.draws.draw import Draw, Query, Tokens
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.ranking import LIKELY_REPLY, SHORT_REPLY
from ratchet.sampler.tree_model import TreeModel
from ratchet.search.ledger import Ledger


class _Rules:
    """The ledger's exclusions, for the tree. Only a key that settles is used on what is undrawn."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.settled = ledger, settles(ledger.key)
        self.key = identity(ledger.key)
        self.constraints = [constraint.to_dict() for constraint in ledger.enforced or ()]

    def excludes(self, text: str, finish: str | None) -> bool:
        if finish is None:
            return self.ledger.dooms(text)
        return self.ledger.excludes(self.answer(text, finish), text)

    def answer(self, text: str, finish: str | None) -> str | None:
        if self.settled is None:
            return None
        if finish is None:
            return self.ledger.key(text) if self.settled(text) else None
        return read(self.ledger.key, text, finish)


class Pruning:
    def __init__(self, model: TreeModel, ledger: Ledger) -> None:
        self.model, self.ledger = model, ledger
        self.settled = settles(ledger.key)
        self.memory: dict[str, Any] = {}
        self.queries: set[str] = set()
        self._begin()

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        self.queries.add(query.id)
        self._update()
        return await self.model.draw_avoiding(query, seed, index, self._avoid)

    def _begin(self) -> None:
        """Start from the whole ledger, under the constraints that it now has."""
        self._constraints: list[Constraint] = list(self.ledger.enforced or ())
        rules = _Rules(self.ledger) if self.settled or self._constraints else None
        self._avoid = Avoid(rules, self.memory)
        self._closed: set[Tokens] = set()
        self._closings = len(self.ledger.closings)
        for draw in self.ledger.dead_ends.values():
            self._close(draw)

    def _update(self) -> None:
        """Take in what the ledger has gained since the last draw."""
        new = self.ledger.closings[self._closings :]
        self._closings += len(new)
        for draw in (self.ledger.dead_ends[tokens] for tokens in new):
            if draw.tokens in self._closed and not self._is_worth_closing(draw):
                self._begin()  # it came again at another temperature, where it is unlikely
            self._close(draw)
        if list(self.ledger.enforced or ()) != self._constraints:
            self._begin()
        if self._avoid.rules:
            self._take_refutations()

    def _close(self, draw: Draw) -> None:
        if draw.tokens not in self._closed and self._is_worth_closing(draw):
            self._closed.add(draw.tokens)
            self._avoid.add_path(draw.tokens)

    def _is_worth_closing(self, draw: Draw) -> bool:
        """A long, unlikely reply is not, since its whole path would have to stay in memory.
        Rejection still excludes its answer, so the law is the same."""
        is_likely = (draw.probability or 0) >= LIKELY_REPLY
        return bool(self.settled) or len(draw.tokens) <= SHORT_REPLY or is_likely

    def _take_refutations(self) -> None:
        """Refuted replies are no part of a stored draw's name, so they wait until it changes."""
        avoid, refuted = self._avoid, self.ledger.refuted
        if new := len(refuted) - len(avoid.answers):
            for answer in islice(reversed(refuted), new):
                avoid.add_answer(answer)
            avoid.replies += self.ledger.refuted_replies[len(avoid.replies) :]

    def ruled_out(self) -> float | None:
        if len(self.queries) > 1:  # masses under different prompts do not add up
            return None
        return min(1.0, sum(draw.probability or 0 for draw in self.ledger.dead_ends.values()))
