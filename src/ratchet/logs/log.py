"""Samples that already exist, keyed and graded."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet import answers
from ratchet.answers.key import Key, Suited, name_of
from ratchet.draws.spending import Prices
from ratchet.errors import InputError
from ratchet.logs.formats import read_source
from ratchet.logs.labelling import AS_LOGGED, Disagreement, Labeller, Logged, Samples, by_labels
from ratchet.logs.log_model import LogModel
from ratchet.logs.sample import Sample, Source
from ratchet.records import FilePath
from ratchet.records.row import Given
from ratchet.runtime import progress
from ratchet.tasks.files import ROLES
from ratchet.tasks.gold_columns import read_golds
from ratchet.tasks.golds import Golds, final_answer
from ratchet.tasks.keys import hardest, keys_for, suited_key
from ratchet.tasks.misreading import MISREAD, key_warning
from ratchet.tasks.task import Task, task_list
from ratchet.verifiers.unit_tests import UnitTests

# Finds the task that each of a log's tasks stands for.

_DEFINITION = re.compile(r"^def (\w+)\(", re.M)


def join(path: object, logged: Mapping[str, str | None], tasks: Sequence[Task]) -> dict[str, Task]:
    """`logged` maps each logged id to its prompt, if known. A prompt outranks an id, since two
    files may well number their rows from 0 and from 1."""
    by_id = {task.id: task for task in tasks}
    by_prompt: dict[str, list[Task]] = defaultdict(list)
    by_function: dict[str, list[Task]] = defaultdict(list)
    for each in tasks:
        written = next((each.data[name] for name in ROLES["prompt"] if name in each.data), "")
        for wording in {_spaced(each.prompt), _spaced(str(written))} - {""}:
            by_prompt[wording].append(each)
        if function := _function(str(written)):
            by_function[function].append(each)

    joined: dict[str, Task] = {}
    taken: dict[str, str] = {}
    for name, prompt in logged.items():
        same = by_prompt.get(_spaced(prompt or name), [])
        task = same[0] if len(same) == 1 and (prompt or name not in by_id) else by_id.get(name)
        task = task or _nearest(prompt or name, by_function.get(_function(prompt or name), []))
        if task is None:
            raise InputError(f"{path}: logged task {name[:200]!r} {_why_not(name, same)}")
        if taken.setdefault(task.id, name) != name:
            both = f"{taken[task.id][:80]!r} and {name[:80]!r} are both task {task.id[:80]!r}"
            raise InputError(f"{path}: {both}; join them with --group or --columns task=COLUMN")
        joined[name] = task
    return joined


def _spaced(prompt: str) -> str:
    return " ".join(prompt.split())


def _function(prompt: str) -> str:
    """The function that a prompt of code leaves to be written."""
    return ["", *_DEFINITION.findall(prompt)][-1]


def _nearest(prompt: str, tasks: Sequence[Task]) -> Task | None:
    """Code logs often trim a docstring. Of tasks for one function, one must share most words."""
    words = set(prompt.split())
    shared = [len(words & set(task.prompt.split())) for task in tasks]
    most = max(shared, default=0)
    return tasks[shared.index(most)] if shared.count(most) == 1 and 2 * most > len(words) else None


def _why_not(name: str, same: Sequence[Task]) -> str:
    if same:
        return f"has the prompt of {len(same)} tasks; give the log their ids"
    hint = "; if ids carry a sample number, strip it with --group" if name[-1:].isdigit() else ""
    return f"is not among the tasks given{hint}"


# The log itself, and its reading.

if TYPE_CHECKING:
    import pandas as pd

CODE_FORMATS = ("human-eval", "evalplus", "lm-eval code")
TOLERATED = 0.05
"""The share of a log's labels that our key may disagree with, before there is a warning."""
logger = logging.getLogger("ratchet")

ByTask = Mapping[str, Sequence[Sample]]
"""Each task's samples as the log has them, before a key reads them."""


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    path: str
    format: str
    key: str
    verifier: str | None
    """Where the verdicts came from, or None if there are none."""
    tasks: dict[str, list[Logged]]
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that was read for each role."""
    filter: str | None = None
    compared: int = 0
    """Samples with both a label of the log's own and a gold answer."""
    disagreements: Sequence[Disagreement] = ()
    """Those of them on which the key and the gold answer contradict the label, which stands."""
    warning: str | None = None
    left_out: int = 0
    """Samples that the log itself marks as invalid."""
    name: str = "a log"
    """Of the model whose samples these are."""
    prices: Prices | None = None
    _about_key: Mapping[str, str] = field(default_factory=dict)
    _joined: Mapping[str, Task] = field(default_factory=dict)
    _prompts: Mapping[str, str | None] = field(default_factory=dict)
    _golds: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def _task(self, name: str) -> Task:
        """The one that it was joined to, or else one with what the log says of it."""
        return self._joined.get(name) or Task(
            self._prompts.get(name) or name.strip() or "?", id=name
        )

    def only(self, ids: Iterable[str]) -> "Log":
        """With these tasks alone, as when some choose a setting and the others test it."""
        wanted = list(ids)
        if unknown := [task for task in wanted if task not in self.tasks]:
            raise InputError(f"{self.path}: the log has no task {unknown[0]!r:.60}")
        return replace(self, tasks={task: self.tasks[task] for task in wanted})

    @cached_property
    def _as_model(self) -> LogModel:
        return LogModel(self.name, self.tasks, self.prices, self)

    @property
    def samples(self) -> int:
        return sum(map(len, self.tasks.values()))

    @cached_property
    def has_rewards(self) -> bool:
        return any(s.reward is not None for samples in self.tasks.values() for s in samples)

    @cached_property
    def has_tokens(self) -> bool:
        """Whether every sample has its count, but for requests that failed."""
        counted = (s for samples in self.tasks.values() for s in samples if s.finish != "error")
        return all(sample.tokens is not None for sample in counted)

    @cached_property
    def models(self) -> list[str]:
        return sorted({s.model for samples in self.tasks.values() for s in samples if s.model})

    @cached_property
    def conflicts(self) -> list[tuple[str, str]]:
        """(task, answer) where one answer was both accepted and refuted."""
        return _conflicts(self.tasks)

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [(task, *sample) for task, samples in self.tasks.items() for sample in samples]
        return pd.DataFrame(rows, columns=["task", *Logged._fields])

    def __repr__(self) -> str:
        return f"<Log {self.path}: {self.samples} {self.format} samples of {len(self.tasks)} tasks>"


def read_log(
    path: FilePath,
    *,
    key: Key | str | None = None,
    tasks: Iterable[Task] = (),
    group: str | None = None,
    columns: Given = None,
    filter: str | None = None,
    verdicts: FilePath | None = None,
    inputs: FilePath | None = None,
    model: str | Sequence[str] | None = None,
    decimal: str | None = None,
    name: str | None = None,
    prices: Sequence[float] | str | None = None,
) -> Log:
    """Read a log. A sample with no verdict is graded by its task in `tasks`, or by the log's gold.

    `group` is a regular expression that finds the task in a logged id, for logs that give every
    request an id of its own. `columns` names the column for a role, as in {"text": "code"}.
    `filter` is one of lm-eval's. `verdicts` is a file that maps each task to a list of verdicts,
    for a log that maps each to a list of replies. `inputs` is a log of written tests for the same
    tasks, whose calls are the shared inputs on which `commonest` compares programs. `model` picks
    one of several models' samples, or pools those of a list. `decimal` is as in `rt.tasks.load`.

    In a cascade or a calibration, the model goes by `name`: by default the logged one, or else the
    file's. `prices` are as in `rt.load`, and apply to the logged tokens, as replies.
    """
    priced = None if prices is None else Prices.of(prices)
    second = None if verdicts is None else Path(verdicts).expanduser()
    source = read_source(Path(path).expanduser(), columns, filter, second)
    by_task = _by_task(_of_models(path, source.samples, model), group)
    if not by_task:
        raise InputError(f"{path}: the log has no samples")
    if not any(s.text or s.finish != "stop" for samples in by_task.values() for s in samples):
        column = source.columns.get("text", "text")
        raise InputError(f"{path}: every reply in {column} is empty; give --columns text=COLUMN")
    listed = list(tasks) if inputs is None else _with_inputs(list(tasks), inputs, group)
    prompts = _prompts(by_task)
    joined = join(path, prompts, task_list(listed)) if listed else {}

    named = None if key is None else answers.resolve(key)
    if named:
        joined |= {at: t.with_key(named) for at, t in joined.items() if t.refutes_replies}

    golds = _golds(path, source, by_task, decimal, has_key=named is not None)
    firsts = list(map(hardest, golds.values()))
    usual = _usual_key(source, firsts)
    suited = dict(zip(golds, keys_for(usual, firsts), strict=True))
    labeller, labelled, used = Labeller(), {}, dict[Key, None]()
    for logged_id, samples in progress.bar("grading", by_task.items()):
        task = joined.get(logged_id)
        if named:
            reader = named
        elif task:
            reader = task.new_reader() if task.refutes_replies else answers.resolve(task.key)
        else:
            reader = suited[logged_id].key
        used[reader] = None
        known_as = task.id if task else logged_id
        labelled[known_as] = labeller.label(known_as, samples, reader, golds[logged_id], task)

    misread = _disagreement(labeller) or _right_but_unread(labelled)
    is_guessed = not (named or joined or source.format in CODE_FORMATS)
    about_key = key_warning(labeller.misreadings, is_named=not is_guessed)
    if is_guessed and _labels_see_more(usual, labeller, labelled):
        reader, labelled, about_key = by_labels(path, labelled)
        used, misread = {reader: None}, None
    keys = ", ".join(dict.fromkeys(map(name_of, used)))
    doubts = [source.warning, misread, about_key.get(MISREAD) or _nothing_right(labelled, labeller)]
    if warning := "; ".join(doubt for doubt in doubts if doubt):
        logger.warning("%s: %s", path, warning)
    return Log(
        path=str(path),
        format=source.format.removesuffix(" code"),
        key=keys,
        verifier="; ".join(labeller.sources) or None,
        tasks=labelled,
        columns=source.columns,
        filter=source.filter,
        compared=labeller.compared,
        disagreements=labeller.disagreements,
        warning=warning or None,
        left_out=len(source.left_out),
        name=name or _model_name(path, by_task),
        prices=priced,
        _about_key=about_key,
        _joined={task.id: task for task in joined.values()},
        _prompts=prompts,
        _golds=labeller.golds,
    )


def _model_name(path: FilePath, by_task: ByTask) -> str:
    logged = {sample.model for samples in by_task.values() for sample in samples} - {None}
    return str(logged.pop()) if len(logged) == 1 else Path(Path(path).name.removesuffix(".gz")).stem


def _of_models(
    path: object, samples: Iterable[Sample], wanted: str | Sequence[str] | None
) -> Iterator[Sample]:
    """Two models' samples are no one distribution, so they are pooled only on request."""
    named = {wanted} if isinstance(wanted, str) else set(wanted or ())
    seen: set[str | None] = set()
    for sample in samples:
        seen.add(sample.model)
        if not named or sample.model in named:
            yield sample
    models = sorted(filter(None, seen))
    listed = ", ".join(name[:60] for name in models[:20])
    if missing := named - seen:
        has = f"it has {listed}" if models else "it names none; give --columns model=COLUMN"
        raise InputError(f"{path}: no sample is from the model {min(missing)!r}; {has}")
    if not named and len(models) > 1:
        raise InputError(
            f"{path}: it has samples of {len(models)} models ({listed}); choose one with "
            "--log-model NAME (model= in Python), or give that several times to pool them"
        )


def _by_task(samples: Iterable[Sample], group: str | None) -> dict[str, list[Sample]]:
    by_task: dict[str, list[Sample]] = defaultdict(list)
    shared: dict[Sample, Sample] = {}  # so that a repeat takes no memory
    task_of = answers.pattern(group) if group else str
    for sample in samples:
        by_task[task_of(sample.task) or sample.task].append(shared.setdefault(sample, sample))
    return by_task


def _prompts(by_task: ByTask) -> dict[str, str | None]:
    return {name: samples[0].prompt for name, samples in by_task.items()}


def _with_inputs(tasks: list[Task], path: FilePath, group: str | None) -> list[Task]:
    if not any(isinstance(task.verify, UnitTests) for task in tasks):
        raise InputError(f"{path}: inputs are for programs, so give tasks that have tests")
    written = _by_task(read_source(Path(path).expanduser(), None, None, None).samples, group)
    by_id = {task.id: task for task in tasks}
    for name, task in join(path, _prompts(written), task_list(tasks)).items():
        if isinstance(task.verify, UnitTests):
            tests = replace(task.verify, inputs=[sample.text for sample in written[name]])
            grade = tests if task.grade == task.verify else task.grade
            by_id[task.id] = replace(task, verify=tests, grade=grade)
    return list(by_id.values())


def _golds(
    path: object,
    source: Source,
    by_task: ByTask,
    decimal: str | None,
    has_key: bool,
) -> dict[str, list[str]]:
    written = {task: _written_golds(path, task, samples) for task, samples in by_task.items()}
    cells = [
        source.gold_cells[g] for g in dict.fromkeys(written.values()) if g in source.gold_cells
    ]
    settled = read_golds(cells, decimal, source.names_gold, has_key)
    meant = {cell.golds: golds for cell, golds in zip(cells, settled, strict=True)}
    return {task: [*(meant.get(g) or map(final_answer, g))] for task, g in written.items()}


def _written_golds(path: object, task: str, samples: Sequence[Sample]) -> Golds:
    """Beside verdicts, an `answer` that varies within a task is what each reply gave."""
    given = {sample.golds for sample in samples} - {()}
    if len(given) > 1 and any(sample.verdict is None for sample in samples):
        raise InputError(f"{path}: task {task!r} has different gold answers: {sorted(given)[:2]}")
    return given.pop() if len(given) == 1 else ()


def _usual_key(source: Source, golds: Sequence[str | None]) -> Suited:
    if source.format in CODE_FORMATS:
        return Suited(answers.code, "the samples are programs")
    if not any(golds):
        return Suited(answers.exact, "whatever gave the verdicts may tell any two replies apart")
    suited = suited_key(golds)
    if source.format == "search-and-learn" and suited.key in (answers.number, answers.phrase):
        return Suited(answers.math, "the solutions box their answers")
    return suited


def _conflicts(labelled: Samples) -> list[tuple[str, str]]:
    found = []
    for task, samples in labelled.items():
        if accepted := {s.answer for s in samples if s.verdict}:
            both = {s.answer for s in samples if s.verdict is False and s.answer in accepted}
            found += [(task, answer) for answer in sorted(filter(None, both))]
    return found


def _labels_see_more(usual: Suited, labeller: Labeller, labelled: Samples) -> bool:
    """Whether the log's own labels are a better guide to the key than its gold answers are."""
    is_weak = usual.key in (answers.exact, answers.phrase)
    return AS_LOGGED in labeller.sources and (is_weak or bool(_conflicts(labelled)))


def _disagreement(labeller: Labeller) -> str | None:
    if len(labeller.disagreements) <= TOLERATED * labeller.compared:
        return None
    task, text, answer, gold, logged = labeller.disagreements[0]
    return (
        f"the key disagrees with {len(labeller.disagreements)} of the log's {labeller.compared} "
        f"labels: on task {task!r:.60}, {text[-80:]!r} is read as {answer!r:.60} against the gold "
        f"answer {gold!r:.60}, and labelled {'right' if logged else 'wrong'}; check --key"
    )


def _right_but_unread(labelled: Samples) -> str | None:
    """A search passes over a reply with no answer, whatever its label."""
    right = [(task, s) for task, samples in labelled.items() for s in samples if s.correct]
    unread = [(task, sample) for task, sample in right if sample.answer is None]
    if len(unread) <= TOLERATED * len(right):
        return None
    task, sample = unread[0]
    return (
        f"the key finds no answer in {len(unread)} of the {len(right)} samples labelled right, "
        f"such as {sample.text[-80:]!r} on task {task!r:.60}, so no policy can solve with them; "
        "check --key and --columns"
    )


def _nothing_right(labelled: Samples, labeller: Labeller) -> str | None:
    if not labeller.sources or any(s.correct for samples in labelled.values() for s in samples):
        return None
    task, (sample, *_) = next(iter(labelled.items()))
    return (
        f"no sample is right: on task {task!r:.60}, {sample.text[-80:]!r} is read as "
        f"{sample.answer!r:.60}; check --key and --columns"
    )
