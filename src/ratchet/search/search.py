"""`Search`: all that a policy can do, and the rules that it cannot get round."""

import asyncio
import math
from collections.abc import Awaitable, Callable, KeysView, Sequence
from dataclasses import replace
from typing import NoReturn

from ratchet.answers.key import read
from ratchet.constraints.ratchet import Commit, Ratchet
from ratchet.draws.draw import Draw, Query
from ratchet.draws.model import Model
from ratchet.runtime.clock import Clock
from ratchet.sampler.tree_model import Exploration, TreeModel, needs_tree
from ratchet.search import receipt as stops
from ratchet.search.ledger import NO_ANSWER, Cost, Ledger
from ratchet.search.limits import Budget
from ratchet.search.next_best import Ranked
from ratchet.search.pruning import Pruning
from ratchet.search.receipt import CHECKS, Decision, Event
from ratchet.search.side_checks import SideChecks
from ratchet.search.supply import Drawer, Supply
from ratchet.search.walk import AnswerWalk
from ratchet.tasks.messages import Turn
from ratchet.tasks.task import Task, require
from ratchet.verifiers.verdict import ACCEPTED, REFUTED, Verdict, check_async, opinion

IDLE_STEPS = 10_000
"""A policy that takes this many steps in a row without spending anything is ended."""
POSITIONS_PER_GENERATION = 64
"""Walks may compute this many positions for each generation, or call, of the budget."""
_OWN_OUTCOMES = {*CHECKS, "voted", "explored", "unanswered", *NO_ANSWER.values()}


class Ended(BaseException):
    """Unwinds a policy whose search is over. `except Exception` does not catch it."""


class _OwnFaults:
    """Guards a call of the model, the key or a part: its failure is the run's, not the policy's."""

    error: Exception | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            self.error = error
            raise Ended from None


class Search:
    """One task, one seed and one budget, as a policy sees them. It never offers the gold answer.

    Once an answer is accepted or a budget is spent, the policy's next step ends the policy.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        budget: Budget,
        seed: int,
        prompt: str | None = None,
        in_run: bool = False,
    ) -> None:
        self.prompt = prompt or task.prompt
        """What the next round asks. A policy or a part may change it."""
        self.temperature: float | None = None
        """Of the next round, if not the model's own."""
        self.branches = 1
        """How many draws a round of `draw` makes side by side. It hands them out one by one."""
        self.before_round: list[Callable[[], Awaitable[None]]] = []
        """Awaited before the model is asked. They may change the settings above, or `stop`."""
        self.before_verify: list[Callable[[Draw], str | Verdict | None]] = []
        """Asked before a call or a vote. A reason, or a refutation, holds the candidate back."""
        self.task_id = task.id
        """The id of the task."""
        self.seed = seed
        """Names the stream of draws. A policy that needs chance of its own can seed with it."""

        self._model, self._task, self._budget = model, task, budget
        self._first_prompt = self.prompt
        self._ledger = Ledger(task.new_reader(), budget.confirm)
        self._supply = Supply(model, seed, budget, self._ledger)
        self._waiting = self._supply.waiting
        self._calls = self._idle = 0
        self._turns: tuple[Turn, ...] = ()  # that `follow_up` has put before the prompt
        self._commits: list[tuple[int, Commit]] = []
        self._decisions: list[Decision] = []
        self._queries: dict[tuple[str, float | None], Query] = {}
        self._walks: dict[str, AnswerWalk] = {}
        self._pruning: Pruning | None = None
        self._ranked: Ranked | None = None
        self._aids: SideChecks | None = None
        self._drawing, self._verifying = asyncio.Lock(), asyncio.Lock()
        self._stop: str | None = None
        self._cut_short = False  # whether the latest step got fewer draws than it asked for
        self._own_faults = _OwnFaults()
        self._clock = Clock(budget.seconds, in_run) if budget.seconds else None

    @property
    def budget(self) -> Budget:
        """Has `calls`, `generations`, `confirm`, `tokens`, `seconds`, `patience` and `pool`."""
        return self._budget

    @property
    def calls(self) -> int:
        """Verifier calls made so far."""
        return self._calls

    @property
    def refuted(self) -> KeysView[str]:
        """The answers refuted so far, in order."""
        return self._ledger.refuted.keys()

    @property
    def events(self) -> tuple[Event, ...]:
        """Every candidate so far, with what became of it."""
        return tuple(self._ledger.events)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The choices that have been recorded."""
        return tuple(self._decisions)

    @property
    def has_tree(self) -> bool:
        """Whether the model gives token probabilities, as `avoid_refuted` and `explore` need."""
        return isinstance(self._model, TreeModel)

    async def draw(
        self,
        *,
        prompt: str | None = None,
        suffix: str = "",
        temperature: float | None = None,
        avoid_refuted: bool = False,
        by_steps: bool = False,
    ) -> Draw:
        """The next draw of the stream that all arms share, with its `text` and `answer`.

        `prompt` replaces the prompt, and `suffix` is added to it. `avoid_refuted` removes the
        mass of refuted replies from the token tree first; a new wording of one can still come.
        `by_steps` has the task's `step` check each line, and a wrong one leaves it no answer.
        """
        async with self._drawing:
            self._step()
            if not self._waiting:
                source = self._source(avoid_refuted, by_steps)
                await self._round(source, None, prompt, suffix, temperature)
            return self._next_waiting()

    async def draws(
        self,
        n: int,
        *,
        prompt: str | None = None,
        suffix: str = "",
        temperature: float | None = None,
        avoid_refuted: bool = False,
    ) -> list[Draw]:
        """The next `n` draws, made side by side, or as many as the budgets and the time allow."""
        async with self._drawing:
            self._step()
            missing = n - len(self._waiting)
            if missing > 0 and not (self._waiting and self._supply.obstacle()):
                source = self._source(avoid_refuted)
                await self._in_time(self._round(source, missing, prompt, suffix, temperature))
            found = [self._next_waiting() for _ in range(min(n, len(self._waiting)))]
            self._cut_short = len(found) < n
            return found

    async def next_best(self) -> Draw | None:
        """The likeliest reply not yet given whose answer may be open, by token probabilities.

        None means that ranking has nothing more to give, as on long replies. Draw instead.
        """
        async with self._drawing:
            self._step()
            if self._waiting:
                return self._next_waiting()
            await self._begin_round()
            query = self._query(None, "", None)
            self._ranked = self._ranked or Ranked(self._supply)
            with self._own_faults:
                candidate = await self._ranked.next(query)
            self._idle = 0 if candidate else self._idle
            return candidate

    def follow_up(self, candidate: Draw, message: str) -> None:
        """Add this reply to the conversation, with `message` as the next prompt."""
        self._place(candidate)
        reply = self._task.prefill + candidate.text
        self._turns += (Turn("user", self.prompt), Turn("assistant", reply))
        self.prompt = message
        self._queries.clear()

    async def rewards(self, candidates: Sequence[Draw]) -> list[float | None]:
        """By the task's `reward`, or a log's. It is None where that gave no number."""
        places = [self._place(candidate, needs_call=False) for candidate in candidates]
        draws = [self._ledger.draws[place] for place in places]
        with self._own_faults:
            if not self._model.has_rewards:
                require(self._task, "reward", "ranking by reward")
            rewards = await self._aid().rewards(draws)
        for place, reward in zip(places, rewards, strict=True):
            self._ledger.note(place, reward=reward)
        return rewards

    async def outputs(self, candidates: Sequence[Draw]) -> list[str | None]:
        """Equal for programs that agree on shared inputs, and None for one that gives nothing.

        For any other task it is what the key reads. Programs that agree may still differ, so use
        it to order them, and never to pass one over.
        """
        for candidate in candidates:
            self._place(candidate, needs_call=False)
        with self._own_faults:
            return await self._aid().outputs(candidates)

    async def verify(self, candidate: Draw) -> Verdict:
        """One verifier call, even on an answer that was refuted before.

        A candidate that has no answer, breaks a constraint or is held back by a part costs no
        call. Its verdict is undecided, with the reason as feedback, or else a screen's refutation.
        """
        async with self._verifying:
            place = self._place(candidate)
            if self._ledger.events[place].outcome in (*CHECKS, "voted"):
                place = self._ledger.again(place)
            if (held := self._held(place, candidate)) is not None:
                return held
            self._calls, self._idle = self._calls + 1, 0
            self._ledger.mark(place, "undecided", stops.UNFINISHED_CHECK)  # the call still counts
            with self._own_faults:
                verdict = await self._verdict(self._ledger.draws[place], candidate.answer or "")
            self._ledger.judge(place, verdict)
            if verdict:
                self._stop = stops.ACCEPTED
            return verdict

    def rules_out(self, candidate: Draw) -> bool:
        """Whether its answer is in `refuted`, or a verdict about the reply refuted this wording."""
        ledger = self._ledger
        return candidate.answer in ledger.refuted or ledger.refutes_reply(candidate.text)

    def vote(self, candidate: Draw, weight: float = 1.0) -> None:
        """Choose without the verifier. If nothing is accepted, the most voted answer wins."""
        if not 0 <= weight < math.inf:
            raise ValueError(f"a vote's weight must be 0 or more, not {weight}")
        place = self._place(candidate, needs_call=False)
        if self._ledger.events[place].outcome in (*CHECKS, "voted"):
            place = self._ledger.again(place)
        if self._held(place, candidate) is not None:
            return
        self._ledger.note(place, outcome="voted", feedback="", weight=float(weight))
        if self._task.refutes_replies:  # wordings that the verifier tells apart still vote together
            answer = read(self._task.reader, candidate.text, candidate.finish)
            self._ledger.note(place, answer=answer or candidate.answer)

    def skip(self, candidate: Draw, reason: str) -> None:
        """Say in the receipt why a candidate was not verified."""
        place = self._place(candidate, needs_call=False)
        self._explain(place, reason)

    def offer(self, text: str) -> Draw:
        """A candidate from outside the model. The next `draw` gives it, unless it is used first."""
        self._step()
        candidate = self._ledger.enter(Draw(text), (0, 0), drawn=False)
        self._waiting[candidate.place] = candidate
        return candidate

    def exclude(self, text: str) -> None:
        """Count this reply's answer as refuted, at no cost: it is known to be wrong."""
        if (answer := self._ledger.key(text)) is not None:
            self._ledger.refuted[answer] = None
            self._ledger.seen.add(answer)

    def constrain(self, enforced: Ratchet, promised: Ratchet | None = None) -> None:
        """Verify only what meets `enforced`. Breaking `promised` just lowers the compliance."""
        self._ledger.enforced, self._ledger.promised = enforced, promised

    async def explore(self) -> AnswerWalk:
        """Begin a round on the token tree, in place of drawing. Offers are verified first.

        It gives the walk of the current prompt and temperature, as far as it has come.
        """
        for candidate in list(self._waiting.values()):
            await self.verify(candidate)
        self._step()
        await self._begin_round()
        query = self._query(None, "", None)
        if query.id not in self._walks:
            with self._own_faults:
                tree = Exploration(needs_tree(self._model, "exploring"), query, self._ledger.key)
            self._walks[query.id] = AnswerWalk(tree, self._ledger, self._advance, self._take)
        return self._walks[query.id]

    def record(self, made: Commit | tuple[dict[str, float], dict[str, float]]) -> None:
        """Put a commit in the receipt, or a decision: what was seen, and what was chosen."""
        at = len(self._ledger.events)
        if isinstance(made, Commit):
            self._commits.append((at, made))
        else:
            self._decisions.append(Decision(at, *made))

    def stop(self, reason: str) -> NoReturn:
        """End the search now, with this as its stop reason."""
        if reason in (stops.ACCEPTED, stops.VOTED):
            raise ValueError(f"only the search itself can stop as {reason!r}")
        self._stop = self._stop or self._out_of_calls() or str(reason)
        raise Ended

    def _step(self, needs_call: bool = True) -> None:
        self._idle, self._cut_short = self._idle + 1, False
        if self._stop or self._own_faults.error:
            raise Ended
        if needs_call and self._calls >= self._budget.calls:
            self.stop(stops.OUT_OF_CALLS)
        if needs_call and self._clock and self._clock.left() <= 0:
            self.stop(stops.OUT_OF_TIME)
        if self._idle > IDLE_STEPS + 4 * self._supply.generations:
            self.stop(stops.STALLED)

    async def _in_time(self, drawing: Awaitable[None]) -> None:
        """When time runs out, the draws that have arrived can still be voted on."""
        if self._clock is None:
            return await drawing
        try:
            async with self._clock.limit():
                await drawing
        except TimeoutError:
            if not self._waiting:
                self.stop(stops.OUT_OF_TIME)

    def _next_waiting(self) -> Draw:
        return self._waiting.popitem(last=False)[1]

    def _out_of_calls(self) -> str | None:
        return stops.OUT_OF_CALLS if self._calls >= self._budget.calls else None

    async def _begin_round(self) -> None:
        if reason := self._supply.obstacle():
            self.stop(reason)
        for hook in self.before_round:
            with self._own_faults:
                await hook()

    def _query(self, prompt: str | None, suffix: str, temperature: float | None) -> Query:
        text = (self.prompt if prompt is None else prompt) + suffix
        asked = text, self.temperature if temperature is None else temperature
        if asked not in self._queries:
            with self._own_faults:
                query = self._model.query(self._task, *asked)
            if self._turns:
                query = replace(query, earlier=query.earlier + self._turns)
            self._queries[asked] = query
        self._ledger.reprompted = bool(self._turns) or text != self._first_prompt
        return self._queries[asked]

    def _aid(self) -> SideChecks:
        self._aids = self._aids or SideChecks(self._model, self._task)
        return self._aids

    def _source(self, avoid_refuted: bool, by_steps: bool = False) -> Drawer:
        if not (avoid_refuted or by_steps):
            return self._model
        if avoid_refuted and by_steps:
            raise ValueError("a draw goes by steps or around refuted mass, not both")
        with self._own_faults:
            if by_steps:
                require(self._task, "step", "drawing by steps")
                return self._aid()
            model = needs_tree(self._model, "drawing around refuted mass")
            self._pruning = self._pruning or Pruning(model, self._ledger)
            return self._pruning

    async def _round(
        self, source: Drawer, n: int | None, prompt: str | None, suffix: str, heat: float | None
    ) -> None:
        await self._begin_round()
        query = self._query(prompt, suffix, heat)
        if self._walks:
            self._charge_walks(prompt=False)
        with self._own_faults:
            why_none = await self._supply.fill(source, query, n or self.branches)
        if not self._waiting:
            self.stop(why_none or stops.EXHAUSTED)
        self._idle = 0

    async def _advance(self, tree: Exploration) -> list[Draw]:
        self._step()
        allowed = POSITIONS_PER_GENERATION * max(self._budget.calls, self._budget.generations)
        walked = sum(walk.positions for walk in self._walks.values())
        if walked >= allowed:
            self.stop(stops.OUT_OF_POSITIONS)
        if tree.finished:
            return []
        if self._budget.tokens:
            uncharged = sum(walk._uncharged for walk in self._walks.values())
            if uncharged + sum(tree.next_round) > self._supply.tokens_left:
                self.stop(stops.OUT_OF_TOKENS)
            self._supply.tab.allow(math.inf)
        self._idle = 0
        with self._own_faults:
            return await tree.advance()

    def _take(self, draw: Draw, charge: Callable[[], Cost]) -> Draw:
        self._step()
        if reason := self._supply.obstacle():
            self.stop(reason)
        self._idle = 0
        return self._supply.count(draw, charge())

    def _charge_walks(self, prompt: bool) -> None:
        for walk in self._walks.values():
            if cost := walk._charge(prompt):
                self._ledger.explored(cost)

    def _place(self, candidate: Draw, needs_call: bool = True) -> int:
        self._step(needs_call)
        known = self._ledger.draws.get(getattr(candidate, "place", -1))
        if known is None or known.text != candidate.text:
            raise TypeError("not a candidate of this search; `search.offer(text)` makes one")
        self._waiting.pop(candidate.place, None)
        return candidate.place

    def _held(self, place: int, candidate: Draw) -> Verdict | None:
        """What this candidate gets in place of a call or a vote, if it gets neither."""
        event = self._ledger.events[place]
        if event.answer is None:
            return Verdict("undecided", event.outcome)
        if event.answer not in self.refuted and self._ledger.forbids(event.answer, event.text):
            self._explain(place, "rejected")
            return Verdict("undecided", "rejected")
        for hook in self.before_verify:
            with self._own_faults:
                said = hook(candidate)
                if isinstance(said, Verdict):
                    if said.outcome == "refuted":
                        self._explain(place, "screened", said.feedback)
                        return said
                elif said:
                    self._explain(place, said)
                    return Verdict("undecided", said)
        return None

    def _explain(self, place: int, reason: str, feedback: str = "") -> None:
        if reason in _OWN_OUTCOMES:
            raise ValueError(f"only the search itself can record {reason!r}")
        if self._ledger.events[place].outcome not in _OWN_OUTCOMES:
            self._ledger.mark(place, str(reason), feedback)

    async def _verdict(self, draw: Draw, answer: str) -> Verdict:
        if draw.correct is not None:
            return ACCEPTED if draw.correct else REFUTED
        if self._task.verify is None:
            return self._task.verdict(draw.text)
        earlier = self._ledger.refutations[answer] + self._ledger.reply_refutations[draw.text]
        self._supply.tab.allow(self._supply.tokens_left)
        verifier = opinion(self._task.verify, earlier % self._budget.confirm)
        return await check_async(verifier, draw.text, self._task)
