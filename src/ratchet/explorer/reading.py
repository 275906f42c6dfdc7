"""A task's answers: how the explorer finds them, and shows them after a user's verdicts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pandas as pd
from markupsafe import Markup

from ratchet.answers import exact, read
from ratchet.display import html
from ratchet.display.labels import KINDS, kind_of, label, labels
from ratchet.display.tables import between, counted
from ratchet.distributions.exact import (
    POSITIONS,
    Distribution,
    Reply,
    enumerate_answers,
    of_replies,
)
from ratchet.draws.draw import Draw
from ratchet.draws.model import Model
from ratchet.errors import RunError
from ratchet.runtime.jobs import gather
from ratchet.sampler.ranking import can_rank
from ratchet.search.belief import Belief, Mass, Refuted
from ratchet.solving import asolve
from ratchet.stats import theory
from ratchet.stats.intervals import wilson
from ratchet.tasks.task import Task
from ratchet.verifiers.fallible import Errors

# What the explorer asks of a model.

MOST_UNEXPLORED = 0.5
"""A walk that leaves more than this says less than a few draws do."""

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


async def answers_of(model: Model, task: Task, draws: int, progress: Progress) -> Distribution:
    """Return a task's answers: exact if its replies can be enumerated, and otherwise sampled."""

    def walked(positions: int, covered: float) -> None:
        doing = f"Listing the likeliest replies: {covered:.0%} of the probability so far"
        progress(doing, max(covered, positions / POSITIONS))

    progress("Starting. A model's first use downloads and loads it", 0)
    if await can_rank(model):
        found = await enumerate_answers(model, task, None, watch=walked)
        if found.unexplored <= MOST_UNEXPLORED:
            return found
    query, drawn = model.query(task), list[Draw]()

    async def draw(index: int) -> Draw:
        drawn.append(reply := await model.draw(query, 0, index))
        progress(f"Sampling replies: {len(drawn)} of {draws}", len(drawn) / draws)
        return reply

    progress(f"Sampling replies: 0 of {draws}", 0)
    counts = Counter((d.text, d.finish) for d in await gather(map(draw, range(draws))))
    if all(finish == "error" for _, finish in counts):
        raise RunError(f"every draw failed: {drawn[0].text}")
    replies = (
        Reply((), text, read(task.reader, text, finish), count / draws, finish)
        for (text, finish), count in counts.items()
    )
    return replace(await of_replies(task, query, replies), draws=draws)


async def next_best(
    model: Model, task: Task, refuted: Collection[str], calls: int, progress: Progress
) -> str | None:
    """Return the answer that best-first would verify next, by running it until one is new."""
    progress("Finding what best-first would verify next", 0)

    async def is_new(reply: str) -> bool:
        return task.reader(reply) not in refuted

    asked, calls = replace(task.with_key(task.key), verify=is_new), calls + len(refuted)
    receipt = await asolve(
        model, asked, policy="best-first", calls=calls, generations=calls, seed=0
    )
    if receipt.error:
        raise RunError(receipt.error)
    return None if receipt.reply is None else task.reader(receipt.reply)


# The answers once some have verdicts: as data, in words and as bars.

Verdicts = Sequence[tuple[str, bool]]
"""Each answer that was judged, and whether it passed, in order."""

NOTICED = 0.01
NO_ANSWER, UNEXPLORED = "no answer", "unexplored"
MOST_ANSWERS, MOST_REPLIES, LABEL_LENGTH = 8, 8, 70
SUMMARY = Markup(
    '{} <b>{}</b> <span class="note">{}</span>'
    '<span class="bar"><span class="swatch" style="width:{:.1%};background:{}"></span></span>'
)


class Reading:
    """A distribution after some verdicts. `errors` are the verifier's, unless it is sound."""

    def __init__(self, found: Distribution, verdicts: Verdicts, errors: Errors | None = None):
        self.found, self.verdicts, self.errors = found, verdicts, errors
        self.settled = {} if errors else dict(verdicts)
        """Each answer's last verdict, if the verifier is sound. One that errs settles nothing."""
        self.refuted = [answer for answer, passed in self.settled.items() if not passed]
        self.is_accepted = any(self.settled.values())
        self.chances = self._chances()
        kept = sum(p for answer, p in found.answers.items() if answer not in self.refuted)
        total = kept + found.unanswered + found.unexplored or 1
        self.left = replace(
            found,
            answers=found.without(self.refuted),
            unanswered=found.unanswered / total,
            unexplored=found.unexplored / total,
        )
        """The distribution of the next draw."""

    def _chances(self) -> dict[str, float]:
        """Return each answer's confidence, as a search that had seen all this would give it."""
        found, refuted = self.found, Refuted(exact, confirm=1)
        belief = Belief(refuted, errors=self.errors)
        for answer, share in [(None, found.unanswered), *found.answers.items()]:
            if not found.draws:
                belief.weigh(answer, answer or "", Mass(answer, share))
            for _ in range(round(share * found.draws)):
                belief.add(0, answer, Draw(answer or ""))
        belief.read()
        for answer, passed in self.verdicts if self.errors else self.settled.items():
            if self.errors:
                belief.hear(answer, passed)
            elif passed:
                belief.accept(answer)
            else:
                refuted.add("answer", answer)
                belief.refute(answer)
        return {answer: belief.chance(answer, answer) for answer in found.answers}

    def frame(self) -> pd.DataFrame:
        found, left = self.found, self.left
        rows = [
            *(
                (a, kind_of(a, found.right), p, left.answers.get(a, 0.0))
                for a, p in found.answers.items()
            ),
            (None, NO_ANSWER, found.unanswered, left.unanswered),
            (None, UNEXPLORED, found.unexplored, left.unexplored),
        ]
        frame = pd.DataFrame(rows, columns=["answer", "kind", "probability", "next_draw"])
        return frame.assign(
            chance=frame["answer"].map(self.chances),
            refuted=frame["answer"].isin(self.refuted),
            sampled=bool(found.draws),
        ).query("probability > 0")

    def sentences(self, calls: int, limit: int) -> Iterator[str]:
        """Say what the figures are, and what `calls` more verifier calls would give."""
        found, draws = self.found, self.found.draws
        if draws:
            yield (
                f"Sampled: these figures come from {counted(draws, 'draw')}, and are not exact, "
                "since the replies could not be listed."
            )
        else:
            yield f"Exact: the replies listed hold {1 - found.unexplored:.1%} of the probability."
        cut_off = sum(r.probability for r in self._replies(None) if r.finish == "length")
        if cut_off >= NOTICED:
            yield f"{cut_off:.0%} of replies have no answer within {limit} tokens: raise the limit."
        gone = sum(found.answers.get(answer, 0) for answer in self.refuted)
        if self.refuted:
            yield f"Refuted: {gone:.1%} of the {'draws' if draws else 'mass'}."
        if self.errors:
            yield "This verifier errs, so a verdict moves the chances and bans nothing."
            for leader, chance in Counter(self.chances).most_common(1):
                yield f"“{label(leader, 60)}” leads, at {chance:.1%}."
        elif self.is_accepted:
            yield "An answer is accepted, so a search would end here."
        elif found.right is not None:
            yield self._count_of_right(round(draws * (1 - gone))) if draws else self._outlook(calls)

    def _count_of_right(self, draws: int) -> str:
        if not draws:
            return "No draw is left to go by."
        right = round(draws * self.found.right_after(self.refuted).low)
        _, low, high = wilson(right, draws)
        return (
            f"{right} of the {draws} draws left are right (95% interval {low:.0%} to {high:.0%})."
        )

    def _outlook(self, calls: int) -> str:
        """Forecast the next calls. A low bound takes the unexplored mass as wrong."""
        found, left = self.found, self.left
        low, high = found.right_after(self.refuted)
        excluding = (
            theory.exclusion(low, left.wrong, calls, left.unexplored).rate[-1],
            theory.exclusion(high, left.wrong, calls).rate[-1],
        )
        plain = (theory.iid(p, calls, 1 - found.unanswered).rate[-1] for p in found.right_after(()))
        return (
            f"The next draw is right with probability {between(low, high)}. In "
            f"{counted(calls, 'more call')}, exclusion solves {between(*excluding)}, and iid "
            f"(best-of-N) {between(*plain)}."
        )

    def bars(self) -> Iterator[tuple[str | None, Markup]]:
        """Yield the likeliest answers' bars, those of any right or judged ones, and the rest."""
        found, left, judged = self.found, self.left, dict(self.verdicts)
        wanted = {*list(left.answers)[:MOST_ANSWERS], *judged, *(found.right or ())}
        shown = [answer for answer in found.answers | judged if answer in wanted]
        for answer, name in labels(shown, LABEL_LENGTH).items():
            yield answer, self._answer_bar(answer, name)
        if others := left.answers.keys() - shown:
            name, chance = (
                counted(len(others), "other answer"),
                sum(self.chances[a] for a in others),
            )
            replies = [reply for reply in found.replies if reply.answer in others]
            yield None, _bar(name, chance, "rare or none", replies)
        if found.unanswered:
            yield None, _bar(NO_ANSWER, left.unanswered, NO_ANSWER, self._replies(None))
        if found.unexplored:
            yield None, _bar(UNEXPLORED, left.unexplored, UNEXPLORED, [])

    def _answer_bar(self, answer: str, name: str) -> Markup:
        found, replies = self.found, self._replies(answer)
        kind, chance = kind_of(answer, found.right), self.chances.get(answer, 0)
        shown = html.sample(name) + " ✓" * (kind == "right")
        if answer in self.refuted:
            return _bar(Markup("<s>{}</s>").format(shown), None, kind, replies)
        share, asides = found.answers.get(answer, 0), []
        if found.draws:
            asides.append(f"{round(share * found.draws)} of {found.draws} draws")
        elif f"{share:.1%}" != f"{chance:.1%}":
            asides.append(f"probability {share:.1%}")
        for word, passed in (("accepted", True), ("refuted", False)):
            if self.errors and (times := self.verdicts.count((answer, passed))):
                asides.append(f"{word} {counted(times, 'time')}")
        return _bar(shown, chance, kind, replies, ", ".join(asides))

    def _replies(self, answer: str | None) -> list[Reply]:
        return [reply for reply in self.found.replies if reply.answer == answer]


def _bar(
    name: str, chance: float | None, kind: str, replies: list[Reply], aside: str = ""
) -> Markup:
    """Make a bar that opens to show the replies behind it. A refuted answer has no `chance`."""
    endings = {"stop": "", "length": ", cut off", "settled": ", however it goes on"}
    inside: list[Markup] = []
    for reply in replies[:MOST_REPLIES]:
        ending = endings.get(reply.finish, f", {reply.finish}")
        inside += (
            html.note(f"{reply.probability:.2%}{ending}:"),
            Markup("<pre>{}</pre>").format(reply.text),
        )
    if len(replies) > MOST_REPLIES:
        inside.append(html.note(f"And {len(replies) - MOST_REPLIES:,} more."))
    figure = "refuted" if chance is None else f"{chance:.1%}"
    summary = SUMMARY.format(name, figure, aside, chance or 0, KINDS[kind])
    return html.details(summary, *inside or [html.note("No such reply was listed or drawn.")])
