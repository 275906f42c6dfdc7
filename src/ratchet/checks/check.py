"""Checks a set-up on a few tasks, before money is spent."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from ratchet.answers import WITHHELD, name_of, read
from ratchet.checks.verifier import (
    TASKS,
    Case,
    Finding,
    Findings,
    Measured,
    cases_of,
    finding,
    is_labelled,
    try_verifier,
)
from ratchet.draws.draw import Draw
from ratchet.draws.model import Model
from ratchet.draws.spending import Prices, money
from ratchet.draws.totals import Account, usage_of
from ratchet.errors import require_positive
from ratchet.experiment.config import describe
from ratchet.models.function import Generate, as_model
from ratchet.models.server.model import ServerModel
from ratchet.runtime.jobs import gather, run
from ratchet.search.limits import GENERATIONS_PER_CALL
from ratchet.tasks.golds import options_in
from ratchet.tasks.misreading import MISREAD, Read, key_warning, of_task
from ratchet.tasks.task import Task, task_list
from ratchet.verifiers.verdict import Verdict

GOLDS, FURTHER_DRAWS = 20, 4
MAY_ERR = ("gold answers", "wrong answers", "verdicts repeat", "one verdict an answer")


def check(
    model: Model | Generate,
    tasks: Task | Iterable[Task],
    *,
    draws: int = 8,
    calls: int = 6,
    seeds: int = 4,
    labelled: int = 40,
) -> Findings:
    """Draws afresh on the first four tasks, past any store, and tries the verifier.

    Where tasks have gold answers, it measures the verifier's errors. A judge, or any verifier that
    is seen to err, is tried on `labelled` tasks, with four draws each. In a cascade, each model is
    checked.
    """
    require_positive(draws=draws, calls=calls, seeds=seeds, labelled=labelled)
    model, listed = as_model(model), task_list(tasks)
    sample = listed[:TASKS]
    trials = [_trial(entry, sample, draws) for entry in dict.fromkeys(model.entries)]
    drawn = [list(chain(*each)) for each in zip(*(trial.drawn for trial in trials), strict=True)]

    def of_each(findings_of: Callable[[_Trial], Iterable[Finding]]) -> Iterator[Finding]:
        for trial in trials:
            whose = f" ({trial.model.name})" * (len(trials) > 1)
            yield from (found._replace(check=found.check + whose) for found in findings_of(trial))

    findings = [*of_each(lambda trial: [Finding("prompt", "note", trial.prompt)])]
    findings += _reading(listed, calls)
    findings += of_each(lambda t: [*_replies(sample, t.drawn), _key_reads(sample, t.drawn)])
    start = time.perf_counter()
    verdicts: list[Verdict] = []
    declared = listed[0].traits.errors
    with Account() as account, model.verdicts.in_force():
        tried = list(try_verifier(listed[:GOLDS], drawn, verdicts))
        a_call = (time.perf_counter() - start) / (len(verdicts) or 1)
        known = dict(zip(sample, drawn, strict=True))
        errs = listed[0].traits.only_judges or any(map(_shows_an_error, tried))
        measured = run(_error_rates(model, [*filter(is_labelled, listed)][:labelled], known, errs))
    findings += map(_excused, tried) if declared else tried
    findings += measured.findings(declared) if measured else ()
    findings += of_each(lambda t: [_time(len(listed), t.a_draw, a_call, calls, seeds)])

    def bill(trial: _Trial) -> Iterator[Finding]:
        if isinstance(trial.model, ServerModel) or trial.model.prices or account.judged.money:
            yield _bill(trial.model, listed, trial.drawn, account.a_judgement, calls, seeds)

    findings += of_each(bill)
    return Findings(findings, describe(model, listed), measured.settings if measured else {})


class _Trial(NamedTuple):
    model: Model
    drawn: list[list[Draw]]
    a_draw: float
    """Seconds."""
    prompt: str


def _trial(model: Model, tasks: Sequence[Task], draws: int) -> _Trial:
    first = model.query(tasks[0])
    model.render(first)  # which loads the model, before the clock
    start = time.perf_counter()
    drawn = run(gather(_fresh(model, task, draws) for task in tasks))
    a_draw = (time.perf_counter() - start) / (draws * len(tasks))
    rendered = model.render(first).text  # a server has now shown how it takes a prefill
    return _Trial(model, drawn, a_draw, rendered)


async def _fresh(model: Model, task: Task, draws: int) -> list[Draw]:
    query = model.query(task)
    return await gather(model.generate(query, 0, index) for index in range(draws))


async def _error_rates(
    model: Model, tasks: Sequence[Task], known: Mapping[Task, list[Draw]], errs: bool
) -> Measured | None:
    """`known` has the draws so far. More are made only if the verifier may err."""

    async def cases(some: Sequence[Task]) -> list[Case]:
        new = [task for task in some if task not in known]
        more = await gather(_fresh(model, task, FURTHER_DRAWS) for task in new)
        drawn = {**known, **dict(zip(new, more, strict=True))}
        return await cases_of(some, [drawn[task] for task in some])

    if not tasks:
        return None
    if errs:
        return Measured(await cases(tasks))
    first = await cases(tasks[:TASKS])
    return Measured(first + await cases(tasks[TASKS:]) if Measured(first).errs else first)


def _shows_an_error(found: Finding) -> bool:
    return found.check in MAY_ERR and found.status == "problem"


def _excused(found: Finding) -> Finding:
    """A verifier that is declared to err may do so."""
    if _shows_an_error(found):
        return Finding(found.check, "note", found.detail.partition(";")[0])
    return found


def _time(tasks: int, a_draw: float, a_call: float, calls: int, seeds: int) -> Finding:
    seconds = tasks * calls * (a_draw + a_call)
    estimate = (
        f"{a_draw:.2g} s a draw and {a_call:.2g} s a verifier call: up to about "
        f"{_duration(seconds)} for best-of-{calls} on {tasks} tasks, and "
        f"{_duration(seconds * seeds)} an arm at {seeds} seeds, before redraws"
    )
    return Finding("time", "note", estimate)


def _bill(
    model: Model,
    tasks: Sequence[Task],
    drawn: list[list[Draw]],
    a_call: float,
    calls: int,
    seeds: int,
) -> Finding:
    """The prompts that were tried stand for the others in proportion to their length."""
    counted = [
        (task, usage)
        for task, each in zip(tasks, drawn, strict=False)
        for draw in each
        if (usage := usage_of([draw])).prompt
    ]
    if not counted:
        return Finding("bill", "note", "unknown: the model reports no prompt and reply tokens")
    lengths = [len(task.transcript) for task, _ in counted]
    prompt = fmean(usage.prompt or 0 for _, usage in counted)
    reply = fmean(usage.output for _, usage in counted)
    prompt *= fmean(len(task.transcript) for task in tasks) / fmean(lengths)
    said = f"about {prompt:,.0f} prompt and {reply:,.0f} reply and reasoning tokens a draw"
    if model.billed and not model.prices:
        return Finding("bill", "note", f"{said}; --prices turns that into money")
    if math.isnan(a_call):
        return Finding("bill", "note", f"{said}; the bill also needs --judge-prices")
    if a_call:
        said += f", and {money(a_call)} for its judging"
    a_pass = ((model.prices or Prices(0, 0)).cost(prompt, reply) + a_call) * len(tasks)
    return Finding(
        "bill",
        "note",
        f"{said}: {money(a_pass)} for one draw on each of {len(tasks)} tasks, up to "
        f"{money(a_pass * calls)} for best-of-{calls}, and {money(a_pass * calls * seeds)} an arm "
        f"at {seeds} seeds; redraws can cost up to {GENERATIONS_PER_CALL} times that, unless "
        "--total-cost, --tokens or --patience bounds them",
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _reading(tasks: Sequence[Task], calls: int) -> Iterator[Finding]:
    first = tasks[0]
    gold = "none" if first.answer is None else f"{first.answer!r}, read as {first.gold!r}"
    yield Finding("gold answer", "note", gold)
    said = f"{name_of(first.key).replace('_', '-')}, since {first.why_key}"
    if first.refutes_replies:
        said = f"exact, since you named none; for grading and votes, {said}"
    yield Finding("key", "note", said)
    if few := sum((options_in(task) or math.inf) <= calls for task in tasks):
        said = f"{calls} calls can try every option of {few} of {len(tasks)} tasks"
        yield Finding("options", "note", f"{said}, so compare models or prompts at one call")


def _replies(tasks: Sequence[Task], drawn: list[list[Draw]]) -> Iterator[Finding]:
    varied = sum(len({draw.text for draw in each}) > 1 for each in drawn)
    cure = "the model may not be sampling: check the temperature, and any server's top-k and seeds"
    yield finding("sampling", varied > 0, f"replies varied on {varied} of {len(drawn)} tasks", cure)
    replies = [(task, draw) for task, each in zip(tasks, drawn, strict=True) for draw in each]
    blank = [d for t, d in replies if read(t.search_reader, d.text, d.finish) is None]
    total = len(replies)
    withheld = [name for name in WITHHELD if any(draw.finish == name for draw in blank)]
    thought = any(draw.has_thought for draw in blank)
    more_room = "thinking used the limit, so " * thought + "raise --max-tokens"
    faults = (t.form.read(d.text).fault for t, d in replies if t.form)
    why_blank = next(filter(None, faults), "choose another --key, or ask for the answer's format")
    for check, finish, cure in (
        ("truncated", "length", more_room),
        ("unanswered", "stop", why_blank),
        ("errors", "error", "see the cause"),
        *((name, name, "the server withheld them") for name in withheld),
    ):
        found = [draw.text for draw in blank if draw.finish == finish]
        example = f", such as {found[0][-120:]!r}" if found else ""
        yield finding(
            check, len(found) <= total // 10, f"{len(found)} of {total} replies{example}", cure
        )


def _key_reads(tasks: Sequence[Task], drawn: list[list[Draw]]) -> Finding:
    """Replies with no answer have a finding of their own."""
    found = []
    for task, each in zip(tasks, drawn, strict=True):
        ended = [Read(d.text, task.search_reader(d.text)) for d in each if d.finish == "stop"]
        found.append(of_task(task, (reply for reply in ended if reply.answer is not None)))
    warning = key_warning(found).get(MISREAD)
    fine = "few of the wrong replies, or none, contain the gold answer"
    return Finding("misread", "problem" if warning else "ok", warning or fine)
