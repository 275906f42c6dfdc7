"""Draws from one model's token tree, around the mass that a search has ruled out."""

from itertools import islice
from typing import Any

from ratchet.answers.key import identity, read, settles
from ratchet.constraints import Constraint
from ratchet.draws.draw import Draw, Query, Tokens
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.ranking import LIKELY_REPLY, SHORT_REPLY
from ratchet.sampler.tree_model import TreeModel
from ratchet.search.ledger import Ledger
from ratchet.search.refuted import Refuted


class _Rules:
    """What is refuted, for the tree. Only a key that settles is used on what is undrawn."""

    def __init__(self, refuted: Refuted) -> None:
        self.refuted, self.settled = refuted, settles(refuted.key)
        self.key = identity(refuted.key)
        self.constraints = [constraint.to_dict() for constraint in refuted.enforced or ()]

    def excludes(self, text: str, finish: str | None) -> bool:
        if finish is None:
            return self.refuted.dooms(text)
        return self.refuted.excludes(self.answer(text, finish), text)

    def answer(self, text: str, finish: str | None) -> str | None:
        if self.settled is None:
            return None
        if finish is None:
            return self.refuted.key(text) if self.settled(text) else None
        return read(self.refuted.key, text, finish)


class Pruning:
    def __init__(self, model: TreeModel, ledger: Ledger) -> None:
        self.model, self.ledger, self.refuted = model, ledger, ledger.refuted
        self.settled = settles(self.refuted.key)
        self.memory: dict[str, Any] = {}
        self.queries: set[str] = set()
        self._dead_ends: dict[Tokens, Draw] = {}
        """This model's replies that are ruled out, by their paths."""
        self._read = 0
        self._read_ledger()
        self._begin()

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        self.queries.add(query.id)
        self._update()
        return await self.model.draw_avoiding(query, seed, index, self._avoid)

    def _begin(self) -> None:
        """Start from the whole ledger, under the constraints that it now has."""
        self._constraints: list[Constraint] = list(self.refuted.enforced or ())
        rules = _Rules(self.refuted) if self.settled or self._constraints else None
        self._avoid = Avoid(rules, self.memory)
        self._closed: set[Tokens] = set()
        for draw in self._dead_ends.values():
            self._close(draw)

    def _read_ledger(self) -> list[Draw]:
        """The dead ends that it has gained. Another model's tokens would mean nothing here."""
        ledger, places = self.ledger, self.ledger.dead_ends[self._read :]
        self._read += len(places)
        own = [ledger.draws[at] for at in places if ledger.events[at].model == self.model.name]
        self._dead_ends.update((draw.tokens, draw) for draw in own if draw.tokens)
        return [self._dead_ends[draw.tokens] for draw in own if draw.tokens]

    def _update(self) -> None:
        """Take in what the ledger has gained since the last draw."""
        for draw in self._read_ledger():
            if draw.tokens in self._closed and not self._is_worth_closing(draw):
                self._begin()  # it came again at another temperature, where it is unlikely
            self._close(draw)
        if list(self.refuted.enforced or ()) != self._constraints:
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
        avoid, refuted = self._avoid, self.refuted.answers
        if new := len(refuted) - len(avoid.answers):
            for answer in islice(reversed(refuted), new):
                avoid.add_answer(answer)
            avoid.replies += self.refuted.replies[len(avoid.replies) :]

    def ruled_out(self) -> float | None:
        if len(self.queries) > 1:  # masses under different prompts do not add up
            return None
        self._read_ledger()
        return min(1.0, sum(draw.probability or 0 for draw in self._dead_ends.values()))
