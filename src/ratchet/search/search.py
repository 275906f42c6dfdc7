"""`Search`: all that a policy can do. The rules are kept by the objects behind it."""

import math
from collections.abc import Awaitable, Callable, KeysView, Mapping, Sequence
from typing import NoReturn

from ratchet.constraints.ratchet import Commit, Ratchet
from ratchet.draws.draw import Draw, Query
from ratchet.sampler.ranking import can_rank
from ratchet.sampler.tree_model import TreeModel
from ratchet.search import stops
from ratchet.search.candidate import Candidate
from ratchet.search.checking import Checking, Hold
from ratchet.search.drawing import Drawing
from ratchet.search.limits import Budget
from ratchet.search.meter import FREE
from ratchet.search.receipt import Decision, Event
from ratchet.search.supply import Drawer
from ratchet.search.walk import AnswerWalk
from ratchet.tasks.task import require
from ratchet.verifiers.verdict import Verdict


class Search:
    """One task, one seed and one budget, as a policy sees them. It never offers the gold answer.

    Once enough replies are accepted or a budget is spent, the policy's next step ends the policy.
    """

    def __init__(self, drawing: Drawing, checking: Checking) -> None:
        self.prompt = drawing.first_prompt
        """What the next round asks. A policy or a part may change it."""
        self.temperature: float | None = None
        """Of the next round, if not the model's own."""
        self.branches = 1
        """How many draws a round of `draw` makes side by side. It hands them out one by one."""
        self.before_round: list[Callable[[], Awaitable[None]]] = []
        """Awaited before the model is asked. They may change the settings above, or `stop`."""
        self.before_verify: list[Hold] = []
        """Asked before a call or a vote. A reason, or a refutation, holds the candidate back."""
        self.task_id = drawing.task.id
        """The id of the task."""
        self.seed = drawing.supply.seed
        """Names the stream of draws. A policy that needs chance of its own can seed with it."""
        self._drawing, self._checking, self._control = drawing, checking, drawing.control
        self._supply, self._ledger = drawing.supply, checking.ledger

    @property
    def budget(self) -> Budget:
        """Has each of the limits, such as `calls`, by its name."""
        return self._control.budget

    @property
    def calls(self) -> int:
        """Verifier calls made so far."""
        return self._control.calls

    @property
    def refuted(self) -> KeysView[str]:
        """The answers refuted so far, in order."""
        return self._ledger.refuted.answers.keys()

    @property
    def events(self) -> tuple[Event, ...]:
        """Every candidate so far, with what became of it."""
        return tuple(self._ledger.events)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The choices that have been recorded."""
        return tuple(self._ledger.decisions)

    @property
    def has_tree(self) -> bool:
        """Whether the model gives token probabilities, as `avoid_refuted` and `explore` need."""
        return isinstance(self._drawing.model, TreeModel)

    @property
    def is_fallible(self) -> bool:
        """Whether the verifier is `Fallible`, so that verdicts move chances and refute nothing."""
        return self._ledger.belief.errors is not None

    @property
    def can_draw(self) -> bool:
        """Whether the budgets and the time leave room to ask. If not, `draw` ends the search."""
        clock = self._control.clock
        return self._supply.obstacle() is None and not (clock and clock.left() <= 0)

    async def can_rank(self) -> bool:
        """Whether `next_best` can be used. A server has to be asked."""
        with self._control.guard:
            return await can_rank(self._drawing.model)

    async def draw(
        self,
        *,
        prompt: str | None = None,
        suffix: str = "",
        temperature: float | None = None,
        avoid_refuted: bool = False,
        by_steps: bool = False,
    ) -> Candidate:
        """The next draw of the stream that all arms share, with its `text` and `answer`.

        `prompt` replaces the prompt, and `suffix` is added to it. `avoid_refuted` removes the
        mass of refuted replies from the token tree first; a new wording of one can still come.
        `by_steps` has the task's `step` check each line, and a wrong one leaves it no answer.
        """
        async with self._drawing.lock:
            self._control.step()
            if not self._supply.waiting:
                drawer = self._drawing.drawer(avoid_refuted, by_steps)
                await self._round(drawer, None, prompt, suffix, temperature)
            return self._supply.next_waiting()

    async def draws(
        self,
        n: int,
        *,
        prompt: str | None = None,
        suffix: str = "",
        temperature: float | None = None,
        avoid_refuted: bool = False,
    ) -> list[Candidate]:
        """The next `n` draws, made side by side, or as many as the budgets and the time allow."""
        control, supply, waiting = self._control, self._supply, self._supply.waiting
        async with self._drawing.lock:
            control.step()
            if len(waiting) < n and not (waiting and supply.obstacle()):
                drawer = self._drawing.drawer(avoid_refuted)
                drawing = self._round(drawer, n - len(waiting), prompt, suffix, temperature)
                if not (await control.in_time(drawing) or waiting):  # what came can still vote
                    control.stop(stops.OUT_OF_TIME)
            found = [supply.next_waiting() for _ in range(min(n, len(waiting)))]
            control.cut_short = len(found) < n
            return found

    async def next_best(self) -> Candidate | None:
        """The likeliest reply not yet given whose answer may be open, by token probabilities.

        None means that ranking has nothing more to give, as on long replies. Draw instead.
        """
        async with self._drawing.lock:
            self._control.step()
            if self._supply.waiting:
                return self._supply.next_waiting()
            return await self._drawing.next_best(await self._begin_round())

    async def explore(self) -> AnswerWalk:
        """Begin a round on the token tree, in place of drawing. Offers are verified first.

        It gives the walk of the current prompt and temperature, as far as it has come.
        """
        for candidate in list(self._supply.waiting.values()):
            await self.verify(candidate)
        self._control.step()
        return self._drawing.walks.of(await self._begin_round())

    def offer(self, text: str) -> Candidate:
        """A candidate from outside the model. The next `draw` gives it, unless it is used first."""
        self._control.step()
        candidate = self._ledger.enter(Draw(text), FREE, drawn=False)
        self._supply.waiting[candidate.place] = candidate
        return candidate

    def follow_up(self, candidate: Candidate, message: str) -> None:
        """Add this reply to the conversation, with `message` as the next prompt."""
        self._checking.place_of(candidate, needs_call=True)
        self._drawing.add_turns(self.prompt, candidate.text)
        self.prompt = message

    async def verify(self, candidate: Candidate, *, final: bool = True) -> Verdict:
        """One verifier call, even on an answer that was refuted before.

        A candidate that has no answer, breaks a constraint or is held back by a part costs no
        call. Its verdict is undecided, with the reason as feedback, or else a screen's refutation.
        If it is not `final`, a fallible verifier's accept does not end the search.
        """
        return await self._checking.verify(candidate, self.before_verify, final)

    def vote(self, candidate: Candidate, weight: float = 1.0) -> None:
        """Choose without the verifier. If nothing is accepted, the most voted answer wins."""
        self._checking.vote(candidate, weight, self.before_verify)

    def choose(
        self, candidate: Candidate, chance: float, fields: Mapping[str, float] | None = None
    ) -> None:
        """End the search on this answer, unverified, with a chance for it and for its `fields`.

        Under `sure` it may still abstain. If a part holds the answer back, the search goes on.
        """
        self._checking.choose(candidate, chance, fields or {}, self.before_verify)

    def admits(self, candidate: Candidate) -> bool:
        """Whether it has an answer that no constraint or part holds back."""
        return self._checking.admits(candidate, self.before_verify)

    def read(self, text: str) -> str | None:
        """The answer that this text would have. It is None if the text is not valid."""
        return self._ledger.refuted.key(text)

    def skip(self, candidate: Candidate, reason: str) -> None:
        """Say in the receipt why a candidate was not verified."""
        self._checking.explain(self._checking.place_of(candidate), reason)

    async def rewards(self, candidates: Sequence[Candidate]) -> list[float | None]:
        """By the task's `reward`, or a log's. It is None where that gave no number."""
        places = [self._checking.place_of(each) for each in candidates]
        draws = [self._ledger.draws[place] for place in places]
        with self._control.guard:
            if not self._drawing.model.has_rewards:
                require(self._drawing.task, "reward", "ranking by reward")
            rewards = await self._drawing.side_checks.rewards(draws)
        for place, reward in zip(places, rewards, strict=True):
            self._ledger.note(place, reward=reward)
        return rewards

    async def outputs(self, candidates: Sequence[Candidate]) -> list[str | None]:
        """Equal for programs that agree on shared inputs, and None for one that gives nothing.

        For any other task it is what the key reads. Programs that agree may still differ, so use
        it to order them, and never to pass one over.
        """
        for candidate in candidates:
            self._checking.place_of(candidate)
        with self._control.guard:
            outputs = await self._drawing.side_checks.outputs(candidates)
        for answer, given in self._drawing.side_checks.run.items():
            self._ledger.belief.agree(answer or "", given)
        return outputs

    def chance(self, candidate: Candidate) -> float:
        """That it is right, given the verdicts so far: by its probability, or else by agreement."""
        return self._ledger.belief.chance(candidate)

    def is_worth_verifying(self, candidate: Candidate) -> bool:
        """Whether a verdict would be news. A steady verifier has only one for each answer."""
        if candidate.answer is None or self.rules_out(candidate):
            return False
        return self._ledger.belief.is_worth_asking(candidate.answer)

    def draws_to_reach(self, chance: float) -> float:
        """The fewest further draws after which a vote could have this chance."""
        if self.has_tree:  # one draw's probability may be enough
            return 1
        return self._checking.standing.draws_to_reach(chance) if chance < 1 else math.inf

    def rules_out(self, candidate: Candidate) -> bool:
        """Whether its answer is in `refuted`, or this very wording is refuted or already kept."""
        refuted = self._ledger.refuted
        return candidate.answer in refuted.answers or refuted.has_reply(candidate.text)

    def exclude(self, text: str) -> None:
        """Count this reply's answer as refuted, at no cost: it is known to be wrong."""
        refuted = self._ledger.refuted
        if (answer := refuted.key(text)) is not None:
            refuted.answers[answer] = None
            self._ledger.seen.add(answer)
            self._ledger.belief.refute(answer)

    def constrain(self, enforced: Ratchet, promised: Ratchet | None = None) -> None:
        """Verify only what meets `enforced`. Breaking `promised` just lowers the compliance."""
        self._ledger.refuted.enforced, self._ledger.promised = enforced, promised

    def record(self, made: Commit | tuple[dict[str, float], dict[str, float]]) -> None:
        """Put a commit in the receipt, or a decision: what was seen, and what was chosen."""
        at = len(self._ledger.events)
        if isinstance(made, Commit):
            self._ledger.commits.append((at, made))
        else:
            self._ledger.decisions.append(Decision(at, *made))

    def stop(self, reason: str) -> NoReturn:
        """End the search now, with this as its stop reason."""
        if reason in (stops.ACCEPTED, stops.VOTED):
            raise ValueError(f"only the search itself can stop as {reason!r}")
        self._control.stop(str(reason))

    async def _begin_round(
        self,
        most: float = 1.0,
        prompt: str | None = None,
        suffix: str = "",
        temperature: float | None = None,
    ) -> Query:
        """`most` bounds the chance of what it finds. The hooks may change what is asked."""
        self._control.require_supply()
        if self._checking.gate.rations:
            with self._control.guard:
                await self._checking.turn(None, most)
        for hook in self.before_round:
            with self._control.guard:
                await hook()
        text = (self.prompt if prompt is None else prompt) + suffix
        return self._drawing.query(text, self.temperature if temperature is None else temperature)

    async def _round(
        self, drawer: Drawer, n: int | None, prompt: str | None, suffix: str, heat: float | None
    ) -> None:
        most = 1.0 if self.has_tree else self._ledger.belief.most_by_agreement(n or self.branches)
        query = await self._begin_round(most, prompt, suffix, heat)
        await self._drawing.round(drawer, query, n or self.branches)
