"""What goes around a report: a whole page, or a fragment for a notebook."""

import platform
from base64 import b64encode
from hashlib import sha256
from importlib import metadata, resources
from typing import TypedDict

from markupsafe import Markup

from ratchet.display import html
from ratchet.errors import encodable

# The words that a stranger may not know. Every page ends with them, folded.

TERMS = {
    "95% interval": "Where the true value likely lies, allowing for luck.",
    "abstained": "Not sure enough to answer.",
    "answer": "What a key reads in a reply. Replies with one answer are treated as the same.",
    "arm": "One of the ways to solve the tasks that are compared.",
    "best-of-N": "Draw and check up to N times, until one is right.",
    "bootstrap": "Measuring luck by drawing from the tasks again and again.",
    "calibrated": "Measured on labelled tasks. Until then, a chance is only the model's own view.",
    "call": "One use of the verifier.",
    "candidate": "A reply that a policy may verify.",
    "cascade": "Several models that draw one after another, the cheap ones first.",
    "certified": "Shown on labelled tasks, with 95% confidence.",
    "chance": "How likely a reply is to be right, by the model's probabilities or its draws.",
    "commitment": "A limit on later answers that is never taken back, such as “less than 50”.",
    "compliance": "The share of draws that were not already ruled out.",
    "cosine": "How nearly two vectors point the same way: 1 is exactly.",
    "coverage": "The share of tasks that get an answer.",
    "draw": "One reply, sampled from the model.",
    "entropy": "How spread out the answers are: n bits is like 2ⁿ equal ones.",
    "exclusion": "Never checking a refuted answer again.",
    "flipped task": "One on which two arms differ.",
    "floor, ceiling": "So few or so many solves that a gain has no room.",
    "generations": "Draws, counted as a cost.",
    "gold answer": "The known right answer, which no policy sees.",
    "greedy": "Always taking the likeliest next token.",
    "Herfindahl index": "The chance that two draws give the same answer.",
    "Holm's adjustment": "A stricter test, since one of many could pass by luck.",
    "iid": "Best-of-N: each draw is independent of the others, so it may repeat.",
    "INCONCLUSIVE": "These tasks neither show a gain nor rule one out.",
    "judged": "Passed by a verifier that errs, so it may be wrong.",
    "key": "The rule that reads a reply's answer.",
    "lead": "How many votes the first answer is ahead of the second.",
    "lesioned": "With one part taken out. Intact is with it in.",
    "load-bearing": "The score clearly falls without the part.",
    "mass": "Probability.",
    "null hypothesis": "What is assumed until the data show otherwise.",
    "oracle": "Something that knows the right answer.",
    "pass@k": "The chance that k draws include a right one.",
    "pilot": "A trial on other tasks, from which settings are chosen.",
    "points": "Percentage points: 40% to 45% is 5.",
    "policy": "A rule for what to draw and what to check.",
    "pool": "The draws or answers that there are to choose among.",
    "position": "One step of the model, which gives one token.",
    "power": "The chance that a study finds a gain that is there.",
    "prefill": "Text with which the model's reply is made to start.",
    "receipt": "The record of one search.",
    "refuted": "Found wrong by the verifier.",
    "REFUTED": "There is a loss, or a useful gain is ruled out.",
    "reward": "A score for a reply. It orders candidates, and never refutes one.",
    "search": "One attempt at one task, within a budget.",
    "seed": "Names a stream of draws. Arms with one seed get the same luck.",
    "SUPPORTED": "The gain is too large to be put down to luck.",
    "temperature": "How random the draws are. Higher is more varied.",
    "token": "A piece of a word: the unit that a model reads and writes.",
    "token tree": "All possible replies, branching at each token.",
    "total": "One budget that all the tasks share, in turns or by chance.",
    "truncated": "Cut off at the limit on a reply's length.",
    "undecided": "The verifier could not say. That excludes nothing.",
    "unexplored": "The probability of the replies that were not listed.",
    "ungraded": "A search whose answer nothing could grade. It is in no rate.",
    "unresolved": "It would take more tasks to tell.",
    "verifier": "What checks an answer, such as a test.",
    "walk": "Listing the token tree's replies, likeliest first, in place of drawing.",
}


# The page itself.

CARD = "ratchet"
"""The name of a `Card` in the metadata of a notebook's output."""
LIBRARIES = ("ratchet-workbench", "mlx", "mlx-lm", "numpy", "pandas", "altair")
_FILES = resources.files(__package__)
_SCRIPT = _FILES.joinpath("browser.js").read_text("utf-8")
STYLE = Markup(f"<style>{_FILES.joinpath('style.css').read_text('utf-8')}</style>")
SCRIPT = Markup(f"<script>{_SCRIPT}</script>")
"""The script of the browser of searches, which is the only one that a page allows."""

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'"
)
_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,"><title>{title}</title>{style}</head>
<body class="ratchet {kind}"><main>
{body}
<div class="glossary">{glossary}</div>
</main>
<footer class="note"><p>{made}Python {python}, {versions}.</p></footer></body></html>
""")


class Card(TypedDict, total=False):
    """What an output can give to its report's card in the index."""

    answer: str
    verdict: str
    measured_on: str
    svg: str
    width: int
    caption: str
    key: dict[str, str]


class Fragment(Markup):
    """A part of a page, which shows itself in a notebook."""

    card: Card

    def _repr_html_(self) -> str:
        return str(self)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Card]]:
        return {"text/html": str(self), "text/plain": repr(self)}, {CARD: self.card}

    def __repr__(self) -> str:
        return "<a section of a report>"


def fragment(body: Markup, card: Card | None = None) -> Fragment:
    shown = Fragment(STYLE + scoped(body))
    shown.card = card or {}
    return shown


def figure(card: Card) -> Markup:
    """Return the card's chart with its caption, if it has one."""
    if "svg" not in card:
        return Markup()
    framed = Markup('<figure style="width:{}px">{}<figcaption>{}</figcaption></figure>')
    return framed.format(card["width"], Markup(card["svg"]), card["caption"])


def scoped(body: Markup) -> Markup:
    """Wrap a body so that `STYLE` applies, and JupyterLab does not typeset `$5 and $6`."""
    return Markup('<div class="ratchet mathjax_ignore">{}</div>').format(Markup(encodable(body)))


def page(title: str, body: Markup, command: str = "", kind: str = "") -> str:
    """Return a whole page, which fetches nothing. `command` is quoted as the way to repeat it."""
    installed = {name: d.version for name in LIBRARIES for d in metadata.distributions(name=name)}
    whole = _PAGE.format(
        policy=_POLICY,
        title=title,
        style=STYLE,
        kind=kind,
        body=body,
        glossary=html.fold(Markup("<h2>Glossary</h2>"), html.definitions(TERMS)),
        made=command and Markup("Made by <code>{}</code>. ").format(command),
        python=platform.python_version(),
        versions=", ".join(f"{name} {version}" for name, version in installed.items()),
    )
    return encodable(whole)
