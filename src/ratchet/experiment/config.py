"""What a result records of its model and tasks, so that a reader can repeat it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ratchet.answers import name_of
from ratchet.draws.model import Model
from ratchet.plan import QUEUES, describe_model
from ratchet.policies.choosing import BUILT_IN
from ratchet.tasks.schemas import parameters_in
from ratchet.tasks.task import Task


def describe(model: Model, tasks: Sequence[Task], **settings: Any) -> dict[str, Any]:
    first = tasks[0]
    setup = {
        "model": describe_model(model, first),
        "tasks": len(tasks),
        "first task": first.transcript,
        "key": name_of(first.key),
    }
    if first.refutes_replies:
        setup |= {"key": "exact", "key for grading and votes": setup["key"]}
    if first.form and first.form.schema:
        setup["schema"] = first.form.schema
    if first.form and first.form.tools:
        setup["tools"] = [*parameters_in(first.form.tools)]
    setup["verifier"] = first.verifier_kind if first.checkable else None
    return setup | settings


def about_arms(arms: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Describe each arm's policy, and the settings in which it differs from the first arm."""
    usual = next(iter(arms.values()))
    shared = {name for name in usual if all(arm.get(name) == usual[name] for arm in arms.values())}
    left_out = {*shared, "policy", "about", "queue"}

    def about(arm: Mapping[str, Any]) -> str:
        own = {
            name: x
            for name, x in arm.items()
            if name not in left_out and (arm is usual or usual.get(name) != x)
        }
        if "model" in own:
            own["model"] = arm["model"]["name"]
        settings = ", ".join(f"{name} {str(value)[:80]}" for name, value in own.items())
        name = arm["policy"]
        policy = arm.get("about") or about_policies([name])[name] or f"The custom policy {name}."
        sentences = [policy, QUEUES.get(arm.get("queue", ""), ""), f"With {settings}." * bool(own)]
        return " ".join(filter(None, sentences))

    return {name: about(arm) for name, arm in arms.items()}


def about_policies(arms: Iterable[str]) -> dict[str, str]:
    """Describe the built-in policy that each arm is named after, if there is one."""
    return {name: BUILT_IN[name].about if name in BUILT_IN else "" for name in arms}
