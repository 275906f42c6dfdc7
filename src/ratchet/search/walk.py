"""A policy's view of the token tree: the answers found so far, with their exact masses."""

import math

from ratchet.answers.key import read
from ratchet.draws.draw import Draw, Query, Usage
from ratchet.sampler.tree_model import TreeExploration, needs_tree
from ratchet.search import stops
from ratchet.search.candidate import Candidate
from ratchet.search.control import Control
from ratchet.search.meter import Charge

POSITIONS_PER_GENERATION = 64
"""Walks may compute this many positions for each generation, or call, of the budget."""


class AnswerWalk:
    """What `search.explore()` returns. It walks the token tree, likeliest prefix first."""

    def __init__(self, tree: TreeExploration, walks: "Walks") -> None:
        self.replies: list[Candidate] = []
        """Every reply found so far, with its `answer` and `probability`."""
        self.answers: dict[str, float] = {}
        """The mass found so far for each answer, over all its wordings."""
        self._tree, self._walks = tree, walks
        self._wording: dict[str, Draw] = {}

    @property
    def unexplored(self) -> float:
        """The mass that has not been found. No answer's mass is short by more."""
        return self._tree.unexplored

    @property
    def finished(self) -> bool:
        """Whether every possible reply has been found."""
        return self._tree.finished

    @property
    def positions(self) -> int:
        """The positions of reply that the model has computed for this walk."""
        return self._tree.positions - self._tree.prompt_positions

    async def advance(self) -> None:
        """Explore one more batch of positions."""
        for leaf in await self._walks.advance(self._tree):
            answer = read(self._walks.key, leaf.text, leaf.finish)
            self.replies.append(Candidate(leaf.text, answer, leaf.finish, leaf.probability))
            self._walks.supply.ledger.weigh(leaf.tokens, self.replies[-1], leaf.probability or 0)
            if answer is not None:
                self.answers[answer] = self.answers.get(answer, 0) + (leaf.probability or 0)
                self._wording.setdefault(answer, Draw(leaf.text, probability=leaf.probability))

    def take(self, answer: str) -> Candidate:
        """A candidate with this answer, to verify. It costs one generation."""
        return self._walks.take(self._tree, self._wording[answer])


class Walks:
    """A search's walks, one for each query, within its budgets."""

    def __init__(self, control: Control) -> None:
        self.control, self.supply = control, control.supply
        self.key = self.supply.ledger.refuted.key
        self.by_query: dict[str, AnswerWalk] = {}
        self.charged: dict[TreeExploration, int] = {}
        """The positions of each that the receipt accounts for."""

    def of(self, query: Query) -> AnswerWalk:
        if query.id not in self.by_query:
            with self.control.guard:
                tree = needs_tree(self.supply.model, "exploring").exploration(query, self.key)
            self.by_query[query.id], self.charged[tree] = AnswerWalk(tree, self), 0
        return self.by_query[query.id]

    async def advance(self, tree: TreeExploration) -> list[Draw]:
        control, budget = self.control, self.supply.budget
        control.step()
        allowed = POSITIONS_PER_GENERATION * max(budget.calls, budget.generations)
        if sum(walk.positions for walk in self.by_query.values()) >= allowed:
            control.stop(stops.OUT_OF_POSITIONS)
        if tree.finished:
            return []
        if budget.tokens:
            uncharged = sum(each.positions - paid for each, paid in self.charged.items())
            if uncharged + sum(tree.next_round) > self.supply.tokens_left:
                control.stop(stops.OUT_OF_TOKENS)
            self.supply.tab.allow(math.inf)
        control.idle = 0
        with control.guard:
            return await tree.advance()

    def take(self, tree: TreeExploration, reply: Draw) -> Candidate:
        self.control.step()
        self.control.require_supply()
        self.control.idle = 0
        return self.supply.count(self.supply.model, reply, self._charge(tree, with_prompt=True))

    def settle(self, with_prompt: bool) -> None:
        """Record the positions that led to no candidate. A draw may pay for the prompt instead."""
        for tree, paid in self.charged.items():
            if tree.positions > paid:
                self.supply.ledger.explored(self._charge(tree, with_prompt))

    def _charge(self, tree: TreeExploration, with_prompt: bool) -> Charge:
        new = tree.positions - self.charged[tree]
        of_prompt = 0 if self.charged[tree] else tree.prompt_positions
        self.charged[tree] = tree.positions
        if with_prompt:
            return self.supply.meter.of_usage(Usage(new, of_prompt))
        return self.supply.meter.of_usage(Usage(new - of_prompt, 0))

    def ruled_out(self) -> float | None:
        if len(self.by_query) != 1:  # masses under different prompts do not add up
            return None
        (walk,) = self.by_query.values()
        refuted = self.supply.ledger.refuted.answers
        return min(1.0, float(sum(walk.answers.get(answer, 0) for answer in refuted)))
