"""The policies that need no verifier. They use nothing that a user's own cannot."""

import math

from ratchet.policies.policy import declared
from ratchet.policies.vote_count import VoteCount
from ratchet.search.candidate import Candidate
from ratchet.search.search import Search
from ratchet.search.stops import COMPLETE, NO_ANSWERS


@declared(verifies=False)
async def vote(search: Search) -> None:
    """Takes the commonest of as many draws as there are calls, with no verifier."""
    drawn = 0
    while drawn < search.budget.calls:
        for candidate in await search.draws(search.budget.calls - drawn):
            search.vote(candidate)
            drawn += 1
    search.stop(COMPLETE)


@declared(verifies=False)
async def adaptive_vote(search: Search) -> None:
    """Votes until the leader is 95% sure against the runner-up, or has had all its draws."""
    tally, drawn = VoteCount(), 0
    while True:
        fewest = min(tally.short_of_sure, search.budget.calls - drawn)
        if fewest <= 0:
            search.stop(COMPLETE)
        for candidate in await search.draws(fewest):
            search.vote(candidate)
            drawn += 1
            if candidate.answer is not None:
                tally.add(candidate.answer)


@declared(needs="reward", verifies=False)
async def best(search: Search) -> None:
    """Takes the reply with the highest reward, with no verifier."""
    rewards = await _rewarded(search)
    search.vote(max(rewards, key=rewards.__getitem__))
    search.stop(COMPLETE)


@declared(needs="reward", verifies=False)
async def weighted_vote(search: Search) -> None:
    """Takes the answer whose replies have the most reward in all, with no verifier."""
    rewards = await _rewarded(search)
    are_logits = min(rewards.values()) < 0  # or each repeat would count against its answer
    for candidate, reward in rewards.items():
        search.vote(candidate, _logistic(reward) if are_logits else reward)
    search.stop(COMPLETE)


async def _rewarded(search: Search) -> dict[Candidate, float]:
    """The draws of a pool that have an answer and a reward."""
    drawn = await search.draws(search.budget.pool or search.budget.calls)
    answered = [candidate for candidate in drawn if candidate.answer is not None]
    if not answered:
        search.stop(NO_ANSWERS)
    scored = zip(answered, await search.rewards(answered), strict=True)
    rewards = {candidate: reward for candidate, reward in scored if reward is not None}
    return rewards or search.stop("no reward")


def _logistic(logit: float) -> float:
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))
