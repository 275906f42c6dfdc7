"""When two arms can be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from ratchet.experiment.plan import SAMPLING, Plan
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


def why_void(a: tuple[Setup, str], b: tuple[Setup, str], names: tuple[str, str]) -> str | None:
    """Unequal calls allow no verdict. Nor do calls enough to guess, between models or prompts."""
    calls_a, calls_b = (setup["arms"][arm]["calls"] for setup, arm in (a, b))
    if calls_a != calls_b:
        return f"{names[0]} may make {calls_a} verifier calls, and {names[1]} {calls_b}"
    return (exhaustible(*a) or exhaustible(*b)) if _asks(*a) != _asks(*b) else None


def _asks(setup: Setup, arm: str) -> dict[str, Any]:
    settings = {"model": setup.get("model"), **setup["arms"][arm]}
    return {name: settings.get(name) for name in ("model", "prompt", *SAMPLING)}
