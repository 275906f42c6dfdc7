"""The books of one search: every candidate, what became of it, and what it rules out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ratchet.answers.key import WITHHELD, Key, read, settles
from ratchet.constraints.ratchet import Ratchet
from ratchet.draws.draw import Draw, Tokens
from ratchet.search.receipt import Event
from ratchet.verifiers.verdict import Verdict

NO_ANSWER = {"length": "truncated", "error": "error", "dropped": "dropped"} | {
    name: name for name in WITHHELD
}
"""The outcome for each finish reason that may leave a reply with no answer."""

Cost = tuple[int, int | None]
"""Model tokens, and how many of them were the prompt's, if that is known."""


class Ledger:
    def __init__(self, key: Key, confirm: int) -> None:
        self.key, self.confirm = key, confirm
        self.events: list[Event] = []
        self.places: dict[str, list[int]] = {}
        """Where `events` has each answer, in order."""
        self.draws: dict[int, Draw] = {}
        """By place in `events`, as the model gave them."""
        self.seen: set[str] = set()
        self.refutations: Counter[str] = Counter()
        self.reply_refutations: Counter[str] = Counter()
        self.refuted: dict[str, None] = {}
        self.refuted_replies: list[str] = []
        self.dead_ends: dict[Tokens, Draw] = {}
        """Drawn replies that are ruled out, for the tree to close."""
        self.closings: list[Tokens] = []
        """Each entry into `dead_ends`, in order, so that the tree can read only the new ones."""
        self.enforced: Ratchet | None = None
        self.promised: Ratchet | None = None
        self.tokens = 0
        """What the draws have cost."""
        self.stale = 0
        """Draws since the last new answer."""
        self.reprompted = False
        """Whether the latest round asked more than the first prompt."""
        self._computed: dict[int, Any] = {}
        self._prompts: dict[Tokens, dict[int, Any]] = {}

    def enter(self, draw: Draw, cost: Cost, drawn: bool = True) -> Draw:
        """Record a new candidate, and return it as a policy may see it."""
        answer, place = read(self.key, draw.text, draw.finish), len(self.events)
        excluded = self.excludes(answer, draw.text)
        broke, repeat = excluded, answer in self.seen
        if answer is None:
            outcome = NO_ANSWER.get(draw.finish, "unanswered")
        else:
            outcome = "rejected" if excluded else "unchecked"
            broke = excluded or _breaks(self.promised, answer, draw.text)
            self.seen.add(answer)
        tokens, of_prompt = cost
        event = Event(outcome, answer, draw.text, tokens, drawn, broke, repeat, "", of_prompt)
        self.tokens += tokens
        self.stale = self.stale + drawn if repeat or answer is None else 0
        if draw.reasoning or draw.reasoning_usage:
            event = event._replace(reasoning=draw.reasoning, reasoning_tokens=draw.reasoning_usage)
        if draw.finish == "length" or self.reprompted:
            event = event._replace(cut_off=draw.finish == "length", reprompted=self.reprompted)
        if excluded and answer not in self.refuted and self.refutes_reply(draw.text):
            event = event._replace(about="reply")
        self.append(event)
        self.draws[place] = draw
        if excluded:
            self._close(place)
        shown = draw.text, draw.finish, draw.tokens, draw.probability
        return Draw(*shown, answer=answer, place=place, reasoning=draw.reasoning)

    def append(self, event: Event) -> None:
        if event.answer is not None:
            self.places.setdefault(event.answer, []).append(len(self.events))
        self.events.append(event)

    def explored(self, cost: Cost) -> None:
        """Record tokens that belong to no candidate."""
        self.append(Event("explored", None, "", cost[0], False, prompt_tokens=cost[1]))

    def again(self, place: int) -> int:
        """A place for a second verdict on one candidate, since an event holds only one."""
        event = self.events[place]
        twin = Event("unchecked", event.answer, event.text, drawn=False, repeat=True)
        self.append(twin._replace(cut_off=event.cut_off, reprompted=event.reprompted))
        self.draws[len(self.events) - 1] = self.draws[place]
        return len(self.events) - 1

    def mark(self, place: int, outcome: str, feedback: str = "") -> None:
        event = self.events[place]
        self.events[place] = event._replace(outcome=outcome, feedback=feedback)

    def note(self, place: int, **fields: Any) -> None:
        self.events[place] = self.events[place]._replace(**fields)

    def judge(self, place: int, verdict: Verdict) -> None:
        self.mark(place, verdict.outcome, verdict.feedback)
        answer = self.events[place].answer
        if verdict.outcome != "refuted" or answer is None:
            return
        if verdict.about == "reply":
            self.note(place, about="reply")
            self.reply_refutations[self.events[place].text] += 1
            if self.refutes_reply(self.events[place].text):
                self.refuted_replies.append(self.events[place].text)
                self._close(place)
            return
        self.refutations[answer] += 1
        if self.refutations[answer] < self.confirm:
            return
        self.refuted[answer] = None
        self._close(place)
        places = self.places[answer]
        for later in places[bisect_right(places, place) :]:
            if self.events[later].outcome == "unchecked":
                self.note(later, outcome="rejected", excluded=True)
                self._close(later)

    def _close(self, place: int) -> None:
        if (draw := self.draws[place]).tokens:
            self.dead_ends[draw.tokens] = draw
            self.closings.append(draw.tokens)

    def refutes_reply(self, text: str) -> bool:
        return self.reply_refutations.get(text, 0) >= self.confirm

    def excludes(self, answer: str | None, text: str) -> bool:
        if answer is None:
            return False
        return answer in self.refuted or self.refutes_reply(text) or self.forbids(answer, text)

    def forbids(self, answer: str, text: str) -> bool:
        """Whether a reply breaks an enforced constraint."""
        return _breaks(self.enforced, answer, text)

    def rules_out(self, answer: str | None) -> bool:
        """Whether this answer is excluded however it is worded."""
        if answer is None:
            return False
        return answer in self.refuted or not (self.enforced is None or self.enforced.allows(answer))

    def dooms(self, text: str) -> bool:
        """Whether every reply that starts with this text is excluded."""
        if self.enforced is not None and self.enforced.dooms(text):
            return True
        settled = settles(self.key)
        return bool(settled and settled(text) and self.rules_out(self.key(text)))

    def has_prompt(self, tokens: Tokens) -> bool:
        return tokens in self._prompts

    def costs(self, draws: Sequence[Draw]) -> Iterator[Cost]:
        """Of draws made side by side. Those that one request made pay for its prompt once."""
        requests = set()
        for draw in draws:
            if draw.request in requests:
                yield draw.usage - (draw.prompt_usage or 0), draw.prompt_usage and 0
            else:
                yield self.cost(draw)
            if draw.request:
                requests.add(draw.request)

    def cost(self, draw: Draw) -> Cost:
        """The positions that a draw adds to this search's own prefix cache.

        Every arm is metered alike and alone, whatever the engine happened to share among them.
        """
        if not draw.prompt_tokens:
            return draw.usage, draw.prompt_usage if draw.usage else 0
        of_prompt = 0
        if draw.prompt_tokens not in self._prompts:
            end, of_prompt = _insert(self._computed, draw.prompt_tokens)
            self._prompts[draw.prompt_tokens] = end
        _, of_reply = _insert(self._prompts[draw.prompt_tokens], draw.tokens[:-1])
        return of_prompt + of_reply, of_prompt


def _breaks(constraints: Ratchet | None, answer: str, text: str) -> bool:
    return constraints is not None and not constraints.admits(answer, text)


def _insert(trie: dict[int, Any], tokens: Tokens) -> tuple[dict[int, Any], int]:
    """The node at the end of these tokens, and how many nodes were new."""
    new = 0
    for token in tokens:
        new += token not in trie
        trie = trie.setdefault(token, {})
    return trie, new
