"""Keeps what a run with a total has paid, so that starting it again cannot pay more than the total.

Stored draws alone would not do: trials, failed requests and discarded replies are billed too.
"""

from itertools import count

from ratchet.draws.draw import Query, Rendered, Sampling
from ratchet.draws.spending import Amount
from ratchet.draws.store import Store
from ratchet.draws.totals import Total

NO_LIMIT = 1e300
"""JSON has no infinity."""


def resume(total: Total, store: Store, run: str) -> None:
    """Charge a total with what the run of this name has paid before, and save its new payments.

    Payments under a larger total are left out, so that a smaller total gives its own result.
    """
    query, size = Query(run, "", Sampling()), [min(most, NO_LIMIT) for most in total.size]
    slots = ((query.id, None, 0, f"payment {number}") for number in count())
    slot = next(slots)
    while payment := store.get(slot):
        if all(was <= now for was, now in zip(payment["total"], size, strict=True)):
            total.prepay(Amount(*payment["paid"]))
        slot = next(slots)

    def save(paid: Amount) -> None:
        nonlocal slot
        store.keep(query, slot, {"paid": paid, "total": size}, lambda _: Rendered(run))
        slot = next(slots)

    total.on_payment = save
