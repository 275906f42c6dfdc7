"""A task's answers with the verdicts that a user gives by hand: as data, in words and as bars."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ipywidgets as w
import pandas as pd
from markupsafe import Markup

from ratchet.answers import exact
from ratchet.display import html
from ratchet.display.labels import label, labels
from ratchet.display.page import scoped
from ratchet.display.palette import KINDS, kind_of
from ratchet.display.tables import between, counted
from ratchet.distributions.exact import Distribution, Reply
from ratchet.draws.draw import Draw
from ratchet.explorer.form import filling, row
from ratchet.search.belief import Belief, Mass, Refuted
from ratchet.stats import theory
from ratchet.stats.intervals import wilson
from ratchet.verifiers.fallible import Errors

# The verdicts that a user has given by hand, and what a search would believe after them.


@dataclass(frozen=True)
class Verdicts:
    given: tuple[tuple[str, bool], ...] = ()
    """Each answer, and whether it passed, in order."""
    errors: Errors | None = None
    """None for a sound verifier."""

    def adding(self, answer: str, has_passed: bool) -> "Verdicts":
        return replace(self, given=(*self.given, (answer, has_passed)))

    def without(self, answer: str) -> "Verdicts":
        return replace(self, given=tuple(each for each in self.given if each[0] != answer))

    @property
    def last(self) -> dict[str, bool]:
        """By answer. It is the one that counts, if the verifier is sound."""
        return dict(self.given)

    @property
    def refuted(self) -> tuple[str, ...]:
        """A verifier that errs bans nothing."""
        return () if self.errors else tuple(a for a, passed in self.last.items() if not passed)

    def chances(self, found: Distribution) -> dict[str, float]:
        refuted = Refuted(exact, confirm=1)
        belief = Belief(refuted, errors=self.errors)
        _tell(belief, found)
        for answer, has_passed in self.given if self.errors else self.last.items():
            if self.errors:
                belief.hear(answer, has_passed)
            elif has_passed:
                belief.accept(answer)
            else:
                refuted.add("answer", answer)
                belief.refute(answer)
        return {answer: belief.chance(answer, answer) for answer in found.answers}


def _tell(belief: Belief, found: Distribution) -> None:
    """Of each answer's probability, or else of each draw."""
    shares: dict[str | None, float] = {None: found.unanswered}
    for answer, share in (shares | found.answers).items():
        if answer is not None and not found.draws:
            belief.weigh(answer, answer, Mass(answer, share))
        for _ in range(round(share * found.draws)):
            belief.add(0, answer, Draw(answer or ""))
    belief.read()


# A task's answers once some have verdicts: in words, and as data.

NOTICED = 0.01
NO_ANSWER, UNEXPLORED = "no answer", "unexplored"


@dataclass(frozen=True)
class Reading:
    found: Distribution
    verdicts: Verdicts

    @property
    def refuted(self) -> tuple[str, ...]:
        return self.verdicts.refuted

    @cached_property
    def chances(self) -> dict[str, float]:
        return self.verdicts.chances(self.found)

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
        frame["chance"] = frame["answer"].map(self.chances)
        frame = frame.assign(refuted=frame["answer"].isin(self.refuted), sampled=bool(d.draws))
        return frame[frame["probability"] > 0]

    def sentences(self, calls: int, limit: int) -> Iterator[str]:
        d = self.found
        if d.draws:
            yield (
                f"Sampled: these figures come from {counted(d.draws, 'draw')}, and are not exact, "
                "since the replies could not be listed."
            )
        else:
            yield f"Exact: the replies listed hold {1 - d.unexplored:.1%} of the probability."
        cut_off = sum(r.probability for r in self.replies(None) if r.finish == "length")
        if cut_off >= NOTICED:
            yield f"{cut_off:.0%} of replies have no answer within {limit} tokens: raise the limit."
        if self.refuted:
            yield f"Refuted: {self.gone:.1%} of the {'draws' if d.draws else 'mass'}."
        if self.verdicts.errors:
            yield self._leader()
        elif any(self.verdicts.last.values()):
            yield "An answer is accepted, so a search would end here."
        elif d.right is not None:
            yield self._count_of_right() if d.draws else self._outlook(calls)

    def _leader(self) -> str:
        said = "This verifier errs, so a verdict moves the chances and bans nothing."
        if not self.chances:
            return said
        answer = max(self.chances, key=self.chances.__getitem__)
        return f"{said} “{label(answer, 60)}” leads, at {self.chances[answer]:.1%}."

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

    def replies(self, answer: str | None) -> list[Reply]:
        return [reply for reply in self.found.replies if reply.answer == answer]


# A row for each answer, with its chance and the buttons that give it a verdict.

ANSWERS, REPLIES, LETTERS = 8, 8, 70

_BAR = Markup(
    '<span class="bar"><span class="swatch" style="width:{:.1%};background:{}"></span></span>'
)


class Bars:
    def __init__(self, on_verdicts: Callable[[Verdicts], None]) -> None:
        self._on_verdicts = on_verdicts
        self.widget = w.VBox(layout=filling("22rem"))

    def show(self, reading: Reading | None) -> None:
        """A widget that is not closed stays in the kernel and in the browser."""
        old, self.widget.children = self.widget.children, [*self._rows(reading)] if reading else []
        for each in old:
            for widget in (*each.children, each):
                widget.close()

    def _rows(self, reading: Reading) -> Iterator[Any]:
        for answer, bar in _bars(reading):
            buttons = [self._button(*each) for each in _actions(reading.verdicts, answer)]
            yield row(*buttons, w.HTML(str(scoped(bar)), layout=filling("10rem")))

    def _button(self, action: str, then: Verdicts | None) -> Any:
        """One that does nothing only keeps the bars in line."""
        layout = {"width": "5rem", "flex": "none", "visibility": None if then else "hidden"}
        button = w.Button(description=action, tooltip=action, layout=layout)
        button.on_click(lambda _: then and self._on_verdicts(then))
        return button


def _actions(verdicts: Verdicts, answer: str | None) -> list[tuple[str, Verdicts | None]]:
    """Each button's name, and the verdicts that it leads to."""
    if answer is None:
        return [("", None), ("", None)]
    if answer in verdicts.last and not verdicts.errors:
        return [("Restore", verdicts.without(answer)), ("", None)]
    return [("Refute", verdicts.adding(answer, False)), ("Accept", verdicts.adding(answer, True))]


def _bars(reading: Reading) -> Iterator[tuple[str | None, Markup]]:
    """The likeliest answers, any that are right or have a verdict, and then the rest."""
    found, left, judged = reading.found, reading.left, reading.verdicts.last
    wanted = {*list(left.answers)[:ANSWERS], *judged, *(found.right or ())}
    shown = [answer for answer in found.answers | judged if answer in wanted]
    for answer, name in labels(shown, LETTERS).items():
        yield answer, _answer_bar(reading, answer, name)
    if others := left.answers.keys() - shown:
        replies = [reply for reply in found.replies if reply.answer in others]
        chance = sum(reading.chances[answer] for answer in others)
        yield None, _bar(counted(len(others), "other answer"), chance, "rare or none", replies)
    if found.unanswered:
        yield None, _bar(NO_ANSWER, left.unanswered, NO_ANSWER, reading.replies(None))
    if found.unexplored:
        yield None, _bar(UNEXPLORED, left.unexplored, UNEXPLORED, [])


def _answer_bar(reading: Reading, answer: str, name: str) -> Markup:
    found, verdicts = reading.found, reading.verdicts
    kind, chance = kind_of(answer, found.right), reading.chances.get(answer, 0.0)
    said = html.sample(name) + (" ✓" if kind == "right" else "")
    if answer in verdicts.refuted:
        return _bar(said, None, kind, reading.replies(answer))

    share, asides = found.answers.get(answer, 0.0), []
    if found.draws:
        asides.append(f"{round(share * found.draws)} of {found.draws} draws")
    elif f"{share:.1%}" != f"{chance:.1%}":
        asides.append(f"probability {share:.1%}")
    for word, has_passed in (("accepted", True), ("refuted", False)):
        if verdicts.errors and (times := verdicts.given.count((answer, has_passed))):
            asides.append(f"{word} {counted(times, 'time')}")
    return _bar(said, chance, kind, reading.replies(answer), ", ".join(asides))


def _bar(
    name: str, chance: float | None, kind: str, replies: Sequence[Reply], aside: str = ""
) -> Markup:
    """It opens to show the replies behind it, whole. A refuted answer has no `chance`."""
    figure = "refuted" if chance is None else f"{chance:.1%}"
    shown = Markup("<s>{}</s>").format(name) if chance is None else name
    summary = Markup('{} <b>{}</b> <span class="note">{}</span>').format(shown, figure, aside)
    inside = [
        html.join(html.note(_about(reply)), Markup("<pre>{}</pre>").format(reply.text))
        for reply in replies[:REPLIES]
    ]
    if len(replies) > REPLIES:
        inside.append(html.note(f"And {len(replies) - REPLIES:,} more."))
    unseen = html.note("No such reply was listed or drawn.")
    return html.details(summary + _BAR.format(chance or 0, KINDS[kind]), *inside or [unseen])


def _about(reply: Reply) -> str:
    endings = {"stop": "", "length": ", cut off", "settled": ", however it goes on"}
    return f"{reply.probability:.2%}{endings.get(reply.finish, f', {reply.finish}')}:"
