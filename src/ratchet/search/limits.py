"""What one search may spend."""

from dataclasses import dataclass

from ratchet.errors import require_above_zero, require_positive

GENERATIONS_PER_CALL = 20
POOL = 20
LIMITS = ("calls", "generations", "confirm", "tokens", "seconds", "patience", "pool")
BLANK_DRAWS, REPEATED_DRAWS = 6, 20
"""So many replies in a row with no answer, or that are repeats, show that drawing is in vain."""
FREE_BLANK_DRAWS = 20
"""A model on this machine is given longer, and is given up only if its first draws are so."""


@dataclass(frozen=True)
class Budget:
    calls: int
    """Verifier calls."""
    generations: int
    """Draws."""
    confirm: int
    """How many times an answer must be refuted before it is excluded."""
    tokens: int | None = None
    """Model tokens. No draw begins that could pass them."""
    seconds: float | None = None
    patience: int | None = None
    """Draws in a row with no new answer, after which one is taken to be unlikely."""
    pool: int | None = None
    """Draws to make before choosing among them, for a policy that does so."""
    gives_up: bool = False
    """Whether draws in vain end it early. They do unless `generations` or `patience` is given."""

    @classmethod
    def of(
        cls,
        calls: int,
        generations: int | None = None,
        confirm: int = 1,
        tokens: int | None = None,
        seconds: float | None = None,
        patience: int | None = None,
        pool: int | None = None,
    ) -> "Budget":
        require_positive(
            calls=calls, generations=generations, confirm=confirm, tokens=tokens, patience=patience
        )
        require_positive(pool=pool)
        require_above_zero(seconds=seconds)
        draws = int(generations or max(GENERATIONS_PER_CALL * calls, pool or 0))
        limits = int(calls), draws, int(confirm), tokens, seconds, patience, pool and int(pool)
        return cls(*limits, gives_up=not (generations or patience))

    @property
    def is_plain(self) -> bool:
        """Whether a policy's law holds under it."""
        return self.confirm == 1 and not (self.tokens or self.seconds or self.patience)

    def to_dict(self) -> dict[str, float]:
        """The limits that are set."""
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}
