"""The chance that each of a search's candidates is right, kept up to date as verdicts come.

Once mass m is refuted, an answer of mass p is right with chance p/(1 − m). Where the model gives
no probability that speaks for an answer, draws are counted instead. If c of the n draws that are
still open agree, their share is c/(n + 1), which leaves room for an answer not yet drawn. Each of k
refutations also tells against the task, so that is multiplied by 2/(k + 2). A lone draw then has
1/(k + 2), which is Laplace's rule of succession.

A fallible verdict refutes nothing. It multiplies the odds of its answer, by Bayes' rule.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from ratchet.draws.draw import Draw
from ratchet.rounding import steady
from ratchet.sampler.ranking import LIKELY_REPLY
from ratchet.search.candidate import Candidate
from ratchet.search.refuted import Refuted
from ratchet.verifiers.fallible import Errors

FEW_TOKENS = 12
"""A longer reply that is unlikely is one wording of many, so its probability says little."""
DOUBT = 0.5
"""What is left of an answer's chance after a call that neither accepts nor excludes it."""
TRUST = 0.9
"""Beside fallible verdicts, chances start at this share, so that no model is too sure to learn."""
MOST_LOG_ODDS = 300

Topic = Callable[[str, str], str | None]
"""From a reply and its finish, what it must share with another to agree with it."""


def mass_of(draw: Draw) -> float | None:
    """Its probability, if that can stand for its answer's."""
    is_telling = len(draw.tokens) <= FEW_TOKENS or (draw.probability or 0) >= LIKELY_REPLY
    return draw.probability if is_telling else None


def draws_to_reach(chance: float, agreeing: int = 0, drawn: int = 0) -> int:
    """The fewest further draws, all agreeing, after which agreement gives this chance."""
    return math.ceil(steady((chance * (drawn + 1) - agreeing) / (1 - chance)))


class _Masses:
    """What is known of the model's law."""

    def __init__(self) -> None:
        self.open: dict[str, float] = defaultdict(float)
        """By answer."""
        self.refuted = 0.0
        self._of_reply: dict[str, float] = defaultdict(float)
        self._paths: set[Hashable] = set()

    def add(self, path: Hashable, answer: str, text: str, mass: float, is_refuted: bool) -> None:
        if path in self._paths:
            return
        self._paths.add(path)
        if is_refuted:
            self.refuted += mass
        else:
            self.open[answer] += mass
            self._of_reply[text] += mass

    def refute(self, answer: str, text: str | None) -> None:
        """With a `text`, that wording alone."""
        if answer in self.open:
            mass = self.open[answer] if text is None else self._of_reply.pop(text, 0)
            self.open[answer] -= mass
            self.refuted += mass

    def chance(self, answer: str) -> float:
        mass = self.open[answer]
        return mass / max(1 - self.refuted, mass) if mass > 0 else 0.0


class _Agreement:
    """The draws so far, counted by what they agree on."""

    def __init__(self) -> None:
        self.draws = self.blank = self.refutations = self.accepts = 0
        self.topics: dict[str, str | None] = {}
        """By answer."""
        self._of_answer: defaultdict[str, int] = defaultdict(int)
        self._of_topic: defaultdict[str | None, int] = defaultdict(int)
        self._failed: set[str | None] = {None}
        self._lost = 0
        """Draws that agree with a refuted one."""

    def add(self, answer: str) -> None:
        self._of_answer[answer] += 1
        self._count(self.topics[answer], 1)

    def move(self, answer: str, topic: str | None) -> None:
        self._count(self.topics[answer], -self._of_answer[answer])
        self._count(topic, self._of_answer[answer])
        self.topics[answer] = topic

    def _count(self, topic: str | None, draws: int) -> None:
        self._of_topic[topic] += draws
        self._lost += draws * (topic in self._failed)

    def refute(self, answer: str) -> None:
        self.refutations += 1
        if (topic := self.topics.get(answer, answer)) not in self._failed:
            self._failed.add(topic)
            self._lost += self._of_topic[topic]

    def chance(self, answer: str) -> float:
        topic = self.topics.get(answer, answer)
        if topic in self._failed:
            return self._share(1, self.draws)
        return self._share(self._of_topic[topic] + self.accepts, self.draws - self._lost)

    def most(self, more: int) -> float:
        still_open = self.draws - self._lost + more
        return self._share(still_open - self.blank, still_open)

    def draws_to_reach(self, chance: float) -> float:
        """The fewest after which the commonest answer could have it, if nothing is refuted."""
        agreeing = max(self._of_topic.values(), default=0)
        return draws_to_reach(chance, agreeing, self.draws)

    def _share(self, agreeing: int, still_open: int) -> float:
        share = min(agreeing, still_open) / (still_open + 1)
        return share * 2 / (self.refutations + 2)


class Belief:
    def __init__(
        self, refuted: Refuted, topic: Topic | None = None, errors: Errors | None = None
    ) -> None:
        """Without a `topic`, draws agree where their answers are the same."""
        self._refuted, self._topic, self.errors = refuted, topic, errors
        self.verdicts: dict[str, tuple[int, int]] = {}
        """How often a fallible verifier has passed and failed each answer."""
        self._ratios: dict[str, float] = {}
        """What that multiplies its odds by."""
        self._masses, self._agreement = _Masses(), _Agreement()
        self._accepted: set[str] = set()
        self._doubts: dict[str, int] = defaultdict(int)

    def chance(self, candidate: Candidate) -> float:
        return self.chance_of(candidate.answer, candidate.text)

    def chance_of(self, answer: str | None, text: str) -> float:
        if answer is None or self._refuted.excludes(answer, text):
            return 0.0
        if answer in self._accepted:
            return 1.0
        chance = self._posterior(answer) if self.errors else self._prior(answer)
        return chance * DOUBT ** self._doubts[answer]

    def _prior(self, answer: str) -> float:
        source = self._masses if answer in self._masses.open else self._agreement
        return source.chance(answer)

    def _posterior(self, answer: str) -> float:
        """Wordings that agree are no rivals. One with no verdict shares the others' failures."""
        best: dict[str | None, str] = {}
        for judged in sorted(self._ratios, key=self._ratios.__getitem__):
            best[self._topic_of(judged)] = judged
        alike = best.pop(self._topic_of(answer), answer)
        ratio = self._ratios.get(answer, min(1.0, self._ratios.get(alike, 1.0)))
        prior = TRUST * self._prior(answer)
        rivals = {judged: TRUST * self._prior(judged) for judged in best.values()}
        unjudged = max(1 - TRUST, 1 - prior - sum(rivals.values()))
        against = unjudged + sum(mass * self._ratios[judged] for judged, mass in rivals.items())
        return prior * ratio / (prior * ratio + against)

    def _topic_of(self, answer: str) -> str | None:
        return answer if answer in self._masses.open else self._agreement.topics.get(answer, answer)

    def has_verdicts(self, answer: str | None) -> bool:
        return answer in self.verdicts

    def is_worth_asking(self, answer: str) -> bool:
        if self.errors is None or answer not in self.verdicts:
            return True
        return self.errors.is_worth_repeating(*self.verdicts[answer])

    def hear(self, answer: str, has_passed: bool) -> None:
        """A fallible verdict."""
        assert self.errors
        passes, fails = self.verdicts.get(answer, (0, 0))
        self.verdicts[answer] = passes + has_passed, fails + (not has_passed)
        log_odds = self.errors.log_odds(*self.verdicts[answer])
        self._ratios[answer] = math.exp(min(log_odds, MOST_LOG_ODDS))

    def draws_to_reach(self, chance: float) -> float:
        return max(1, self._agreement.draws_to_reach(chance))

    def most_by_agreement(self, draws: int) -> float:
        """No candidate can have more after so many further draws, if none has a probability."""
        return 1.0 if self._accepted or self.verdicts else self._agreement.most(draws)

    def count(self, answer: str | None, draw: Draw) -> None:
        agreement = self._agreement
        agreement.draws += 1
        if answer is None:
            agreement.blank += 1
            return
        if answer not in agreement.topics:
            topic = self._topic and self._topic(draw.text, draw.finish)
            agreement.topics[answer] = topic or answer
        agreement.add(answer)

    def weigh(self, path: Hashable, answer: str | None, text: str, mass: float) -> None:
        """The probability of a reply, or of a prefix that settles its answer, once for a `path`."""
        if answer is not None:
            self._masses.add(path, answer, text, mass, self._refuted.excludes(answer, text))

    def agree(self, answer: str, outputs: str | None) -> None:
        """Programs agree where their outputs do. Those with none are taken to have failed."""
        self._agreement.move(answer, outputs)

    def refute(self, answer: str, text: str | None = None) -> None:
        """With a `text`, that wording alone."""
        self._masses.refute(answer, text)
        self._agreement.refute(answer)

    def doubt(self, answer: str) -> None:
        self._doubts[answer] += 1

    def accept(self, answer: str) -> None:
        self._accepted.add(answer)
        self._agreement.accepts += 1
