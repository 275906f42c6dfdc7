"""Everything that decides which answer a search gives, to which a calibration is tied."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ratchet.answers import name_of, resolve
from ratchet.draws.draw import digest
from ratchet.draws.model import Model
from ratchet.policies.choosing import BUILT_IN
from ratchet.policies.policy import Policy
from ratchet.runtime.user_code import source_digest
from ratchet.search.certificate import Conditions, as_json
from ratchet.search.limits import Budget
from ratchet.tasks.keys import is_users
from ratchet.tasks.task import Suggested, Task
from ratchet.verifiers.costly import code_of
from ratchet.verifiers.verdict import wrapped_by

MOST_VALUES = 8
"""What has more values than this among the tasks is a part of each task, and no setting."""


def conditions_of(
    model: Model,
    tasks: Sequence[Task],
    policy: Policy,
    budget: Budget,
    screen: object = None,
    parts: Sequence[object] = (),
    prompt: object = None,
) -> Conditions:
    """Return all that a calibration depends on, but for what the tasks ask."""
    search = {"policy": policy.name}
    if policy not in BUILT_IN.values():
        search["policy's code"] = source_digest(policy.function)
    if screen or parts:  # saved calibrations hold the digest of this very tuple
        search["parts' code"] = source_digest((None, screen, None, None, *parts))
    if prompt:
        search["prompt"] = prompt if isinstance(prompt, str) else source_digest(prompt)
    if policy.verifies:
        search["verifier"] = tasks[0].verifier_kind
    if policy.verifies and (judge := tasks[0].traits.judge):
        search["judge"] = getattr(judge.ask, "name", None) or source_digest(judge.ask)
        search["judge's question"] = judge.question
    log = getattr(model.entries[0], "log", None)
    shared = {"key": log.key.split(", ")} if log else _shared_settings(tasks, policy.verifies)
    found: Conditions = as_json(
        {"model": model.conditions(), "search": search, "limits": budget.chosen, "tasks": shared}
    )
    return found


def _shared_settings(tasks: Sequence[Task], verifies: bool) -> dict[str, list[Any]]:
    """Return the values that each setting has among the tasks, the commonest first."""
    values: defaultdict[str, Counter[Any]] = defaultdict(Counter)
    for task in tasks:
        for name, value in _settings(task, verifies).items():
            values[name][value] += 1
    few = (name for name in values if len(values[name]) <= MOST_VALUES)
    return {name: [value for value, _ in values[name].most_common()] for name in few}


def _settings(task: Task, verifies: bool) -> dict[str, Any]:
    """Texts are kept as hashes, since a calibration holds nothing of its tasks."""
    system = [turn.plain.key for turn in task.earlier if turn.role == "system"]
    examples = [turn.plain.key for turn in task.earlier[len(system) :]]
    schema, tools, *_ = task.form or ("", "")
    texts = {"system prompt": system, "conversation": examples, "schema": schema, "tools": tools}
    functions = {"key's code": is_users(resolve(task.key)) and task.key, "reward": task.reward}
    functions |= {"step checker": task.step, "verifier": verifies and task.verify}
    return {
        "key": name_of(task.key),
        "refutations of the wording alone": task.refutes_replies,
        "prefill": task.prefill,
        "stop": tuple(task.stop),
        "token limit": None if isinstance(task.max_tokens, Suggested) else task.max_tokens,
        **{name: digest(text) if text else None for name, text in texts.items()},
        **{name: _code(each) if each else None for name, each in functions.items()},
    }


def _code(function: object) -> str:
    """Wrappers such as `Costly` change no verdict, so only what they wrap counts."""
    while inner := wrapped_by(function):
        function = inner
    if isinstance(function, Model):
        return digest(function.identity.get("system"), vars(function.sampling))
    return code_of(function)
