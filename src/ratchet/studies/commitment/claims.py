"""The commitment study's two claims, and what each control would show against them."""

from typing import NamedTuple

from ratchet.stats.comparison import Comparison

ORDER, COMMITMENT = "order", "commitment"


class Claim(NamedTuple):
    null: str
    controls: tuple[str, ...]
    """The real arm must beat every one."""
    also_needs: tuple[str, ...] = ()


CLAIMS = {
    ORDER: Claim(
        "The score comes from the extra passes and the extra prompt text, not from the order of "
        "commitments.",
        ("shuffle", "depth_only", "swapped"),
        ("vanilla", "random", "oracle"),
    ),
    COMMITMENT: Claim(
        "A pass does no better for what the passes before it committed.",
        ("delayed", "exclusion_only", "depth_only", "swapped"),
    ),
}


class Meaning(NamedTuple):
    if_level: str
    if_better: str


MEANINGS = {
    "shuffle": Meaning("order carries no information", "the real order is not the best one"),
    "depth_only": Meaning(
        "the commitments add nothing to the extra passes", "the commitments do harm"
    ),
    "swapped": Meaning("content carries no information", "a task's own constraints mislead"),
    "delayed": Meaning(
        "a commitment does not help the very next pass", "a commitment harms the very next pass"
    ),
    "exclusion_only": Meaning("feedback adds nothing to exclusion", "the feedback does harm"),
}


def refutation(test: Comparison) -> str:
    """How a control, which the real arm did not usefully beat, tells against the claim."""
    meaning, margin = MEANINGS[test.b], f"{100 * test.smallest:g} points"
    if test.high < 0:
        said = f"did better than the real arm, so {meaning.if_better}"
    elif test.matches:
        said = f"matches the real arm within {margin}, so {meaning.if_level}"
    else:
        said = f"is at worst {margin} behind the real arm, so {meaning.if_level}"
    return f"{test.b} {said}: real − {test.b} is {test.effect}"
