"""The kinds of constraint. Each is a frozen dataclass with a deterministic check."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar

from ratchet.answers.figures import spell, value_of
from ratchet.answers.numbers import number
from ratchet.answers.reasoning import after_opening_reasoning
from ratchet.errors import InputError, require_positive

FORMAT_VERSION = 1
UNITS = {
    "kilometres": r"km|kilomet(?:re|er)s?",
    "metres": r"m|met(?:re|er)s?",
    "centimetres": r"cm|centimet(?:re|er)s?",
    "miles": r"mi|miles?",
    "feet": r"ft|feet|foot",
    "kilograms": r"kg|kilograms?",
    "grams": r"g|grams?",
    "litres": r"l|lit(?:re|er)s?",
    "seconds": r"s|secs?|seconds?",
    "minutes": r"mins?|minutes?",
    "hours": r"h|hrs?|hours?",
    "days": r"days?",
    "dollars": r"dollars?|usd",
    "percent": r"%|percent|per cent",
}
_KINDS: dict[str, type["Constraint"]] = {}


@dataclass(frozen=True)
class Constraint(ABC):
    """Subclass it as a frozen dataclass of JSON values, with `holds` and `describe`, to add
    a kind."""

    about_reply: ClassVar[bool] = False
    """Whether `holds` takes the reply's text, rather than its answer key."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

    @abstractmethod
    def holds(self, answer: str) -> bool: ...

    @abstractmethod
    def describe(self) -> str:
        """A sentence for a prompt."""

    def dooms(self, prefix: str) -> bool:
        """Whether no reply that starts with this text can meet it. That prunes the tree."""
        return False

    def hiding(self, refuted: Collection[str]) -> "Constraint":
        """A constraint that this one implies, and that avoids naming refuted answers if it can."""
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "kind": type(self).__name__, **asdict(self)}


def from_dict(stored: Mapping[str, Any]) -> Constraint:
    """The constraint that `to_dict` stored."""
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
    if (version := fields.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"constraint format {version} is newer than this ratchet; upgrade it")
    if (kind := fields.pop("kind", None)) not in _KINDS:
        raise InputError(f"unknown kind of constraint {kind!r}; import the module that defines it")
    return _KINDS[kind](**fields)


@lru_cache(1024)
def _bound(written: str | float) -> Fraction:
    """Every draw is set against every bound so far."""
    return Fraction(written)


def amount(answer: str) -> Fraction | None:
    """The value of an answer that is a number alone, as any key may leave it: 1000, $1,000."""
    if (value := value_of(answer)) is not None:
        return value
    alone = re.fullmatch(r"[-+−$€£*]*+[0-9][0-9,.]*+[*!%]*+", answer)
    return value_of(number(answer) or "") if alone else None


def whole(answer: str) -> int | None:
    value = amount(answer)
    return value.numerator if value is not None and value.denominator == 1 else None


def words(text: str) -> list[str]:
    return [word for word in text.split() if any(map(str.isalnum, word))]


@dataclass(frozen=True)
class Equals(Constraint):
    """The answer is this one."""

    value: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", str(self.value))

    def holds(self, answer: str) -> bool:
        return answer == self.value

    def describe(self) -> str:
        return f"The answer is {self.value}."


@dataclass(frozen=True)
class NotEqual(Constraint):
    """The answer is not this one."""

    value: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", str(self.value))

    def holds(self, answer: str) -> bool:
        return answer != self.value

    def describe(self) -> str:
        return f"The answer is not {self.value}."


@dataclass(frozen=True)
class NotReply(Constraint):
    """The reply is not this one, though its answer may be right."""

    text: str
    about_reply: ClassVar = True

    def holds(self, answer: str) -> bool:
        return answer != after_opening_reasoning(self.text)

    def describe(self) -> str:
        return f"The reply is not {self.text!r}."


@dataclass(frozen=True)
class Range(Constraint):
    """A number between the bounds, which are themselves left out if `strict`."""

    low: str | float | None = None
    high: str | float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if (bound := getattr(self, name)) is not None:
                try:
                    object.__setattr__(self, name, spell(Fraction(str(bound))))
                except (ValueError, ZeroDivisionError):
                    raise InputError(f"a range's bound must be a number, not {bound!r}") from None

    def holds(self, answer: str) -> bool:
        if (value := amount(answer)) is None:
            return False
        low = value - 1 if self.low is None else _bound(self.low)
        high = value + 1 if self.high is None else _bound(self.high)
        return low < value < high if self.strict else low <= value <= high

    def describe(self) -> str:
        terms = ("greater than", "less than") if self.strict else ("at least", "at most")
        bounds = zip(terms, (self.low, self.high), strict=True)
        return f"The answer is {' and '.join(f'{t} {b}' for t, b in bounds if b) or 'a number'}."

    def hiding(self, refuted: Collection[str]) -> "Range":
        low, high = self.low, self.high
        while low is not None and low in refuted:
            low = str(math.ceil(Fraction(low)) - 1)
        while high is not None and high in refuted:
            high = str(math.floor(Fraction(high)) + 1)
        return Range(low, high, self.strict)


@dataclass(frozen=True)
class Digits(Constraint):
    """A whole number with this many digits, not counting a sign."""

    count: int

    def __post_init__(self) -> None:
        require_positive(count=self.count)

    def holds(self, answer: str) -> bool:
        return (value := whole(answer)) is not None and len(str(abs(value))) == self.count

    def describe(self) -> str:
        return f"The answer has {self.count} digit{'s' * (self.count > 1)}."


@dataclass(frozen=True)
class Residue(Constraint):
    """A whole number whose size leaves this remainder, so -16 ends in 6 as 16 does."""

    modulus: int
    remainder: int

    def __post_init__(self) -> None:
        require_positive(modulus=self.modulus)
        object.__setattr__(self, "remainder", self.remainder % self.modulus)

    def holds(self, answer: str) -> bool:
        return (value := whole(answer)) is not None and abs(value) % self.modulus == self.remainder

    def describe(self) -> str:
        if self.modulus == 10:
            return f"The last digit of the answer is {self.remainder}."
        return f"The answer leaves {self.remainder} when divided by {self.modulus}."


@dataclass(frozen=True)
class AnswerType(Constraint):
    """The answer is a `number`, an `integer`, or `yes_no`."""

    type: str
    TYPES: ClassVar = {"number": "a number", "integer": "a whole number", "yes_no": "yes or no"}

    def __post_init__(self) -> None:
        if self.type not in self.TYPES:
            raise InputError(f"an answer type is one of {', '.join(self.TYPES)}, not {self.type!r}")

    def holds(self, answer: str) -> bool:
        if self.type == "yes_no":
            return answer.strip("*!. ").lower() in ("yes", "no")
        return (whole if self.type == "integer" else amount)(answer) is not None

    def describe(self) -> str:
        return f"The answer is {self.TYPES[self.type]}."


@dataclass(frozen=True)
class Unit(Constraint):
    """The reply's last quantity is in this unit, or is a bare number."""

    unit: str
    about_reply: ClassVar = True

    def __post_init__(self) -> None:
        name = next(
            (u for u, forms in UNITS.items() if re.fullmatch(forms, self.unit.lower())), None
        )
        if name is None:
            raise InputError(f"unknown unit {self.unit!r}; use one of {', '.join(UNITS)}")
        object.__setattr__(self, "unit", name)

    def holds(self, answer: str) -> bool:
        tails = re.findall(r"\d\s*(\D*)\Z", answer.lower())
        named = [
            u for u, forms in UNITS.items() if tails and re.match(rf"(?:{forms})(?!\w)", tails[0])
        ]
        return bool(tails) and named in ([], [self.unit])

    def describe(self) -> str:
        return f"Give the answer in {self.unit}."


@dataclass(frozen=True)
class Count(Constraint):
    """From `low` to `high` words, or items separated by commas, semicolons or lines."""

    of: str
    low: int = 0
    high: int | None = None
    about_reply: ClassVar = True

    def __post_init__(self) -> None:
        if self.of not in ("words", "items"):
            raise InputError(f"a count is of words or items, not {self.of!r}")

    def _count(self, text: str) -> int:
        if self.of == "words":
            return len(words(text))
        return sum(bool(words(item)) for item in re.split(r"[,;\n]", text))

    def holds(self, answer: str) -> bool:
        count = self._count(answer)
        return self.low <= count and (self.high is None or count <= self.high)

    def dooms(self, prefix: str) -> bool:
        return self.high is not None and self._count(prefix) > self.high

    def describe(self) -> str:
        span = f"at least {self.low}" if self.high is None else f"{self.low} to {self.high}"
        span = f"exactly {self.low}" if self.low == self.high else span
        return f"Use {span} {self.of[:-1] if self.high == 1 else self.of}."


def _position(term: str, text: str) -> int:
    found = re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text, re.IGNORECASE)
    return found.start() if found else -1


@dataclass(frozen=True)
class Mentions(Constraint):
    """The reply has this term, in any letter case."""

    term: str
    about_reply: ClassVar = True

    def holds(self, answer: str) -> bool:
        return _position(self.term, answer) >= 0

    def describe(self) -> str:
        return f'Mention "{self.term}".'


@dataclass(frozen=True)
class Order(Constraint):
    """The reply has all these terms, first mentioned in this order."""

    terms: tuple[str, ...]
    about_reply: ClassVar = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms))

    def holds(self, answer: str) -> bool:
        return all(a < b for a, b in pairwise([-1, *(_position(t, answer) for t in self.terms)]))

    def describe(self) -> str:
        return f"Put {' before '.join(self.terms)}."
