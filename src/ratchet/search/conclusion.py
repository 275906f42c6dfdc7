"""Whether a search that has ended gives an answer, abstains, or has none."""

from ratchet.search import stops
from ratchet.search.checking import Checking
from ratchet.search.receipt import Event

EVEN = 0.5
"""With no `sure`, an answer that a fallible verifier has passed must be likelier right than not."""


def conclude(checking: Checking, has_failed: bool) -> tuple[Event | None, str]:
    """The event with the answer, and the stop reason."""
    control, ledger, standing = checking.control, checking.ledger, checking.standing
    reason, needed = str(control.reason), control.budget.needed
    if reason not in (stops.SURE, stops.CHOSEN):
        standing.count_votes(control.calls)
    lead = standing.latest
    is_unfinished = has_failed or reason in stops.UNFINISHED
    if is_unfinished and not ledger.accepted:
        return None, reason
    has_erred = stops.MODEL_ERROR in (reason, checking.supply.dry)
    unsure = stops.MODEL_ERROR if has_erred else stops.ABSTAINED
    if lead is None:
        is_unsure = needed and (ledger.belief.verdicts or reason == stops.OUT_OF_TIME)
        return None, unsure if has_erred or is_unsure else reason

    outcome = ledger.events[lead.place].outcome
    is_open = outcome == "passed" and reason != stops.ACCEPTED
    if lead.chance < (needed or EVEN * is_open):
        return None, unsure
    if outcome == "voted":
        reason = stops.VOTED
    elif outcome == "passed":
        ledger.note(lead.place, outcome="accepted")
        reason = stops.ACCEPTED
    elif reason == stops.ONLY_REFUTED:  # some of those repeats were of kept replies
        reason = stops.NOTHING_NEW
    return ledger.events[lead.place], reason
