"""Finds the key for a log that has labels, where the user named none."""

import logging
from collections import Counter
from collections.abc import Mapping

from ratchet import answers
from ratchet.answers.key import Key, name_of, read
from ratchet.logs.labelling import Logged
from ratchet.tasks.misreading import KEY_DECIDES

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
