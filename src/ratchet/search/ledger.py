"""The books of one search: every candidate, and what became of it."""

from bisect import bisect_right
from collections.abc import Hashable
from typing import Any

from ratchet.answers.key import WITHHELD, read
from ratchet.constraints.ratchet import Commit, Ratchet
from ratchet.draws.draw import RUNAWAY, Draw
from ratchet.search.belief import Belief, Topic
from ratchet.search.candidate import Candidate
from ratchet.search.meter import Charge
from ratchet.search.receipt import NEVER_ENDED, Decision, Event
from ratchet.search.refuted import Refuted
from ratchet.tasks.form import Form, Reading
from ratchet.verifiers.fallible import Errors
from ratchet.verifiers.verdict import Verdict

NO_ANSWER = {"length": "truncated", "error": "error", "dropped": "dropped"} | {
    name: name for name in WITHHELD
}
"""The outcome for each finish reason that may leave a reply with no answer."""
_PLACES = {name: place for place, name in enumerate(Event._fields)}


class Ledger:
    def __init__(
        self,
        refuted: Refuted,
        topic: Topic | None = None,
        errors: Errors | None = None,
        form: Form | None = None,
    ) -> None:
        self.form = form
        self.fields: dict[str, float] = {}
        """The chance of each, where the answer was chosen field by field."""
        self.refuted, self.topic, self.belief = refuted, topic, Belief(refuted, topic, errors)
        self.candidates: list[Candidate] = []
        self.masses: dict[int, tuple[Hashable, float]] = {}
        """By place, the path and the mass that a candidate brought."""
        self.accepted: set[str] = set()
        """The distinct replies."""
        self.events: list[Event] = []
        self.commits: list[tuple[int, Commit]] = []
        self.decisions: list[Decision] = []
        self.draws: dict[int, Draw] = {}
        """By place in `events`, as the model gave them."""
        self.dead_ends: list[int] = []
        """The places of the draws that are ruled out, in the order in which they were."""
        self.answers: dict[int, str] = {}
        """By place, what the search's key read, where a vote has counted another answer."""
        self.seen: set[str] = set()
        self.promised: Ratchet | None = None
        """Constraints that only the compliance is measured by."""
        self.tokens = 0
        """What the draws have cost."""
        self.stale = 0
        """Draws since the last new answer."""
        self.reprompted = False
        """Whether the latest round asked more than the first prompt."""
        self._places: dict[str, list[int]] = {}
        """Where `events` has each answer, in order."""

    def enter(self, draw: Draw, charge: Charge, drawn: bool = True) -> Candidate:
        """Record a new candidate, and return it as a policy may see it."""
        refuted, text, place = self.refuted, draw.text, len(self.events)
        answer = read(refuted.key, text, draw.finish)
        found = self.form.read(text) if self.form and draw.finish == "stop" else Reading()
        is_excluded = is_broken = refuted.excludes(answer, text)
        is_repeat = answer in self.seen
        if answer is None:
            outcome = NO_ANSWER.get(draw.finish, "unanswered")
        else:
            outcome = "rejected" if is_excluded else "unchecked"
            if self.promised is not None:
                is_broken = is_excluded or not self.promised.admits(answer, text)
            self.seen.add(answer)
        by_wording = is_excluded and answer not in refuted.answers and refuted.has_reply(text)
        event = Event(
            outcome,
            answer,
            text,
            charge.tokens,
            drawn,
            is_broken,
            is_repeat,
            NEVER_ENDED if draw.room == RUNAWAY else found.fault,
            prompt_tokens=charge.prompt_tokens,
            about="reply" if by_wording else "answer",
            reasoning=draw.reasoning,
            reasoning_tokens=draw.usage.reasoning,
            cut_off=draw.finish == "length",
            reprompted=self.reprompted,
            model=charge.model,
            cost=charge.money,
            probability=draw.probability,
        )
        self.append(event)
        self.draws[place] = draw
        self.belief.count(answer, draw)
        self.tokens += charge.tokens
        self.stale = self.stale + drawn if is_repeat or answer is None else 0
        if is_excluded:
            self.dead_ends.append(place)
        candidate = Candidate(
            text, answer, draw.finish, draw.probability, draw.reasoning, place, *found[:3]
        )
        self.candidates.append(candidate)
        return candidate

    def weigh(self, path: Hashable, candidate: Candidate, mass: float) -> None:
        """Masses under another prompt do not add up with those under the first."""
        if not self.reprompted:
            self.belief.weigh(path, candidate.answer, candidate.text, mass)
            self.masses[candidate.place] = path, mass

    def append(self, event: Event) -> None:
        if event.answer is not None:
            self._places.setdefault(event.answer, []).append(len(self.events))
        self.events.append(event)

    def explored(self, charge: Charge) -> None:
        """Record tokens that belong to no candidate."""
        tokens, of_prompt, model, money = charge
        event = Event("explored", None, "", tokens, drawn=False, prompt_tokens=of_prompt)
        self.append(event._replace(model=model, cost=money))

    def again(self, place: int) -> int:
        """A place for a second verdict on one candidate, since an event holds only one."""
        first = self.events[place]
        kept = ("cut_off", "reprompted", "model", "probability")
        twin = Event("unchecked", first.answer, first.text, drawn=False, repeat=True)
        self.append(twin._replace(**{name: getattr(first, name) for name in kept}))
        self.draws[len(self.events) - 1] = self.draws[place]
        return len(self.events) - 1

    def note(self, place: int, **fields: Any) -> None:
        """As `Event._replace`, but quicker: every verdict and vote passes here."""
        values = list(self.events[place])
        for name, value in fields.items():
            values[_PLACES[name]] = value
        self.events[place] = tuple.__new__(Event, values)

    def judge(self, place: int, verdict: Verdict) -> None:
        self.note(place, outcome=verdict.outcome, feedback=verdict.feedback)
        answer, text = self.events[place].answer or "", self.events[place].text
        if self.belief.errors and verdict.decision is not None:
            self.note(place, outcome="passed" if verdict else "failed")
            self.belief.hear(answer, verdict.decision)
        elif verdict:
            self.accepted.add(text.strip())
            self.belief.accept(answer)
        elif verdict.outcome == "undecided":
            self.belief.doubt(answer)
        elif verdict.about == "reply":
            self.note(place, about="reply")
            self._refute(place, self.refuted.add_reply(text), text)
        elif self._refute(place, self.refuted.add_answer(answer)):
            self._reject_repeats(answer, after=place)

    def _refute(self, place: int, is_confirmed: bool, wording: str | None = None) -> bool:
        answer = self.events[place].answer or ""
        if is_confirmed:
            self.dead_ends.append(place)
            self.belief.refute(answer, wording)
        else:
            self.belief.doubt(answer)
        return is_confirmed

    def close(self, place: int) -> None:
        """Rule out an accepted reply, so that the search goes on to others."""
        self.refuted.close_reply(self.events[place].text)
        self.dead_ends.append(place)

    def note_chances(self) -> None:
        """At the end, of the candidates that got no call."""
        for place, event in enumerate(self.events):
            if event.chance is None and event.answer is not None:
                answer = self.answers.get(place, event.answer)
                self.note(place, chance=self.belief.chance_of(answer, event.text))

    def _reject_repeats(self, answer: str, after: int) -> None:
        places = self._places[answer]
        for later in places[bisect_right(places, after) :]:
            if self.events[later].outcome == "unchecked":
                self.note(later, outcome="rejected", excluded=True)
                self.dead_ends.append(later)
