"""A running count of votes, and how far its leader is from being sure."""

from collections import Counter

from ratchet.stats.theory import safe_leads


class VoteCount:
    def __init__(self) -> None:
        self._votes: Counter[str] = Counter()
        self._reached: Counter[int] = Counter()
        """For each count, how many answers have at least so many votes."""
        self._leader = 0
        self._safe_leads = safe_leads()
        self._safe_lead = next(self._safe_leads)

    @property
    def short_of_sure(self) -> int:
        """The fewest further votes after which the leader could be 95% sure."""
        return self._safe_lead - self._leader

    def add(self, answer: str) -> None:
        self._votes[answer] += 1
        count = self._votes[answer]
        self._reached[count] += 1
        self._leader = max(self._leader, count)
        if self._reached[count] == 2:  # the runner-up has gained a vote
            self._safe_lead = next(self._safe_leads)
