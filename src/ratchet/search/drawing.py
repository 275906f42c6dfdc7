"""A search's side of the model: what it asks, and the ways in which it can draw."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from ratchet.answers.key import identity, read, settles
from ratchet.constraints import Constraint
from ratchet.draws.draw import PAUSED, Draw, Query, Tokens
from ratchet.draws.model import Model
from ratchet.draws.totals import Spent
from ratchet.errors import PromptRefused, RunError, warn_once
from ratchet.runtime.jobs import gather
from ratchet.sampler.avoid import Avoid
from ratchet.sampler.ranking import (
    LIKELY_REPLY,
    SHORT_REPLY,
    Prefix,
    Ranking,
    is_decided,
    needs_probabilities,
)
from ratchet.sampler.tree_model import TreeModel, trees_in
from ratchet.search import stops
from ratchet.search.candidate import Candidate
from ratchet.search.control import Control
from ratchet.search.ledger import Ledger
from ratchet.search.meter import Charge
from ratchet.search.refuted import Refuted
from ratchet.search.stops import OUT_OF_TOKENS
from ratchet.search.supply import Drawer, Supply, plainly
from ratchet.search.walk import Walks
from ratchet.tasks.messages import Message
from ratchet.tasks.task import Task, require
from ratchet.verifiers.verdict import ask, check_async, outputs_for

# The checks that are not the verifier: rewards, programs' outputs and steps.
#
# Each is asked once for a text in a search, and is counted apart.

T = TypeVar("T")
_STEP = re.compile(r"[^\r\n]+")


class SideChecks:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.rewarded: dict[tuple[str, float | None], float | None] = {}
        self.run: dict[str | None, str | None] = {}
        self.checked: dict[str, bool] = {}
        """Whether a reply that starts with each text may go on."""
        self._checking = asyncio.Lock()

    async def rewards(self, draws: Sequence[Draw]) -> list[float | None]:
        names = [(draw.text, draw.label.reward if draw.label else None) for draw in draws]
        await _fill(self.rewarded, names, self._reward)
        return [self.rewarded[name] for name in names]

    async def _reward(self, name: tuple[str, float | None]) -> float | None:
        text, logged = name
        if self.task.reward is None:
            return logged if logged is not None and math.isfinite(logged) else None
        try:
            reward = float(await ask(self.task.reward, text, self.task))
        except RunError:
            raise
        except Exception as error:
            warn_once(f"the reward gave no number ({type(error).__name__}); such replies rank last")
            return None
        if math.isfinite(reward):
            return reward
        warn_once(f"the reward gave {reward}; such replies rank last")
        return None

    async def outputs(self, candidates: Sequence[Candidate]) -> list[str | None]:
        answers = [candidate.answer for candidate in candidates]
        if (run := outputs_for(self.task.verify, self.task.prompt)) is None:
            if self.task.refutes_replies:
                return [read(self.task.reader, each.text, each.finish) for each in candidates]
            return answers
        wording = {candidate.answer: candidate.text for candidate in reversed(candidates)}
        await _fill(self.run, filter(None, answers), lambda a: ask(run, wording[a], self.task))
        return [self.run.get(answer) for answer in answers]

    async def draw(self, model: Model, query: Query, seed: int, index: int) -> Draw:
        """A draw that is cut at its first wrong step. A local model computes nothing after it."""
        draw, done = Draw("", PAUSED), 0
        while draw.finish == PAUSED:
            if isinstance(model, TreeModel):
                draw = await model.next_line(query, seed, index, draw)
            else:
                draw = await model.draw(query, seed, index)
            if draw.finish not in ("stop", "length", PAUSED):
                break
            ended = len(draw.text) if draw.finish == "stop" else draw.text.rfind("\n")
            for step in _STEP.finditer(draw.text, done, ended):
                so_far = draw.text[: step.end()]
                if step[0].strip() and not await self._may_go_on(so_far):
                    return draw._replace(text=so_far, finish="dropped")
            done = max(done, ended)
        return draw

    async def _may_go_on(self, so_far: str) -> bool:
        assert self.task.step
        async with self._checking:  # draws made side by side may start alike
            if so_far not in self.checked:
                verdict = await check_async(self.task.step, so_far, self.task)
                self.checked[so_far] = verdict.outcome != "refuted"
        return self.checked[so_far]


async def _fill(known: dict[Any, T], names: Any, find: Callable[[Any], Awaitable[T]]) -> None:
    async def one(name: Any) -> None:
        known[name] = await find(name)

    await gather(one(name) for name in dict.fromkeys(names) if name not in known)


# Draws from one model's token tree, around the mass that a search has ruled out.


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


# Brings a ranking's replies into a search, and charges it for the positions behind them.

SPARE_PER_CALL, LEAST_SPARE = 16, 64
"""Positions that may lead to no candidate, before the exact order is given up."""


class _Metered:
    """A query's branches, which go no further than the search's tokens allow."""

    def __init__(self, supply: Supply, query: Query) -> None:
        self.supply, self.query = supply, query
        self.branches = needs_probabilities(supply.model, "ranking replies").branches(query)
        self.by_position = self.branches.by_position
        self.work = self.branches.work
        self._charges: list[Charge] = []
        """Of work that no event accounts for yet."""
        self._tokens = 0

    async def after(self, prefix: Prefix, ahead: Sequence[Prefix] = ()) -> list[Prefix]:
        await self._require_room()
        return await self.branches.after(prefix, ahead)

    async def greedy_reply(self, prefix: Prefix) -> Draw:
        if not prefix.finish:
            await self._require_room()
        return await self.branches.greedy_reply(prefix)

    def take_charges(self) -> list[Charge]:
        self._meter()
        charges, self._charges, self._tokens = self._charges, [], 0
        return charges

    async def _require_room(self) -> None:
        self._meter()
        if not await self.supply.affordable(self.supply.model, self.query, pending=self._tokens):
            raise Spent(OUT_OF_TOKENS)

    def _meter(self) -> None:
        work = self.work.copy()
        self.work.clear()
        for draw in work:
            self.supply.require_usage(self.supply.model, draw)
            self._charges.append(self.supply.meter.of_draw(draw))
            self._tokens += self._charges[-1].tokens


class NextBest:
    def __init__(self, supply: Supply) -> None:
        self.supply, self.ledger, self.refuted = supply, supply.ledger, supply.ledger.refuted
        self.rankings: dict[str, tuple[Ranking, _Metered]] = {}
        self.positions = 0
        """What a local model has computed for them."""
        self._spare = 0

    async def next(self, query: Query) -> Candidate | None:
        self._grow_with_budget()
        if query.id not in self.rankings:
            branches, settled = _Metered(self.supply, query), settles(self.refuted.key)
            self.rankings[query.id] = Ranking(branches, settled, self._spare), branches
        (ranking, branches), reply = self.rankings[query.id], None
        try:
            reply = await ranking.next(self._is_closed)
        except PromptRefused:
            pass  # a plain draw will report it
        finally:  # when time runs out, what was computed is still on the receipt
            charge, asked = self._charge(branches)
            if reply is None and charge.tokens:
                self.ledger.explored(charge)
        if reply is None:
            return None
        if asked or branches.by_position:
            candidate = self.supply.count(self.supply.model, reply, charge)
        else:  # an earlier request showed it all
            candidate = self.ledger.enter(reply, charge, drawn=False)
        if ranking.decided:
            self.ledger.weigh(ranking.decided.path, candidate, ranking.decided.mass)
        return candidate

    def _grow_with_budget(self) -> None:
        spare = max(LEAST_SPARE, SPARE_PER_CALL * self.supply.budget.calls)
        for ranking, _ in self.rankings.values():
            ranking.spare += spare - self._spare
        self._spare = spare

    def _is_closed(self, prefix: Prefix) -> bool:
        """Another wording of an answer that has had a verdict only adds to that answer's mass."""
        belief = self.ledger.belief
        is_doomed = prefix.finish is None and self.refuted.dooms(prefix.text)
        settled = settles(self.refuted.key) if belief.errors else None
        if not (is_doomed or is_decided(prefix, settled)):
            return False
        answer = read(self.refuted.key, prefix.text, prefix.finish or "stop")
        is_old = self.refuted.excludes(answer, prefix.text) or belief.has_verdicts(answer)
        if is_old and not prefix.listed:
            self.ledger.weigh(prefix.path, Candidate(prefix.text, answer), prefix.mass)
        return is_old or is_doomed or (answer is None and prefix.finish is not None)

    def _charge(self, branches: _Metered) -> tuple[Charge, bool]:
        """What its new work costs, and whether there was any."""
        charges = branches.take_charges()
        tokens = sum(charge.tokens for charge in charges)
        of_prompt = _sum([charge.prompt_tokens for charge in charges])
        money = _sum([0.0, *(charge.money for charge in charges)])
        self.positions += tokens * branches.by_position
        return Charge(tokens, of_prompt, self.supply.model.name, money), bool(charges)


def _sum(parts: list[Any]) -> Any:
    return None if None in parts else sum(parts)


# The choice among those ways to draw.


class Drawing:
    def __init__(self, control: Control, task: Task, first_prompt: str) -> None:
        self.control, self.supply, self.model = control, control.supply, control.supply.model
        self.task, self.first_prompt = task, first_prompt
        self.lock = asyncio.Lock()
        self.side_checks = SideChecks(task)
        self.walks = Walks(control)
        self.ranked = NextBest(self.supply)
        self._pruning: dict[Model, Pruning] = {}
        self._turns: tuple[Message, ...] = ()
        self._queries: dict[tuple[str, float | None], Query] = {}

    def add_turns(self, prompt: str, reply: str) -> None:
        """They go before every later prompt."""
        asked = self.query(prompt, None)
        self._turns = (*asked.turns, Message(role="assistant", content=self.task.prefill + reply))
        self._queries.clear()

    def query(self, prompt: str, temperature: float | None) -> Query:
        if (prompt, temperature) not in self._queries:
            with self.control.guard:
                query = self.model.query(self.task, prompt, temperature)
            if self._turns:
                query = replace(query, prompt=prompt, earlier=self._turns, later=())
            self._queries[prompt, temperature] = query
        self.supply.ledger.reprompted = bool(self._turns) or prompt != self.first_prompt
        return self._queries[prompt, temperature]

    def drawer(self, avoid_refuted: bool, by_steps: bool = False) -> Drawer:
        if not (avoid_refuted or by_steps):
            return plainly
        if avoid_refuted and by_steps:
            raise ValueError("a draw goes by steps or around refuted mass, not both")
        with self.control.guard:
            if by_steps:
                require(self.task, "step", "drawing by steps")
                return self.side_checks.draw
            for model in trees_in(self.model, "drawing around refuted mass"):
                if model not in self._pruning:
                    self._pruning[model] = Pruning(model, self.supply.ledger)
            return self._around_refuted

    def _around_refuted(self, model: Model, query: Query, seed: int, index: int) -> Awaitable[Draw]:
        """A cascade's model that has no token tree draws as usual."""
        return self._pruning.get(model, model).draw(query, seed, index)

    async def round(self, drawer: Drawer, query: Query, count: int) -> None:
        """Add draws to the supply, or end the search if there are none."""
        self.walks.settle(with_prompt=False)
        with self.control.guard:
            why_none = await self.supply.fill(drawer, query, count)
        if not self.supply.waiting:
            self.control.stop(why_none or stops.EXHAUSTED)
        self.control.idle = 0

    async def next_best(self, query: Query) -> Candidate | None:
        with self.control.guard:
            candidate = await self.ranked.next(query)
        if candidate:
            self.control.idle = 0
        return candidate

    @property
    def explored(self) -> int:
        """The tokens that went to walking and ranking."""
        return sum(self.walks.charged.values()) + self.ranked.positions

    def ruled_out(self) -> float | None:
        return self._pruning.get(self.model, self.walks).ruled_out()
