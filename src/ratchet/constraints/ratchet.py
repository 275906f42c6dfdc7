"""The ratchet: a set of constraints that only grows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ratchet.answers.reasoning import after_opening_reasoning
from ratchet.constraints.consistency import satisfiable
from ratchet.constraints.kinds import Constraint


class Possible(NamedTuple):
    answer: str
    reply: str
    mass: float = 1.0


Pool = Mapping[str, float] | Iterable[str | Possible]
"""Answers with their masses, or a sample of answers."""


@dataclass(frozen=True)
class Commit:
    """The receipt of one attempt. It is true if the constraint was committed."""

    constraint: Constraint
    source: str
    refusal: str | None = None
    """Why it was refused: "contradiction" or "narrows nothing"."""
    before: float | None = None
    after: float | None = None
    """The live pool's mass on either side of the commit, where that was measured."""

    def __bool__(self) -> bool:
        return self.refusal is None

    @property
    def narrowing(self) -> float | None:
        """The share of the live pool that it removed, or None if unmeasured."""
        return 1 - self.after / self.before if self.before and self.after is not None else None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"constraint": self.constraint.to_dict(), "narrowing": self.narrowing}


def meets(constraint: Constraint, answer: str, reply: str) -> bool:
    return constraint.holds(after_opening_reasoning(reply) if constraint.about_reply else answer)


class Ratchet:
    """Append-only within an episode. Iterating gives the committed constraints, in order."""

    def __init__(self) -> None:
        self._commits: list[Commit] = []

    @classmethod
    def of(cls, commits: Iterable[Commit]) -> "Ratchet":
        """A ratchet that holds commits already made, such as a receipt's."""
        ratchet = cls()
        ratchet._commits.extend(commits)
        return ratchet

    @property
    def commits(self) -> tuple[Commit, ...]:
        """Every attempt, the refused ones too."""
        return tuple(self._commits)

    def __iter__(self) -> Iterator[Constraint]:
        return (commit.constraint for commit in self._commits if commit)

    def __len__(self) -> int:
        return sum(map(bool, self._commits))

    def admits(self, answer: str, reply: str | None = None) -> bool:
        return all(meets(c, answer, answer if reply is None else reply) for c in self)

    def allows(self, answer: str) -> bool:
        """Whether some wording of this answer could be admitted."""
        return all(c.about_reply or c.holds(answer) for c in self)

    def dooms(self, prefix: str) -> bool:
        return any(c.dooms(after_opening_reasoning(prefix)) for c in self)

    def commit(
        self, constraint: Constraint, pool: Pool | None = None, source: str = "user"
    ) -> Commit:
        """Commit unless it contradicts the committed set, or removes nothing from the live pool.

        The live pool is the part of `pool` that is still admitted. Emptying it is no contradiction.
        With no live pool, narrowing is unmeasured.
        """
        items = [Possible(a, a, m) for a, m in pool.items()] if isinstance(pool, Mapping) else pool
        candidates = (
            c if isinstance(c, Possible) else Possible(str(c), str(c)) for c in items or ()
        )
        return self.commit_against(
            constraint, [c for c in candidates if self.admits(*c[:2])], source
        )

    def commit_against(self, constraint: Constraint, live: list[Possible], source: str) -> Commit:
        """As `commit`, where the caller knows which candidates are live."""
        live = [candidate for candidate in live if candidate.mass > 0]
        kept = [c for c in live if meets(constraint, c.answer, c.reply)]
        masses = (sum(c.mass for c in live), sum(c.mass for c in kept)) if live else (None, None)
        if not satisfiable([*self, constraint]):
            commit = Commit(constraint, source, "contradiction")
        elif (live and len(kept) == len(live)) or constraint in list(self):
            commit = Commit(constraint, source, "narrows nothing", *masses)
        else:
            commit = Commit(constraint, source, None, *masses)
        self._commits.append(commit)
        return commit

    def require(self, constraint: Constraint) -> Commit:
        """Commit what the prompt demands, even if it removes nothing. It is never measured."""
        return self.commit(constraint, None, "requirement")

    def __repr__(self) -> str:
        return f"Ratchet({list(self)})"
