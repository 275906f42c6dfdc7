"""Finds the policy that a name, a `file.py:function` or a function stands for."""

import inspect

from ratchet.errors import InputError
from ratchet.models.model import Model
from ratchet.models.tree_model import TreeModel, needs_tree
from ratchet.policies import built_in
from ratchet.policies.policy import Policy
from ratchet.search.loop import PolicyFunction
from ratchet.user_code import load_object

BUILT_IN: dict[str, Policy] = {
    function.policy.name: function.policy
    for function in vars(built_in).values()
    if hasattr(function, "policy")
}

Named = str | PolicyFunction | Policy


def policy_of(named: Named) -> Policy:
    if isinstance(named, Policy):
        return named
    if isinstance(named, str) and ":" not in named:
        name = named.strip().lower().replace("_", "-")
        if name not in BUILT_IN:
            choices = ", ".join(BUILT_IN)
            raise InputError(f"unknown policy {name!r}; choose from {choices}, or file.py:function")
        return BUILT_IN[name]
    function = load_object(named.strip()) if isinstance(named, str) else named
    known = getattr(function, "policy", None)
    if isinstance(known, Policy) and known.function is function:  # `wraps` copies the attribute
        return known
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    try:
        inspect.signature(function).bind("search")
    except (TypeError, ValueError):
        raise InputError(f"a policy is `async def policy(search)`, and {name} is not") from None
    return Policy(name, function)


def policy_for(model: Model, named: Named | None = None) -> Policy:
    """One that can run on this model. By default, the best way to exclude that the model allows."""
    default = built_in.tree if isinstance(model, TreeModel) else built_in.rejection
    policy = policy_of(named or default)
    if policy.needs_tree:
        needs_tree(model, f"the {policy.name} policy")
    return policy
