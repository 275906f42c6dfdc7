"""When two arms can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ratchet.experiment.plan import SAMPLING, Plan
from ratchet.stats.comparison import Comparison
from ratchet.tasks.guessing import options_in
from ratchet.tasks.task import Task

TOLERATED = 0.1
GUESSABLE = "tasks whose options an arm can exhaust"

Setup = Mapping[str, Any]


def guessable(plans: Mapping[str, Plan], tasks: Sequence[Task]) -> dict[str, Any]:
    """For a run's setup: the arms with calls enough to try every option of many tasks."""
    options = list(filter(None, map(options_in, tasks)))
    verifying = {arm: plan.budget.calls for arm, plan in plans.items() if plan.policy.verifies}
    counts = {arm: sum(few <= calls for few in options) for arm, calls in verifying.items()}
    many = {arm: count for arm, count in counts.items() if count > TOLERATED * len(tasks)}
    return {GUESSABLE: many} if many else {}


def exhaustible(setup: Setup, arm: str) -> str | None:
    """A warning, for one of those arms."""
    if not (tasks := setup.get(GUESSABLE, {}).get(arm)):
        return None
    return (
        f"{setup['arms'][arm]['calls']} verifier calls can try every option of {tasks} of the "
        f"{setup['tasks']} tasks, so a guesser would solve them; to judge a model or a prompt, "
        "use calls=1 (--calls 1)"
    )


def unless_guessable(found: Comparison, a: tuple[Setup, str], b: tuple[Setup, str]) -> Comparison:
    """The comparison of two arms, made void if it is of models or prompts that need not know."""
    cause = exhaustible(*a) or exhaustible(*b)
    return replace(found, void=cause) if cause and _asks(*a) != _asks(*b) else found


def _asks(setup: Setup, arm: str) -> dict[str, Any]:
    settings = {"model": setup.get("model"), **setup["arms"][arm]}
    return {name: settings.get(name) for name in ("model", "prompt", *SAMPLING)}
