"""A search's side of the verifier: calls, votes, and candidates that get neither."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ratchet.answers.key import read
from ratchet.draws.draw import Draw
from ratchet.draws.totals import Spent
from ratchet.rounding import steady
from ratchet.search import stops
from ratchet.search.belief import Belief
from ratchet.search.candidate import Candidate
from ratchet.search.control import Control
from ratchet.search.ledger import NO_ANSWER, Ledger
from ratchet.search.receipt import CHECKS, UNFINISHED_CHECK, Event, Lead
from ratchet.tasks.task import Task
from ratchet.verifiers.costly import Claim, Gate
from ratchet.verifiers.fallible import only_judges
from ratchet.verifiers.review import Waiting
from ratchet.verifiers.verdict import ACCEPTED, REFUTED, Verdict, check_async, opinion

# The answer that a search would give now, and how sure it would be, as votes and verdicts come.
#
# A vote's chance rests only on the draws that the policy has come to, and not on later ones of the
# same round. So a search that stops early has the first leads of one that goes on, and a
# calibration can read every threshold off one run.


class _Votes:
    """The answer with most weight. A cascade's later model wins a tie, and then the first seen."""

    def __init__(self) -> None:
        self.leader: int | None = None
        """The place of its heaviest vote."""
        self._ranks: dict[str | None, tuple[float, int, float, int]] = {}
        self._best = (-1.0, 0, 0.0, 0)
        self._stages: dict[str, int] = {}

    def add(self, answer: str | None, place: int, weight: float, model: str) -> None:
        total, stage, most, first = self._ranks.get(answer, (0.0, 0, weight, -place))
        stage = max(stage, self._stages.setdefault(model, len(self._stages)) if model else 0)
        most, first = max((most, first), (weight, -place))
        rank = self._ranks[answer] = total + weight, stage, most, first
        if rank >= self._best:
            self._best, self.leader = rank, -first


class Standing:
    def __init__(self, ledger: Ledger, control: Control) -> None:
        self.ledger, self.control = ledger, control
        self.latest: Lead | None = None
        self._records: list[Lead] = []
        self._votes, self._passed = _Votes(), dict[str, int]()
        self._poll, self._polled = Belief(ledger.refuted, ledger.topic), 0
        self._reached = -1
        """The last place that the policy has come to."""

    @property
    def leads(self) -> tuple[Lead, ...]:
        if self.latest is None or self.latest is self._records[-1]:
            return tuple(self._records)
        return (*self._records, self.latest)

    def reach(self, place: int) -> None:
        self._reached = max(self._reached, place)

    def vote(self, place: int) -> None:
        """It counts at once only if no later draw, such as one with a reward, awaits its vote."""
        event = self.ledger.events[place]
        if event.outcome == "voted":
            self._votes.add(event.answer, place, event.weight, event.model)
        if place >= self._reached:
            self.count_votes()

    def count_votes(self) -> None:
        ledger, place = self.ledger, self._votes.leader
        if place is None or self._passed or ledger.accepted:
            return
        self._catch_up()
        event = ledger.events[place]
        chance = self._poll.chance_of(ledger.answers.get(place, event.answer), event.text)
        self._note(place, chance, self._reached + 1)

    def choose(self, place: int, chance: float) -> None:
        """Make this answer the leader, with a chance that rests on every candidate so far."""
        self._note(place, chance, len(self.ledger.events))

    def draws_to_reach(self, chance: float) -> float:
        self._catch_up()
        return self._poll.draws_to_reach(chance)

    def _catch_up(self) -> None:
        ledger = self.ledger
        while self._polled < len(ledger.candidates):
            candidate = ledger.candidates[self._polled]
            text, answer, place = candidate.text, candidate.answer, candidate.place
            if place > self._reached:
                return
            self._polled += 1
            self._poll.count(answer, ledger.draws[place])
            if place in ledger.masses:
                path, mass = ledger.masses[place]
                self._poll.weigh(path, answer, text, mass)

    def accept(self, place: int, chance: float) -> None:
        """Where several replies are kept, the first is the answer."""
        if self.latest is None or self.ledger.events[self.latest.place].outcome != "accepted":
            self.choose(place, chance)

    def hear(self, place: int) -> None:
        """After a fallible verdict. Only an answer that has passed can be given."""
        events, belief = self.ledger.events, self.ledger.belief
        if events[place].outcome == "passed":
            self._passed[events[place].answer or ""] = place
        chances = {at: belief.chance_of(a, events[at].text) for a, at in self._passed.items()}
        if chances:
            leader = max(chances, key=chances.__getitem__)
            self.choose(leader, chances[leader])

    def _note(self, place: int, chance: float, candidates: int) -> None:
        lead = Lead(place, steady(chance), candidates, self.control.calls)
        if lead == self.latest:
            return
        self.latest = lead
        if not self._records or lead.chance > self._records[-1].chance:
            self._records.append(lead)


# Calls and votes.

Hold = Callable[[Candidate], str | Verdict | None]

_USED = {*CHECKS, "voted"}
_OWN_OUTCOMES = {*_USED, "explored", "waiting", "unanswered", *NO_ANSWER.values()}


class Checking:
    def __init__(self, control: Control, task: Task, gate: Gate) -> None:
        self.control, self.task, self.gate = control, task, gate
        self.supply, self.ledger = control.supply, control.supply.ledger
        self.standing = Standing(self.ledger, control)
        self.only_judges = only_judges(task.verify)
        self._heard: dict[str, list[Verdict]] = {}
        """A fallible verifier's verdicts on each reply."""
        self._lock = asyncio.Lock()

    def place_of(self, candidate: Candidate, needs_call: bool = False) -> int:
        """A step of the policy's, with a candidate that is then no longer waiting."""
        self.control.step(needs_call)
        known = self.ledger.draws.get(getattr(candidate, "place", -1))
        if known is None or known.text != candidate.text:
            raise TypeError("not a candidate of this search; `search.offer(text)` makes one")
        self.supply.waiting.pop(candidate.place, None)
        self.standing.reach(candidate.place)
        return candidate.place

    async def verify(self, candidate: Candidate, holds: Sequence[Hold], final: bool) -> Verdict:
        control = self.control
        async with self._lock:
            place = self._unused(self.place_of(candidate, needs_call=True))
            if (held := self._held(place, candidate, holds)) is not None:
                return held
            chance = self.ledger.belief.chance(candidate)
            if not self.task.checkable:  # it is valid, which is all that can be known
                self.choose(candidate, chance, {}, ())
                return Verdict("undecided", "the task has no verifier")
            with control.guard:
                turn = await self.turn(candidate.text, chance) if self.gate.rations else None
                ask = partial(self._call, place, chance, turn)
                verdict = await self.gate.verdict(ask, chance)
            self.ledger.judge(place, verdict)
            if self.ledger.belief.errors:
                self._weigh(place, verdict, final)
            elif verdict:
                self._accept(place, chance if self.only_judges else 1.0)
            return verdict

    def _accept(self, place: int, chance: float) -> None:
        """A judge whose errors are unknown adds nothing that can be counted to the chance."""
        self.standing.accept(place, chance)
        if len(self.ledger.accepted) >= (self.control.budget.keep or 1):
            self.control.reason = stops.ACCEPTED
        else:
            self.ledger.close(place)

    def _weigh(self, place: int, verdict: Verdict, final: bool) -> None:
        if verdict.decision is not None:
            self._heard.setdefault(self.ledger.events[place].text, []).append(verdict)
        self.standing.hear(place)
        if verdict and final and self.control.budget.sure is None:
            self.control.reason = stops.ACCEPTED
        self._end_if_sure()

    def _end_if_sure(self) -> None:
        lead, enough = self.standing.latest, self.control.budget.enough
        if lead and enough and lead.chance >= enough:
            self.control.reason = self.control.reason or stops.SURE

    async def turn(self, reply: str | None, chance: float) -> int | None:
        spent = self.control.calls, self.supply.generations
        return await self.gate.turn(Claim(reply, chance, *spent, self.ledger.events))

    def vote(self, candidate: Candidate, weight: float, holds: Sequence[Hold]) -> None:
        if not 0 <= weight < math.inf:
            raise ValueError(f"a vote's weight must be 0 or more, not {weight}")
        place = self._unused(self.place_of(candidate))
        if self._held(place, candidate, holds) is None:
            self._cast(place, candidate, weight)
        self.standing.vote(place)
        self._end_if_sure()

    def choose(
        self,
        candidate: Candidate,
        chance: float,
        fields: Mapping[str, float],
        holds: Sequence[Hold],
    ) -> None:
        if not all(0 <= each <= 1 for each in (chance, *fields.values())):
            raise ValueError("a chance must be from 0 to 1")
        place = self._unused(self.place_of(candidate))
        if self._held(place, candidate, holds) is None:
            self._cast(place, candidate, 1.0)
            self.ledger.note(place, chance=steady(chance))
            self.ledger.fields = {name: steady(each) for name, each in fields.items()}
            self.standing.choose(place, chance)
            self.control.reason = stops.CHOSEN

    def admits(self, candidate: Candidate, holds: Sequence[Hold]) -> bool:
        return self._held(self.place_of(candidate), candidate, holds) is None

    def _cast(self, place: int, candidate: Candidate, weight: float) -> None:
        self.ledger.note(place, outcome="voted", feedback="", weight=float(weight))
        if self.task.refutes_replies:  # wordings that the verifier tells apart still vote together
            answer = read(self.task.reader, candidate.text, candidate.finish)
            self.ledger.note(place, answer=answer or candidate.answer)
            self.ledger.answers[place] = candidate.answer or ""

    def explain(self, place: int, reason: str, feedback: str = "") -> None:
        """Record why a candidate got no call."""
        if reason in _OWN_OUTCOMES:
            raise ValueError(f"only the search itself can record {reason!r}")
        if self.ledger.events[place].outcome not in _OWN_OUTCOMES:
            self.ledger.note(place, outcome=str(reason), feedback=feedback)

    def _unused(self, place: int) -> int:
        return self.ledger.again(place) if self.ledger.events[place].outcome in _USED else place

    def _held(self, place: int, candidate: Candidate, holds: Sequence[Hold]) -> Verdict | None:
        """What this candidate gets in place of a call or a vote, if it gets neither."""
        event, refuted = self.ledger.events[place], self.ledger.refuted
        if event.answer is None:
            return Verdict("undecided", event.outcome)
        if event.answer not in refuted.answers and refuted.forbids(event.answer, event.text):
            self.explain(place, "rejected")
            return Verdict("undecided", "rejected")
        for hold in holds:
            with self.control.guard:
                said = hold(candidate)
                if isinstance(said, Verdict):
                    if said.outcome == "refuted":
                        self.explain(place, "screened", said.feedback)
                        return said
                elif said:
                    self.explain(place, said)
                    return Verdict("undecided", said)
        return None

    async def _call(self, place: int, chance: float, turn: int | None) -> Verdict:
        """It counts from here, even if the search ends first, unless the verifier is not asked."""
        ledger, before = self.ledger, self.ledger.events[place]
        self.control.count_calls(1)
        ledger.note(place, outcome="undecided", feedback=UNFINISHED_CHECK, chance=chance, turn=turn)
        try:
            return await self._verdict(ledger.draws[place], before.answer or "")
        except (Waiting, Spent) as cause:
            self.control.count_calls(-1)
            outcome = "waiting" if isinstance(cause, Waiting) else before.outcome
            ledger.note(place, outcome=outcome, feedback="", turn=None)
            raise

    async def _verdict(self, draw: Draw, answer: str) -> Verdict:
        if draw.label and draw.label.correct is not None:
            return ACCEPTED if draw.label.correct else REFUTED
        if self.task.verify is None:
            return self.task.verdict(draw.text)
        refuted, errors = self.ledger.refuted, self.ledger.belief.errors
        heard = self._heard.get(draw.text, [])
        if heard and errors and errors.steady == 1:
            return heard[0]
        number = len(heard) if errors else refuted.times(answer, draw.text) % refuted.confirm
        self.supply.tab.allow(self.supply.tokens_left)
        return await check_async(opinion(self.task.verify, number), draw.text, self.task)


# Whether a search that has ended gives an answer, abstains, or has none.

EVEN = 0.5
"""With no `sure`, an answer that a fallible verifier has passed must be likelier right than not."""


def conclude(checking: Checking, has_failed: bool) -> tuple[Event | None, str]:
    """The event with the answer, and the stop reason."""
    control, ledger, standing = checking.control, checking.ledger, checking.standing
    reason, needed = str(control.reason), control.budget.needed
    if reason not in (stops.SURE, stops.CHOSEN):
        standing.count_votes()
    lead = standing.latest
    is_unfinished = has_failed or reason in stops.UNFINISHED
    if is_unfinished and not ledger.accepted:
        return None, reason
    has_erred = stops.MODEL_ERROR in (reason, checking.supply.dry)
    unsure = stops.MODEL_ERROR if has_erred else stops.ABSTAINED
    if lead is None:
        is_unsure = needed and (ledger.belief.verdicts or reason == stops.OUT_OF_TIME)
        return None, unsure if has_erred or is_unsure else reason

    outcome = ledger.events[lead.place].outcome
    is_open = outcome == "passed" and reason != stops.ACCEPTED
    if lead.chance < (needed or EVEN * is_open):
        return None, unsure
    if outcome == "voted":
        reason = stops.VOTED
    elif outcome == "passed":
        ledger.note(lead.place, outcome="accepted")
        reason = stops.ACCEPTED
    elif reason == stops.ONLY_REFUTED:  # some of those repeats were of kept replies
        reason = stops.NOTHING_NEW
    return ledger.events[lead.place], reason
