"""When two arms can be compared."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ratchet.experiment.plan import SAMPLING
from ratchet.stats.comparison import Comparison

TOLERATED = 0.1

Setup = Mapping[str, Any]


def exhaustible(setup: Setup, arm: str) -> str | None:
    """A warning, if an arm that verifies has calls enough to try every option of many tasks."""
    settings = setup["arms"][arm]
    calls, counts = settings["calls"], setup.get("tasks by options", {})
    tasks = sum(tasks for options, tasks in counts.items() if int(options) <= calls)
    if not tasks or tasks <= TOLERATED * setup["tasks"] or not settings.get("verifies", True):
        return None
    return (
        f"{calls} verifier calls can try every option of {tasks} of the {setup['tasks']} tasks, "
        "so a guesser would solve them; to judge a model or a prompt, use calls=1 (--calls 1)"
    )


def unless_guessable(found: Comparison, a: tuple[Setup, str], b: tuple[Setup, str]) -> Comparison:
    """The comparison of two arms, made void if it is of models or prompts that need not know."""
    cause = exhaustible(*a) or exhaustible(*b)
    return replace(found, void=cause) if cause and _asks(*a) != _asks(*b) else found


def _asks(setup: Setup, arm: str) -> dict[str, Any]:
    settings = {"model": setup.get("model"), **setup["arms"][arm]}
    return {name: settings.get(name) for name in ("model", "prompt", *SAMPLING)}
