"""An arm made ready to run: its policy, budget and model, and the searches that it starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.experiment.arm import Arm
from ratchet.experiment.setup import describe_model
from ratchet.policies.choosing import choose
from ratchet.policies.conditions import conditions_of
from ratchet.policies.lookup import BUILT_IN
from ratchet.policies.policy import Policy
from ratchet.search.certificate import Conditions
from ratchet.search.limits import Budget
from ratchet.search.loop import run_search
from ratchet.search.parts import parts_for, resuming
from ratchet.search.receipt import Receipt
from ratchet.tasks.task import Task
from ratchet.verifiers.gate import OPEN, Gate
from ratchet.verifiers.verdict import Verifier

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "stop")
OWN = ("prompt", "verify", "solver", "screen", "controller", "memory")
TOTAL_CALLS = "total calls"


@dataclass(frozen=True)
class Plan:
    """An arm with all that it left unset filled in. Its model travels apart, to be loaded once."""

    name: str
    arm: Arm
    policy: Policy
    budget: Budget
    has_model: bool
    total_calls: int | None = None
    """For each seed, over all tasks. A policy that never verifies has none."""

    def task_for(self, task: Task) -> Task:
        """As its searches have it."""
        checked = replace(task, verify=self.arm.verify) if self.arm.verify else task
        return checked if self.policy.verifies else checked.for_votes

    async def search(self, model: Model, task: Task, seed: int, gate: Gate = OPEN) -> Receipt:
        arm, checked = self.arm, self.task_for(task)
        prompt = None if arm.prompt is None else self._prompt(arm.prompt, task)
        if self.budget.certificate:
            await model.tie_store()  # only now does a server say which weights it has
            self.require_certified(model, task)
        parts = [*parts_for(task, arm.solver, arm.screen, arm.controller, arm.memory), *arm.parts]
        parts += resuming(checked, model) if self.policy.verifies else []
        return await run_search(
            model,
            checked,
            self.policy.function,
            self.policy.name,
            self.budget,
            seed,
            parts=parts,
            prompt=prompt,
            arm=self.name,
            gate=gate,
        )

    def require_certified(self, model: Model, task: Task) -> None:
        if self.budget.certificate:
            self.budget.certificate.require(self.conditions(model, [task]))

    def conditions(self, model: Model, tasks: Sequence[Task]) -> Conditions:
        arm = self.arm
        own = (arm.solver, arm.screen, arm.controller, arm.memory, *arm.parts), arm.prompt
        found = conditions_of(model, [*map(self.task_for, tasks)], self.policy, self.budget, *own)
        shared = {TOTAL_CALLS: self.total_calls} if self.total_calls else {}
        return {**found, "limits": {**found["limits"], **shared}}

    def _prompt(self, given: str | Callable[[Task], str], task: Task) -> str:
        text = given.replace("{prompt}", task.prompt) if isinstance(given, str) else given(task)
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"arm {self.name}: its prompt for task {task.id} is {text!r}")
        return text

    @property
    def shares_by_chance(self) -> bool:
        return bool(self.total_calls) and self.arm.queue == "chance"

    @property
    def steered(self) -> bool:
        """Whether it has a prompt, a verifier or a part of its own."""
        return bool(self.arm.parts) or any(getattr(self.arm, name) is not None for name in OWN)

    @property
    def plain(self) -> bool:
        """Whether it is a policy and budgets alone, on the run's model as it is."""
        resampled = any(getattr(self.arm, name) is not None for name in SAMPLING)
        return not (self.steered or resampled or self.has_model)

    def describe(self, model: Model, task: Task) -> dict[str, Any]:
        given = {name: getattr(self.arm, name) for name in (*SAMPLING, *OWN)}
        is_own = self.policy not in BUILT_IN.values()
        return {
            "policy": self.policy.name,
            **({"about": self.policy.about} if is_own and self.policy.about else {}),
            **self.budget.limits(),
            **({"certified threshold": self.budget.needed} if self.budget.certificate else {}),
            **self._sharing(),
            **({"model": describe_model(model, task)} if self.has_model else {}),
            **{name: _said(value) for name, value in given.items() if value is not None},
            **({"parts": [_said(part) for part in self.arm.parts]} if self.arm.parts else {}),
        }

    def _sharing(self) -> dict[str, Any]:
        said: dict[str, Any] = {TOTAL_CALLS: self.total_calls} if self.total_calls else {}
        if self.total_calls or self.arm.queue != Arm.queue:
            said["queue"] = self.arm.queue
        return said


def _said(value: Any) -> Any:
    if isinstance(value, str | int | float | list | tuple):
        return value
    return getattr(value, "__name__", type(value).__name__)


def plan(
    name: str,
    arm: Arm,
    model: Model,
    limits: Mapping[str, Any],
    total_calls: int | None = None,
    verify: Verifier | None = None,
) -> tuple[Plan, Model]:
    """`model` is the arm's own, if it has one. `limits` are the run's, and `verify` the tasks'."""
    given = {**limits, **arm.limits()}
    policy, budget = choose(model, arm.policy, given, arm.verify or verify, total_calls)
    total_calls = total_calls if policy.verifies else None
    settings = {key: value for key in SAMPLING if (value := getattr(arm, key)) is not None}
    if settings and not model.is_told_settings:
        cure = "give the arm a model of its own that has it"
        raise InputError(f"arm {name}: a function is never told of {' or '.join(settings)}; {cure}")
    portable = replace(arm, model=None, policy=None)
    made = Plan(name, portable, policy, budget, arm.model is not None, total_calls)
    return made, model.using(**settings) if settings else model
