"""A verifier that errs, and what its verdicts are worth as evidence."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from ratchet.errors import InputError
from ratchet.verifiers.costly import Costly
from ratchet.verifiers.judge import Judge
from ratchet.verifiers.review import Review
from ratchet.verifiers.unit_tests import UnitTests
from ratchet.verifiers.verdict import Delegating, Verdict, Wrapper, check_async, wrapped_by

T = TypeVar("T")

JUDGES_STEADY = 0.5
"""A model tends to repeat its mistakes, so a second opinion is not taken for a whole one."""
STEADIEST, RAREST = 0.999, 1e-9
"""So that no run of verdicts is impossible."""
WORTH_A_CALL = 0.2
"""A verdict is asked for again if it could say this share of what the first one did."""


class Errors(NamedTuple):
    false_refute: float
    false_accept: float
    steady: float
    """The share of answers that get one verdict, however often they are asked about."""

    def log_odds(self, passes: int, fails: int) -> float:
        """What these verdicts on one answer add to the log of the odds that it is right."""
        if_right = self._log_chance(1 - self.false_refute, passes, fails)
        return if_right - self._log_chance(self.false_accept, passes, fails)

    def _log_chance(self, passing: float, passes: int, fails: int) -> float:
        """Of these verdicts, from a verifier that passes such an answer with this chance."""
        passing, steady = min(max(passing, RAREST), 1 - RAREST), min(self.steady, STEADIEST)
        afresh = math.log1p(-steady) + passes * math.log(passing) + fails * math.log1p(-passing)
        if not steady or (passes and fails):
            return afresh
        return math.log(steady * (passing if passes else 1 - passing) + math.exp(afresh))

    def is_worth_repeating(self, passes: int, fails: int) -> bool:
        """Whether one more of the verdict that it has had would be news."""
        if passes and fails:
            return self.steady < 1
        again = (1, 0) if passes else (0, 1)
        news = self.log_odds(passes + again[0], fails + again[1]) - self.log_odds(passes, fails)
        return self.steady < 1 and abs(news) >= WORTH_A_CALL * abs(self.log_odds(*again))


@dataclass(frozen=True)
class Fallible(Delegating, Wrapper):
    """A verifier whose verdicts are evidence: each moves an answer's chance, and none bans it.

    It refutes a right reply with the chance `false_refute`, and accepts a wrong one with the chance
    `false_accept`. `steady` is the share of answers on which it never changes its mind: with True,
    none is asked about twice. By default that is 1 for tests, a person or a `Costly` function, 0.5
    for a judge model, and 0 for any other. `rt.check` measures all three.
    """

    _: KW_ONLY
    false_refute: float
    false_accept: float
    steady: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.verify):
            raise InputError(f"Fallible takes a verifier, and {self.verify!r:.60} is none")
        shares = {
            "false_refute": self.false_refute,
            "false_accept": self.false_accept,
            "steady": self.steady or 0,
        }
        for name, share in shares.items():
            if not (isinstance(share, Real) and 0 <= float(share) <= 1):
                raise InputError(f"{name} must be from 0 to 1, as 0.1 is 10%, not {share!r}")
        if self.false_refute + self.false_accept >= 1:
            raise InputError(
                "false_refute and false_accept add up to 1 or more, so this verifier is no better "
                "than a coin; vote instead"
            )

    async def check_async(self, reply: str, task: Any) -> Verdict:
        return await check_async(self.verify, reply, task)

    @property
    def kind(self) -> str:
        rates = f"{self.false_refute:.1%} false refutations, {self.false_accept:.1%} false accepts"
        steady = "" if self.steady is None else f", {self.steady:.0%} steady"
        return f"{getattr(self.verify, 'kind', 'function')}, with {rates}{steady}"

    @property
    def workers(self) -> int:
        return getattr(self.verify, "workers", 1)


class Traits(NamedTuple):
    """What a search and a run need to know of a verifier, through any wrappers."""

    errors: Errors | None = None
    """None for a verifier that is taken never to err."""
    only_judges: bool = False
    """Whether an answer that it accepts is judged, and not verified."""
    is_priced: bool = False
    """Whether it, a verifier that it wraps or a model that it asks has a price."""
    judge: Judge | None = None
    review: Review | None = None
    costly: Costly | None = None


_PLAIN = Traits()


def traits_of(verifier: object) -> Traits:
    if verifier is None:
        return _PLAIN
    layers = [verifier]
    while (inner := wrapped_by(layers[-1])) is not None:
        layers.append(inner)

    def first(kind: type[T]) -> T | None:
        return next((layer for layer in layers if isinstance(layer, kind)), None)

    fallible, judge, review, costly = first(Fallible), first(Judge), first(Review), first(Costly)
    errors = None
    if fallible and (fallible.false_refute or fallible.false_accept):
        if review or (costly and not judge):
            steady = 1.0  # asking again would only read the same verdict
        elif fallible.steady is not None:
            steady = float(fallible.steady)
        elif first(UnitTests):
            steady = 1.0
        else:
            steady = JUDGES_STEADY if judge and hasattr(judge.ask, "reply_draw") else 0.0
        errors = Errors(fallible.false_refute, fallible.false_accept, steady)
    only_judges = bool(getattr(verifier, "only_judges", False) or judge or errors)
    is_priced = any(getattr(layer, name, None) for layer in layers for name in ("price", "prices"))
    return Traits(errors, only_judges, is_priced, judge, review, costly)
