"""The arms of an experiment: as a user names them, and made ready to run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.experiment.line import ORDERS
from ratchet.experiment.setup import describe_model
from ratchet.logs.log import Log
from ratchet.models.function import Generate
from ratchet.policies.choosing import BUILT_IN, Named, choose, policy_of
from ratchet.policies.conditions import conditions_of
from ratchet.policies.policy import Policy
from ratchet.search.certificate import Conditions
from ratchet.search.limits import Budget, Limits
from ratchet.search.loop import Part, resuming, run_search, screening
from ratchet.search.receipt import Receipt
from ratchet.tasks.task import Task
from ratchet.verifiers.costly import OPEN, Gate
from ratchet.verifiers.verdict import Verifier

# An arm of an experiment, and the ways to name several.


@dataclass(frozen=True)
class Arm(Limits):
    """One way to solve the tasks. Whatever it leaves unset comes from the run and its tasks.

    - `policy` is as in `rt.solve`, and so are the limits, `parts` and `screen`.
    - `prompt` is a function of the task, or text in which `{prompt}` stands for the task's own.
      In a conversation it replaces the last user message.
    - `temperature` to `stop` change the sampling settings of `model`, or of the run's model.
    - `verify` replaces the task's verifier in the search. Grading still uses the task's.
    - `queue` says who gets the next call of a run's total: mostly the reply with the best "chance",
      or each task in its "turns".
    """

    policy: Named | None = None
    _: KW_ONLY
    model: Model | Generate | Log | None = None
    prompt: str | Callable[[Task], str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    verify: Verifier | None = None
    screen: Verifier | None = None
    parts: Sequence[Part] = ()
    queue: str = "chance"

    def __post_init__(self) -> None:
        if self.queue not in ORDERS:
            raise InputError(f"an arm's queue is {' or '.join(ORDERS)}, not {self.queue!r}")
        if isinstance(self.prompt, str) and "{prompt}" not in self.prompt:
            raise InputError(
                "an arm's prompt needs {prompt} where the task's own goes, or else it must be a "
                f"function of the task; this is {self.prompt[:60]!r}"
            )
        for name in ("verify", "screen"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise InputError(f"an arm's {name} must be a function")


Arms = Mapping[str, Named | Arm] | Iterable[Named | Arm] | Named | Arm


def split(names: str | Iterable[str]) -> list[str]:
    """A list of names, from one that may be typed with commas, spaces and capitals."""
    listed = names.split(",") if isinstance(names, str) else names
    tidy = (name.strip() if ":" in name else name.strip().lower() for name in listed)
    return list(dict.fromkeys(filter(None, tidy)))


def named_arms(arms: Arms) -> dict[str, Arm]:
    """In a list, an arm is named as it was typed, or after its function."""
    if isinstance(arms, Mapping):
        found = {str(name): _arm(arm) for name, arm in arms.items()}
    else:
        found = {}
        for each in _listed(arms):
            arm = _arm(each)
            name = each if isinstance(each, str) else policy_of(arm.policy or "rejection").name
            if name in found or arm.policy is None:
                raise InputError(f"name these arms in a dict, since {name!r} would not be clear")
            found[name] = arm
    if not found:
        raise InputError("no arms are named")
    return found


def _listed(arms: Iterable[Named | Arm] | Named | Arm) -> list[Named | Arm]:
    given = arms if isinstance(arms, Iterable) and not isinstance(arms, str) else [arms]
    listed: list[Named | Arm] = []
    for each in given:
        listed += [n for n in split(each) if n not in listed] if isinstance(each, str) else [each]
    return listed


def _arm(given: Named | Arm) -> Arm:
    """A policy's name may carry a temperature or a queue of its own: `iid@1.2`, `iid@turns`."""
    if isinstance(given, Arm):
        return given
    if not isinstance(given, str) or "@" not in given.rpartition(":")[2]:
        return Arm(given)
    name, _, setting = given.rpartition("@")
    arm = _arm(name)
    if setting in ORDERS:
        return replace(arm, queue=setting)
    try:
        return replace(arm, temperature=float(setting))
    except ValueError:
        wanted = "a temperature must follow the @, as in iid@1.2, or a queue, as in iid@turns"
        raise InputError(f"arm {given!r}: {wanted}") from None


# An arm made ready to run: its policy, budget and model, and the searches that it starts.

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "stop")
OWN = ("prompt", "verify", "screen")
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
        parts = [*screening(task, arm.screen), *arm.parts]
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
        own = self.arm.screen, self.arm.parts, self.arm.prompt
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
        arm, policy = self.arm, self.policy
        said: dict[str, Any] = {"policy": policy.name}
        if policy not in BUILT_IN.values() and policy.about:
            said["about"] = policy.about
        said |= self.budget.limits()
        if self.budget.certificate:
            said["certified threshold"] = self.budget.needed
        if self.total_calls:
            said[TOTAL_CALLS] = self.total_calls
        if self.total_calls or arm.queue != Arm.queue:
            said["queue"] = arm.queue
        if self.has_model:
            said["model"] = describe_model(model, task)
        for name in (*SAMPLING, *OWN):
            if (value := getattr(arm, name)) is not None:
                said[name] = _said(value)
        if arm.parts:
            said["parts"] = [_said(part) for part in arm.parts]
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
