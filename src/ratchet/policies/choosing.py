"""The policy and the budget of a search, from what a user gave and what they left out."""

from collections.abc import Mapping
from typing import Any

from ratchet import policies
from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.policies.lookup import BUILT_IN, Named, policy_for
from ratchet.policies.policy import Policy
from ratchet.sampler.tree_model import TreeModel
from ratchet.search.belief import draws_to_reach
from ratchet.search.limits import CALLS, Budget, certificate_in
from ratchet.verifiers.fallible import errors_of, only_judges
from ratchet.verifiers.verdict import Verifier

MOST_VOTES = 40
"""That `sure` may ask for, where the user has not said how many."""


def choose(
    model: Model,
    named: Named | None,
    limits: Mapping[str, Any],
    verify: Verifier | None,
    total_calls: int | None = None,
) -> tuple[Policy, Budget]:
    policy = policy_for(model, named or suited_to(limits, verify), bool(total_calls))
    budget = Budget.of(total_calls if policy.verifies else None, **limits)
    is_poll = policy.function in (policies.vote, policies.adaptive_vote, policies.field_vote)
    if is_poll and budget.sure and not budget.certificate:
        by_mass = isinstance(model, TreeModel) and policy.function is not policies.field_vote
        calls = _votes_for(budget.sure, limits.get("calls"), by_mass)
        budget = Budget.of(**{**limits, "calls": calls})
    return policy, budget


def suited_to(limits: Mapping[str, Any], verify: Verifier | None) -> Named | None:
    """None leaves the choice to the model. An oracle would leave nothing to be unsure of."""
    if certificate := certificate_in(limits):
        return BUILT_IN.get(certificate.conditions["search"].get("policy", ""))
    is_oracle = str(getattr(verify, "kind", "")).startswith("oracle") and not errors_of(verify)
    if limits.get("lead") or (limits.get("sure") and (verify is None or is_oracle)):
        return policies.adaptive_vote
    return policies.surest if errors_of(verify) else None


def _votes_for(sure: float, given: int | None, has_probabilities: bool) -> int:
    """By default, enough to be sure in spite of one dissent. n votes give n/(n + 1) at most."""
    fewest = draws_to_reach(sure)
    with_a_dissent = 1 + draws_to_reach(sure, drawn=1)
    calls = given or min(max(CALLS, with_a_dissent), MOST_VOTES)
    if calls < fewest and not has_probabilities:
        raise InputError(
            f"to be {sure:g} sure takes {fewest:,} draws that agree, and calls is {calls}; "
            "raise calls, lower sure, or calibrate, which often needs far fewer"
        )
    return calls


def require_fit(policy: Policy, budget: Budget, verify: Verifier | None) -> None:
    """Refuses limits that this verifier could not honour."""
    if not policy.verifies:
        return
    if errors_of(verify) and (budget.keep or 1) > 1:
        raise InputError("keep needs a verifier whose accepts stand, and this one is Fallible")
    if budget.sure and only_judges(verify) and not errors_of(verify):
        raise InputError(
            "a judge's verdict says how sure an answer is only if its error rates are known; "
            "measure them with `check`, and give them to Fallible (--false-refute, --false-accept)"
        )
