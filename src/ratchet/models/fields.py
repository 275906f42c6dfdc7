"""The sampling fields of a chat request, and which of them a strict server may go without."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from ratchet.models.draws import Sampling

NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0}
"""Values that leave the model's distribution as it is. They override a server's defaults."""
OPTIONAL = ("seed", "n", "stop")


def can_drop(name: str, value: Any) -> bool:
    return name in OPTIONAL or (name in NEUTRAL and value == NEUTRAL[name])


def request_fields(sampling: Sampling, seed: int, refused: Collection[str]) -> dict[str, Any]:
    """A chosen value is sent even where the neutral one was refused."""
    limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
    fields = {"n": 1, "seed": seed, limit: sampling.max_tokens}
    fields |= {name: getattr(sampling, name) for name in NEUTRAL}
    stops = {"stop": list(sampling.stop)} if sampling.stop else {}
    return {
        name: value
        for name, value in {**fields, **stops}.items()
        if not (name in refused and can_drop(name, value))
    }


def named_fields(sent: Iterable[str], param: str | None, message: str) -> set[str]:
    """The fields that an error is about: its `param`, or else those in its message."""
    words = [param] if param else re.findall(r"\w+", message)
    return set(sent).intersection(words)
