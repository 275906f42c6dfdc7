"""What a server has shown of itself, and the requests that follow from that."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ratchet.draws.draw import DEFAULT_MAX_TOKENS
from ratchet.models.server.endpoint import Listing
from ratchet.models.server.fields import NEUTRAL, named_fields
from ratchet.models.server.responses import Failure

BYTES_A_TOKEN = 3
"""Few enough that a prompt's size is seldom guessed too low."""

_CEILING = re.compile(
    r"(?:context length (?:is|of)|max_model_len=|max_total_tokens=|\bLimit|at most|or equal to)"
    r"\W{0,3}(\d{3,9})\b"
)


@dataclass
class Learned:
    """A model's copies share it."""

    refused: set[str] = field(default_factory=set)
    takes_n: bool = True
    thinking_tried: bool = False
    trims_prefill: bool = False
    ceiling: int | None = None
    """The most tokens of prompt and reply in one request, if a refusal has named them."""
    prompt_sizes: dict[str, int | None] = field(default_factory=dict)
    """By query id, as the server counted them."""
    largest_whole: int = 0
    """The most tokens that it has been seen to take without cutting a prompt."""
    cut: dict[str, bool] = field(default_factory=dict)
    """By query id, whether it cuts the prompt."""
    unenforced: set[str] = field(default_factory=set)
    """The schemas that it has refused as a `response_format`."""
    listing: Listing | None = None
    """The one to which the store was last tied."""
    lacks: str = ""
    """Why its replies cannot be ranked, if that was tried."""

    def fitted(self, limit: int, prompt_bytes: int) -> int:
        """As much of a limit as fits under the ceiling."""
        if self.ceiling is None:
            return limit
        return max(min(limit, self.ceiling - prompt_bytes // BYTES_A_TOKEN), _least(limit))

    def smaller(self, limit: int, prompt_bytes: int, failure: Failure) -> int | None:
        """The limit to try next, if a smaller one may cure this refusal."""
        if not failure.is_too_large or limit == _least(limit):
            return None
        if named := _CEILING.search(failure.said):
            self.ceiling = int(named[1])
        fitted = self.fitted(limit, prompt_bytes)
        return fitted if fitted < limit else max(limit // 2, _least(limit))


def _least(limit: int) -> int:
    return min(limit, DEFAULT_MAX_TOKENS)


def to_drop(
    failure: Failure, body: Mapping[str, Any], can_drop: Callable[[str, Any], bool]
) -> set[str]:
    """The refused fields to go without. Of settings that clash, a neutral one goes first."""
    named = named_fields(body, failure.param, failure.said)
    dropped = {name for name in named if can_drop(name, body[name])}
    if any(name in NEUTRAL and body[name] == NEUTRAL[name] for name in dropped):
        dropped = {name for name in dropped if body[name] == NEUTRAL.get(name, body[name])}
    if (
        "max_tokens" in body
        and "max_completion_tokens" in failure.said
        and not failure.is_too_large
    ):
        dropped.add("max_tokens")
    return dropped
