"""The limits on one search. They are named here, and nowhere else."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from ratchet.errors import require_above_zero, require_positive

F = TypeVar("F", bound=Callable[..., Any])

CALLS, GENERATIONS_PER_CALL, POOL = 6, 20, 20


def _limit(meaning: str) -> Any:
    return field(default=None, metadata={"meaning": meaning})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """As a user gives them. None leaves one at its default."""

    calls: int | None = _limit(f"verifier calls (default {CALLS})")
    generations: int | None = _limit(f"draws (default {GENERATIONS_PER_CALL} for each call)")
    confirm: int | None = _limit("refutations before an answer is excluded (default 1)")
    tokens: int | None = _limit("model tokens; no draw begins that could pass them")
    seconds: float | None = _limit("the time for each search")
    patience: int | None = _limit("draws in a row with no new answer, after which a search ends")
    pool: int | None = _limit(f"draws to choose among (default {POOL}; calls, with no verifier)")

    def limits(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}


LIMITS: dict[str, str] = {limit.name: limit.metadata["meaning"] for limit in fields(Limits)}


@dataclass(frozen=True, kw_only=True)
class Budget(Limits):
    """The limits with their defaults filled in."""

    calls: int = CALLS
    generations: int = GENERATIONS_PER_CALL * CALLS
    confirm: int = 1
    gives_up: bool = False
    """Whether draws in vain end it early. They do unless `generations` or `patience` is given."""

    @classmethod
    def of(cls, **limits: Any) -> "Budget":
        given = Limits(**limits).limits()
        seconds = given.pop("seconds", None)
        require_positive(**given)
        require_above_zero(seconds=seconds)
        budget = cls(seconds=seconds, **{name: int(count) for name, count in given.items()})  # type: ignore[arg-type]
        if "generations" in given:
            return budget
        draws = max(GENERATIONS_PER_CALL * budget.calls, budget.pool or 0)
        return replace(budget, generations=draws, gives_up=budget.patience is None)

    @property
    def is_plain(self) -> bool:
        """Whether a policy's closed form holds under it."""
        return self.confirm == 1 and not (self.tokens or self.seconds or self.patience)


def takes_limits(function: F) -> F:
    """Shows a function's `**limits` by name, so that `help` and Jupyter can offer them."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    named = inspect.signature(Limits).parameters.values()
    usual = {"calls": Budget.calls, "confirm": Budget.confirm}
    limits = [limit.replace(default=usual.get(limit.name)) for limit in named]
    function.__dict__["__signature__"] = signature.replace(parameters=[*own, *limits])
    return function
