"""Reads each sample's answer, with the key that suits the log, and gives it a verdict."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from ratchet import answers
from ratchet.answers.fitting import fitted
from ratchet.answers.key import Key, name_of, read
from ratchet.logs.sample import Sample
from ratchet.runtime.jobs import gather, run
from ratchet.runtime.threads import Workers
from ratchet.tasks.keys import bound, is_users
from ratchet.tasks.misreading import KEY_DECIDES, Misreadings, Read, misreadings
from ratchet.tasks.task import Task

# Reads each sample's answer, and gives it a verdict where the log has none.

AS_LOGGED, BY_GOLD = "as logged", "oracle: compares with the log's gold answer"


class Logged(NamedTuple):
    text: str
    answer: str | None
    finish: str
    verdict: bool | None
    correct: bool | None
    """None where it could not be graded."""
    reward: float | None = None
    tokens: int | None = None
    """Of the reply, with any reasoning."""
    model: str | None = None


class Disagreement(NamedTuple):
    """A sample on which the log's label differs from what our key and the gold answer give."""

    task: str
    text: str
    answer: str | None
    gold: str
    logged: bool


class Labeller:
    def __init__(self) -> None:
        self.sources: dict[str, None] = {}
        """Where the verdicts came from."""
        self.golds: dict[str, frozenset[str]] = {}
        """Each task's right answers, as its key reads them."""
        self.compared = 0
        self.disagreements: list[Disagreement] = []
        self.misreadings: list[Misreadings] = []

    def label(
        self, name: str, samples: Sequence[Sample], key: Key, golds: list[str], task: Task | None
    ) -> list[Logged]:
        """One task's samples. `task` is the one that they were joined to, if any."""
        prompt = samples[0].prompt or name
        if is_users(key) or hasattr(key, "for_task"):
            key = bound(key, task or Task(prompt, id=name, answer=next(iter(golds), None)))
        if task and task.answer is not None and task.verify is None:
            golds = [task.answer]
        if task and task.refutes_replies:
            golds = []  # they are for grading, which the task does with a key of its own
        key = fitted(key, next(iter(golds), None))
        right = {key(gold) or gold for gold in golds}
        self.golds[name] = frozenset(right)
        counts = Counter(samples)
        answer_in = cache(partial(read, key))
        answers = {sample: answer_in(sample.text, sample.finish) for sample in counts}
        checked = {}
        if task and task.verify:
            unjudged = (s.text for s, a in answers.items() if s.verdict is None and a is not None)
            checked = _checked(task, unjudged)

        labelled = {}
        for sample, answer in answers.items():
            verdict = sample.verdict
            correct = verdict if sample.truth is None else sample.truth
            if verdict is not None:
                self.sources[AS_LOGGED] = None
            elif task and task.verify:
                self.sources[task.verifier_kind] = None
                verdict, correct = (False, False) if answer is None else checked[sample.text]
            elif right:
                self.sources[task.verifier_kind if task and task.checkable else BY_GOLD] = None
                verdict = answer in right
                correct = verdict if sample.truth is None else sample.truth
            kept = sample.reward, sample.tokens, sample.model
            labelled[sample] = Logged(sample.text, answer, sample.finish, verdict, correct, *kept)

        if right:
            self._compare(name, [(sample, answers[sample]) for sample in samples], right, golds[0])
        by_key = [s for s in counts if s.verdict is None and s.finish == "stop"]
        replies = [Read(sample.text, answers[sample], counts[sample]) for sample in by_key]
        gold = golds[0] if right and not checked else None
        as_read, asked = gold and key(gold), task.transcript if task else prompt
        found = misreadings(name, gold, replies, as_read, lambda t: key(t) in right, asked)
        self.misreadings.append(found)
        return [labelled[sample] for sample in samples]

    def _compare(
        self, name: str, answered: list[tuple[Sample, str | None]], right: set[str], gold: str
    ) -> None:
        for sample, answer in answered:
            if (label := sample.verdict) is None:
                continue
            self.compared += 1
            if label != (answer in right):
                self.disagreements.append(Disagreement(name, sample.text, answer, gold, label))


def _checked(task: Task, replies: Iterable[str]) -> dict[str, tuple[bool | None, bool | None]]:
    """Each distinct reply's verdict, and its truth where that is known apart."""

    def check(reply: str) -> tuple[bool | None, bool | None]:
        verdict = task.verdict(reply).decision
        graded_apart = task.gradable and task.grade != task.verify
        return verdict, task.truth(reply).decision if graded_apart else verdict

    distinct, workers = list(dict.fromkeys(replies)), getattr(task.verify, "workers", 1)
    if workers == 1:  # on this thread, as in a search
        return {reply: check(reply) for reply in distinct}
    threads = Workers(workers)
    found = run(gather(threads.call(partial(check, reply)) for reply in distinct))
    return dict(zip(distinct, found, strict=True))


# Finds the key for a log that has labels, where the user named none.

CANDIDATES = answers.choice, answers.boolean, answers.number, answers.math
MISLABELLED, STRAY, FEW_REPEATS = 0.01, 0.05, 0.05
"""As shares of the right samples: the wrong ones that a key may read as a right answer, and the
right ones that it may read as another. And the share of samples under which nothing repeats."""

Samples = Mapping[str, list[Logged]]


def by_labels(path: object, logged: Samples) -> tuple[Key, dict[str, list[Logged]], dict[str, str]]:
    """Return the key, the samples as it reads them, and what a setup should say of it.

    It is the first key that the labels bear out, unless `exact` finds as many repeats.
    """
    exact = {task: _read(answers.exact, samples) for task, samples in logged.items()}
    for key in CANDIDATES:
        if found := _if_borne_out(key, logged):
            if _repeats(found) <= _repeats(exact):
                return answers.exact, exact, {}
            said = "%s: its replies are read with the key %s, which its own labels bear out"
            logging.getLogger("ratchet").warning(said, path, name_of(key))
            return key, found, {"why that key": "the log's own labels bear it out"}
    could_repeat = sum(len(samples) - 1 for samples in logged.values())
    if _repeats(exact) >= FEW_REPEATS * could_repeat:
        return answers.exact, exact, {}
    why = "no built-in key fits the log's labels, and its replies seldom repeat word for word"
    return answers.exact, exact, {KEY_DECIDES: f"{why}; name a key (--key)"}


def _read(key: Key, samples: list[Logged]) -> list[Logged]:
    distinct = {s: s._replace(answer=read(key, s.text, s.finish)) for s in set(samples)}
    return [distinct[sample] for sample in samples]


def _if_borne_out(key: Key, logged: Samples) -> dict[str, list[Logged]] | None:
    """A task's right samples must share one answer, and its wrong ones must have others."""
    whole = sum(bool(sample.verdict) for samples in logged.values() for sample in samples)
    found, mislabelled, stray = {}, 0, 0
    for task, samples in logged.items():
        found[task] = _read(key, samples)
        right = Counter(sample.answer for sample in found[task] if sample.verdict)
        stray += right.pop(None, 0) + right.total() - max(right.values(), default=0)
        mislabelled += sum(s.verdict is False and s.answer in right for s in found[task])
        if not whole or mislabelled > MISLABELLED * whole or stray > STRAY * whole:
            return None
    return found


def _repeats(logged: Samples) -> int:
    given = ([s.answer for s in samples if s.answer is not None] for samples in logged.values())
    return sum(len(each) - len(set(each)) for each in given)
