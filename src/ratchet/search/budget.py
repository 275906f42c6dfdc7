"""What one search may spend."""

from dataclasses import dataclass

from ratchet.errors import require_positive

GENERATIONS_PER_CALL = 20


@dataclass(frozen=True)
class Budget:
    calls: int
    """Verifier calls."""
    generations: int
    """Draws."""
    confirm: int
    """How many times an answer must be refuted before it is excluded."""

    @classmethod
    def of(cls, calls: int, generations: int | None = None, confirm: int = 1) -> "Budget":
        require_positive(calls=calls, generations=generations, confirm=confirm)
        return cls(int(calls), int(generations or GENERATIONS_PER_CALL * calls), int(confirm))
