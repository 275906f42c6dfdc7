"""One task's logged samples as a model, in the log's order or in shuffled ones."""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from ratchet.draws.draw import Draw, Query, Sampling
from ratchet.draws.model import Exhausted, Model
from ratchet.errors import InputError
from ratchet.logs.labelling import AS_LOGGED, Logged
from ratchet.logs.log import Log
from ratchet.logs.log_model import NEEDS_LIVE, draw_of
from ratchet.tasks.task import Task
from ratchet.verifiers.fallible import Fallible, errors_of, only_judges
from ratchet.verifiers.verdict import Verifier, ask, outputs_for

_QUERY = Query("a logged prompt", "", Sampling())


class Playback(Model):
    """Each seed stands for one order of the samples."""

    immediate = has_rewards = is_log = True

    def __init__(self, orders: Sequence[Sequence[Logged]] = ((),)) -> None:
        super().__init__({"name": "a log"}, _QUERY.sampling, None)
        self.orders = orders
        self._draws = {sample: draw_of(sample) for sample in set(orders[0])}
        self._answers = {s.text: s.answer for s in self._draws if s.answer is not None}

    def task(self, asked: Task) -> Task:
        """It has the log's answers and verdicts, and the other functions of the task behind it."""
        answers = self._answers
        return Task(
            _QUERY.prompt,
            id=asked.id,
            key=(asked.refutes_replies and asked._suited) or (lambda text: answers.get(text)),
            verify=logged_verifier(asked),
            reward=_remembered(asked.reward, asked),
            step=_remembered(asked.step, asked),
        )

    def query(
        self, task: Task, prompt: str | None = None, temperature: float | None = None
    ) -> Query:
        if prompt != _QUERY.prompt or temperature is not None:
            raise InputError(NEEDS_LIVE)
        return _QUERY

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        if index >= len(self.orders[seed]):
            raise Exhausted
        return self._draws[self.orders[seed][index]]

    draw = generate  # there is nothing to store


def logged_verifier(asked: Task) -> Verifier:
    """A sample has one verdict, so a verifier that errs is steady in a log."""
    if errors := errors_of(asked.verify):
        return Fallible(
            _Logged(asked),
            false_refute=errors.false_refute,
            false_accept=errors.false_accept,
            steady=True,
        )
    return _Logged(asked)


class _Logged:
    """Verdicts come with the samples, so any other reply is undecided."""

    def __init__(self, asked: Task) -> None:
        self.asked = asked
        self.kind = asked.verifier_kind if asked.verify else AS_LOGGED
        self.only_judges = only_judges(asked.verify)

    def __call__(self, reply: str) -> None:
        return None

    @cached_property
    def _outputs(self) -> Callable[[str], Any] | None:
        return _remembered(outputs_for(self.asked.verify, self.asked.prompt), self.asked)

    def on_shared_inputs(self, prompt: str) -> Callable[[str], Any] | None:
        return self._outputs


def _remembered(function: Callable[..., Any] | None, task: Task) -> Callable[[str], Any] | None:
    """So that it is asked once for a text, however many the shuffles."""
    if function is None:
        return None
    said: dict[str, Any] = {}

    async def remembered(text: str) -> Any:
        if text not in said:
            said[text] = await ask(function, text, task)
        return said[text]

    return remembered


def alike_tasks(log: Log, ordered: bool) -> dict[str, list[str]]:
    """Tasks whose samples differ only in their words, under the first of each group."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for task in sorted(log.tasks):
        samples = log.tasks[task]
        groups[tuple(pattern(samples)) if ordered else _shape(samples)].append(task)
    return {tasks[0]: tasks for tasks in groups.values()}


def pattern(samples: Sequence[Logged]) -> Iterator[Hashable]:
    """For each in turn: which of the answers and texts so far it has, and what became of it."""
    answers: dict[str | None, int] = {None: 0}
    texts: dict[str, int] = {}
    for sample in samples:
        answer = answers.setdefault(sample.answer, len(answers))
        yield answer, texts.setdefault(sample.text, len(texts)), *_fate(sample)


def _shape(samples: Sequence[Logged]) -> Hashable:
    """For each answer, what became of its samples."""
    fates: dict[str | None, list[tuple[str, int, int]]] = defaultdict(list)
    for sample, times in Counter(samples).items():
        fates[sample.answer] += [_fate(sample)] * times
    return tuple(sorted([(answer is None, *sorted(each)) for answer, each in fates.items()]))


def in_standard_order(samples: Sequence[Logged]) -> list[Logged]:
    """An order that the log's own has no part in: by answer, the rarest first."""
    counts = Counter(samples)
    fates = {sample: _fate(sample) for sample in counts}
    groups: dict[str | None, list[Logged]] = defaultdict(list)
    for sample in sorted(counts, key=lambda s: (fates[s], s.text, s.reward or 0, s.tokens or 0)):
        groups[sample.answer] += [sample] * counts[sample]
    unanswered = groups.pop(None, [])
    ranked = sorted(groups.values(), key=lambda group: (len(group), [*map(fates.get, group)]))
    return [sample for group in (unanswered, *ranked) for sample in group]


def shuffled_alike(
    samples: Sequence[Logged], alike: Sequence[Logged], order: Sequence[Logged]
) -> list[Logged]:
    """One task's samples, in the `order` that those of an alike task were given."""
    twins: dict[Logged, list[Logged]] = defaultdict(list)
    for theirs, own in zip(in_standard_order(alike), in_standard_order(samples), strict=True):
        twins[theirs].append(own)
    return [twins[theirs].pop() for theirs in order]


def _fate(sample: Logged) -> tuple[str, int, int]:
    verdict, correct = (-1 if said is None else said for said in (sample.verdict, sample.correct))
    return sample.finish, verdict, correct


# Shuffled orders of one task's samples, weighted so that best-of-N's solve rate is exact.
#
# Orders fall in two classes, by whether an accepted reply comes within the budget of calls. The
# chance of each class is pass@k's closed form, and each is given its share of the orders. In a log
# so large that tasks get one order each, they share out the classes among them instead.

Order = list[Logged]


class Shuffler:
    def __init__(self, calls: int, seed: int) -> None:
        self.calls, self.seed = calls, seed
        self._owed = random.Random(seed).random()

    def orders(
        self, task: str, samples: Sequence[Logged], count: int
    ) -> tuple[list[Order], list[float]]:
        """About `count` orders of a task's samples, and their weights, which sum to 1."""
        stream = random.Random(f"{self.seed}/{task}")
        accepted = [s for s in samples if s.answer is not None and s.verdict]
        others = [s for s in samples if s.answer is not None and not s.verdict]
        if not accepted or len(others) < self.calls:  # every order is of one class
            return [stream.sample(samples, len(samples)) for _ in range(count)], [1 / count] * count

        found_by = _found_by(len(accepted), len(others))
        in_time = found_by[self.calls - 1]
        classes = [(0.0, in_time, 0, self.calls - 1), (in_time, 1.0, self.calls, len(others))]
        if count == 1:
            classes = [classes[0 if self._is_due(in_time) else 1]]
        unanswered = [sample for sample in samples if sample.answer is None]
        orders, weights = [], []
        for low, high, fewest, most in classes:
            share = max(1, round(count * (high - low)))
            for slot in range(share):
                luck = low + (high - low) * (slot + stream.random()) / share
                misses = bisect_left(found_by, luck, fewest, most)
                order = _with_misses(misses, accepted, others, stream)
                orders.append(_scattered(unanswered, order, stream))
                weights.append(1.0 if count == 1 else (high - low) / share)
        return orders, weights

    def _is_due(self, chance: float) -> bool:
        """True with this chance. The trues so far stay within one of the sum of the chances."""
        due, self._owed = divmod(self._owed + chance, 1)
        return bool(due)


def _found_by(accepted: int, others: int) -> list[float]:
    """The chance that an accepted reply has come after 0, 1, 2… misses at most."""
    chances, missed = [], 1.0
    for misses in range(others + 1):
        missed *= (others - misses) / (accepted + others - misses)
        chances.append(1 - missed)
    return chances


def _with_misses(misses: int, accepted: Order, others: Order, stream: random.Random) -> Order:
    """A random order whose first accepted reply comes after exactly this many others."""
    wrong = stream.sample(others, len(others))
    first, *right = stream.sample(accepted, len(accepted))
    return [*wrong[:misses], first, *_scattered(right, wrong[misses:], stream)]


def _scattered(extra: Order, order: Order, stream: random.Random) -> Order:
    """`extra` at random places in `order`, which keeps its own sequence."""
    size = len(order) + len(extra)
    placed = dict(zip(stream.sample(range(size), len(extra)), extra, strict=True))
    rest = iter(order)
    return [placed.get(place) or next(rest) for place in range(size)] if extra else order
