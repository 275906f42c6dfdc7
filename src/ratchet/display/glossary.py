"""The words that a stranger may not know, and the notes that explain them on a page."""

import re
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

from markupsafe import Markup

from ratchet.display import html


class Term(NamedTuple):
    name: str
    pattern: str
    meaning: str


TERMS = [
    Term("verifier", "[Vv]erif(ier|ies|y|ied)", "What checks an answer, such as a test."),
    Term("call", "[Cc]alls?", "One use of the verifier."),
    Term("draw", "[Dd]raws?", "One reply, sampled from the model."),
    Term("refuted", "[Rr]efut(e[ds]?|ing|ations?)", "Found wrong by the verifier."),
    Term("exclusion", "[Ee]xclu(sion|ding)", "Never checking a refuted answer again."),
    Term("best-of-N", r"[Bb]est-of-(N|\d+)", "Draw and check up to N times, until one is right."),
    Term("iid", "iid", "Best-of-N: each draw is independent of the others, so it may repeat."),
    Term("policy", "[Pp]olic(y|ies)", "A rule for what to draw and what to check."),
    Term("arm", "[Aa]rms?", "One of the ways to solve the tasks that are compared."),
    Term("search", "[Ss]earch(es)?", "One attempt at one task, within a budget."),
    Term("seed", "[Ss]eeds?", "Names a stream of draws. Arms with one seed get the same luck."),
    Term("generations", "[Gg]enerations?", "Draws, counted as a cost."),
    Term("token tree", "token trees?", "All possible replies, branching at each token."),
    Term("token", "[Tt]okens?", "A piece of a word: the unit that a model reads and writes."),
    Term("position", "[Pp]ositions?", "One step of the model, which gives one token."),
    Term("mass", "[Mm]ass(es)?", "Probability."),
    Term("unexplored", "[Uu]nexplored", "The probability of the replies that were not listed."),
    Term("temperature", "[Tt]emperatures?", "How random the draws are. Higher is more varied."),
    Term("greedy", "[Gg]reedy", "Always taking the likeliest next token."),
    Term("pool", "[Pp]ool", "The draws or answers that there are to choose among."),
    Term("points", r"(\d+|in) points|points\)|points \(", "Percentage points: 40% to 45% is 5."),
    Term("95% interval", "95% intervals?", "Where the true value likely lies, allowing for luck."),
    Term("SUPPORTED", "SUPPORTED", "The gain is too large to be put down to luck."),
    Term("REFUTED", "REFUTED", "There is a loss, or a useful gain is ruled out."),
    Term("INCONCLUSIVE", "INCONCLUSIVE", "These tasks neither show a gain nor rule one out."),
    Term("unresolved", "[Uu]nresolved", "It would take more tasks to tell."),
    Term(
        "floor, ceiling", "floors?|ceilings?", "So few or so many solves that a gain has no room."
    ),
    Term("Holm's adjustment", "Holm", "A stricter test, since one of many could pass by luck."),
    Term("bootstrap", "bootstrap", "Measuring luck by drawing from the tasks again and again."),
    Term("null hypothesis", "[Nn]ull hypothesis", "What is assumed until the data show otherwise."),
    Term("power", "% power", "The chance that a study finds a gain that is there."),
    Term("pilot", "[Pp]ilots?", "A trial on other tasks, from which settings are chosen."),
    Term("gold answer", "gold", "The known right answer, which no policy sees."),
    Term("oracle", "oracle", "Something that knows the right answer."),
    Term("key", "([Tt]he|semantic) key", "The rule that reads a reply's answer."),
    Term("compliance", "[Cc]ompliance", "The share of draws that were not already ruled out."),
    Term("truncated", "truncated", "Cut off at the limit on a reply's length."),
    Term("flipped task", "[Ff]lipped tasks?|tasks flipped", "One on which two arms differ."),
    Term("Herfindahl index", "Herfindahl", "The chance that two draws give the same answer."),
    Term("entropy", "[Ee]ntropy", "How spread out the answers are: n bits is like 2ⁿ equal ones."),
    Term("pass@k", r"pass@(k|\d+)", "The chance that k draws include a right one."),
    Term("lesioned", "[Ll]esion(ed|s)?", "With one part taken out. Intact is with it in."),
    Term("load-bearing", "[Ll]oad-bearing", "The score clearly falls without the part."),
    Term("cosine", "[Cc]osines?", "How nearly two vectors point the same way: 1 is exactly."),
]
_PATTERNS = {term: re.compile(rf"(?<![\w-])(?:{term.pattern})(?![\w-])") for term in TERMS}
_UNREAD = {"script", "style", "pre", "title", "samp"}
_DEFINING = {"dt", "dfn", "em"}
_BLOCKS = {"p", "figure", "ul", "ol", "dl", "table"}
_KEY_FOLLOWS = re.compile(r'(\s|</?div[^>]*>)*<dl class="key"')
"""A key to a chart's arms comes first, and may define some of the terms."""


def explained(body: str) -> Markup:
    """The body of a page, with a note on each term after the block that first uses it.

    A term in italics is left to its author. Notes wait until after the lead chart, to keep that on
    the first screen, and a note in a folded section does not count outside it.
    """
    reader = _Reader(body)
    reader.feed(body)
    pieces, start = [], 0
    for place, terms in reader.notes:
        meanings = {term.name: term.meaning for term in terms}
        pieces += [body[start:place], str(html.definitions(meanings, "terms"))]
        start = place
    return Markup("".join([*pieces, body[start:]]))


class _Reader(HTMLParser):
    def __init__(self, body: str) -> None:
        super().__init__()
        self.notes: list[tuple[int, list[Term]]] = []
        self._body = body
        self._line_starts = [0, *accumulate(len(line) + 1 for line in body.split("\n"))]
        self._known: list[set[Term]] = [set()]
        """For the page, and for each folded section that is open."""
        self._waiting: list[Term] = []
        self._open: list[tuple[str, str]] = []
        """Each element that matters here, and its role: fold, unread, defining or block."""
        self._before_lead = "<figure" in re.split("<h2", body, maxsplit=1)[0]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kind = dict(attrs).get("class")
        if tag == "details" and kind == "fold":
            self._explain(self._place())
            self._known.append(set(self._known[-1]))
            self._open.append((tag, "fold"))
        elif tag == "details" or tag in _UNREAD:
            self._open.append((tag, "unread"))
        elif tag in _DEFINING:
            self._open.append((tag, "defining"))
        elif tag in _BLOCKS or tag == "div":
            self._open.append((tag, "block" if tag != "div" or kind == "table" else ""))

    def handle_endtag(self, tag: str) -> None:
        if tag == "section":
            self._explain(self._place())
        if not self._open or self._open[-1][0] != tag:
            return
        _, role = self._open.pop()
        end = self._body.index(">", self._place()) + 1
        if role == "fold":
            self._explain(self._place())
            self._known.pop()
        elif role == "block" and not self._within("block", "unread"):
            self._before_lead &= tag != "figure"
            if not (self._before_lead or _KEY_FOLLOWS.match(self._body, end)):
                self._explain(end)

    def handle_data(self, data: str) -> None:
        if self._within("unread"):
            return
        if self._within("defining"):
            defined = {term for term, pattern in _PATTERNS.items() if pattern.fullmatch(data)}
            self._known[-1] |= defined
            self._waiting = [term for term in self._waiting if term not in defined]
        else:
            self._meet(data)

    def _meet(self, text: str) -> None:
        """A meaning may use another term in its turn."""
        for term, pattern in _PATTERNS.items():
            if term not in self._known[-1] and pattern.search(text):
                self._known[-1].add(term)
                self._waiting.append(term)
                self._meet(term.meaning)

    def _explain(self, place: int) -> None:
        if self._waiting:
            self.notes.append((place, self._waiting))
            self._waiting = []

    def _within(self, *roles: str) -> bool:
        return any(role in roles for _, role in self._open)

    def _place(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column
