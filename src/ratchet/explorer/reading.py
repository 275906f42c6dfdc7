"""A task's answers once some are refuted: in words, as bars, and as data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from markupsafe import Markup

from ratchet.display import html
from ratchet.display.charts import Chart
from ratchet.display.labels import labels
from ratchet.display.palette import KINDS, kind_of
from ratchet.display.words import between, counted
from ratchet.stats import theory
from ratchet.stats.intervals import wilson
from ratchet.studies.distributions.exact import Distribution, Reply

ANSWERS, REPLIES, LETTERS = 8, 8, 70
NOTICED = 0.01
NO_ANSWER, UNEXPLORED = "no answer", "unexplored"

_BAR = Markup(
    '<span class="bar"><span class="swatch" style="width:{:.1%};background:{}"></span></span>'
)


@dataclass(frozen=True)
class Reading:
    found: Distribution
    refuted: tuple[str, ...] = ()

    @property
    def gone(self) -> float:
        return sum(self.found.answers.get(answer, 0.0) for answer in self.refuted)

    @property
    def left(self) -> Distribution:
        """The law of the next draw."""
        d = self.found
        kept = sum(p for answer, p in d.answers.items() if answer not in self.refuted)
        total = kept + d.unanswered + d.unexplored or 1
        answers = d.without(self.refuted)
        return replace(
            d, answers=answers, unanswered=d.unanswered / total, unexplored=d.unexplored / total
        )

    @property
    def frame(self) -> pd.DataFrame:
        d, left = self.found, self.left
        rows: list[tuple[object, ...]] = [
            (answer, kind_of(answer, d.right), p, left.answers.get(answer, 0.0))
            for answer, p in d.answers.items()
        ]
        rows += [(None, NO_ANSWER, d.unanswered, left.unanswered)]
        rows += [(None, UNEXPLORED, d.unexplored, left.unexplored)]
        frame = pd.DataFrame(rows, columns=["answer", "kind", "probability", "next_draw"])
        frame = frame.assign(refuted=frame["answer"].isin(self.refuted), sampled=bool(d.draws))
        return frame[frame["probability"] > 0]

    @property
    def chart(self) -> Chart:
        return self.left.bars()

    def sentences(self, calls: int, limit: int) -> Iterator[str]:
        d = self.found
        if d.draws:
            yield (
                f"Sampled: these are shares of {counted(d.draws, 'draw')}, and not exact "
                "probabilities, since the replies could not be listed."
            )
        else:
            yield f"Exact: the replies listed hold {1 - d.unexplored:.1%} of the probability."
        cut_off = sum(r.probability for r in self._replies(None) if r.finish == "length")
        if cut_off >= NOTICED:
            yield f"{cut_off:.0%} of replies have no answer within {limit} tokens: raise the limit."
        if self.refuted:
            yield f"Refuted: {self.gone:.1%} of the {'draws' if d.draws else 'mass'}."
        if d.right is not None:
            yield self._count_of_right() if d.draws else self._outlook(calls)

    def _count_of_right(self) -> str:
        d = self.found
        if not (draws := round(d.draws * (1 - self.gone))):
            return "No draw is left to go by."
        right = round(draws * d.right_after(self.refuted).low)
        _, low, high = wilson(right, draws)
        return (
            f"{right} of the {draws} draws left are right (95% interval {low:.0%} to {high:.0%})."
        )

    def _outlook(self, calls: int) -> str:
        """Each low bound takes the unexplored mass as wrong, and each high one as right."""
        d, left = self.found, self.left
        low, high = d.right_after(self.refuted)
        excluding = (
            theory.exclusion(low, left.wrong, calls, left.unexplored).rate[-1],
            theory.exclusion(high, left.wrong, calls).rate[-1],
        )
        plain = (theory.iid(p, calls, 1 - d.unanswered).rate[-1] for p in d.right_after(()))
        return (
            f"The next draw is right with probability {between(low, high)}. In "
            f"{counted(calls, 'more call')}, exclusion solves {between(*excluding)}, and iid "
            f"(best-of-N) {between(*plain)}."
        )

    def bars(self) -> Iterator[tuple[str | None, Markup]]:
        """The likeliest answers, any that are right or refuted, and then the rest of the mass."""
        d, left = self.found, self.left
        likeliest = list(left.answers)[:ANSWERS]
        shown = [a for a in d.answers if a in (*likeliest, *self.refuted, *(d.right or ()))]
        for answer, name in labels(shown, LETTERS).items():
            kind = kind_of(answer, d.right)
            said = html.sample(name) + (" ✓" if kind == "right" else "")
            mass = left.answers.get(answer)
            yield answer, _bar(said, mass, kind, self._replies(answer))
        if others := left.answers.keys() - shown:
            replies = [reply for reply in d.replies if reply.answer in others]
            mass = sum(left.answers[answer] for answer in others)
            yield None, _bar(counted(len(others), "other answer"), mass, "rare or none", replies)
        if d.unanswered:
            yield None, _bar(NO_ANSWER, left.unanswered, NO_ANSWER, self._replies(None))
        if d.unexplored:
            yield None, _bar(UNEXPLORED, left.unexplored, UNEXPLORED, [])

    def _replies(self, answer: str | None) -> list[Reply]:
        return [reply for reply in self.found.replies if reply.answer == answer]


def _bar(name: str, mass: float | None, kind: str, replies: Sequence[Reply]) -> Markup:
    """It opens to show the replies behind it, whole. A refuted answer has no `mass`."""
    share = "refuted" if mass is None else f"{mass:.1%}"
    shown = Markup("<s>{}</s>").format(name) if mass is None else name
    summary = Markup("{} <b>{}</b>{}").format(shown, share, _BAR.format(mass or 0, KINDS[kind]))
    inside = [
        html.join(html.note(_about(reply)), Markup("<pre>{}</pre>").format(reply.text))
        for reply in replies[:REPLIES]
    ]
    if len(replies) > REPLIES:
        inside.append(html.note(f"And {len(replies) - REPLIES:,} more."))
    return html.details(summary, *inside or [html.note("Replies that the walk did not reach.")])


def _about(reply: Reply) -> str:
    endings = {"stop": "", "length": ", cut off", "settled": ", however it goes on"}
    return f"{reply.probability:.2%}{endings.get(reply.finish, f', {reply.finish}')}:"
