"""The one way to a verdict in a run. Every verifier call passes it, and so does grading."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ratchet.runtime.clock import queueing
from ratchet.runtime.places import counted
from ratchet.verifiers.verdict import Verdict


class Call(NamedTuple):
    """One reply that is to be checked."""

    task: str
    reply: str
    ask: Callable[[], Awaitable[Verdict]]
    search: tuple[str, int] | None = None
    """The arm and seed that want it, or None for grading."""


class Gate:
    """This one lets every call through. A run that rations its calls overrides `turn`."""

    def turn(self, call: Call) -> Awaitable[None] | None:
        """What the call must wait for, if anything."""
        return None

    async def verdict(self, call: Call) -> Verdict:
        """While it waits, a search's clock stands, and its task makes room for another."""
        if (turn := self.turn(call)) is not None:
            with queueing(), counted(waiting=1):
                await turn
        return await call.ask()


OPEN = Gate()
