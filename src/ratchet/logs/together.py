"""The tasks on which several models' logs can be played together."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ratchet.answers.key import Key
from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.logs.log import TOLERATED, Log
from ratchet.logs.log_model import LogModel
from ratchet.logs.playback import logged_verifier
from ratchet.tasks.task import Task

logger = logging.getLogger("ratchet")


def logs_in(models: Iterable[Model]) -> list[Log]:
    entries = [entry for model in models for entry in model.entries]
    if live := [entry.name for entry in entries if not isinstance(entry, LogModel)]:
        raise InputError(f"a replay takes logs alone, and {live[0]} is a live model; use rt.run")
    return list(dict.fromkeys(entry.log for entry in entries if isinstance(entry, LogModel)))


def shared_tasks(logs: Sequence[Log]) -> list[Task]:
    """Those that every log has. Each reads and grades a reply as its log did."""
    _require_alike(logs)
    first = logs[0]
    ids = [task for task in first.tasks if all(task in log.tasks for log in logs)]
    if not ids:
        examples = "; ".join(f"{log.path} has {next(iter(log.tasks))!r:.40}" for log in logs)
        raise InputError(f"the logs have no task in common: {examples}")
    if left_out := len({task for log in logs for task in log.tasks}) - len(ids):
        logger.warning("%d tasks are left out, since not every log has them", left_out)
    _require_same_tasks(logs, ids)
    return [_task(logs, name) for name in ids]


def _require_alike(logs: Sequence[Log]) -> None:
    first, names = logs[0], [log.name for log in logs]
    for log in logs:
        if names.count(log.name) > 1:
            raise InputError(f"two logs are both of {log.name!r}; give each its own name= (--name)")
        if log.verifier is None:
            raise InputError(f"{log.path}: the log has no verdicts or gold answers; give --tasks")
        if set(log.key.split(", ")) != set(first.key.split(", ")):
            raise InputError(
                f"{first.path} was read with the key {first.key}, and {log.path} with {log.key}, "
                "so their answers cannot vote together; name one --key"
            )


def _require_same_tasks(logs: Sequence[Log], ids: Sequence[str]) -> None:
    """Logs that number their tasks differently would be joined wrongly, with no other sign."""

    def right(log: Log, task: str) -> set[str | None]:
        return {sample.answer for sample in log.tasks[task] if sample.correct}

    def wrong(log: Log, task: str) -> set[str | None]:
        return {s.answer for s in log.tasks[task] if s.correct is False} - right(log, task)

    first = logs[0]
    for log in logs[1:]:
        odd = [
            task
            for task in ids
            if right(first, task) & wrong(log, task)
            or wrong(first, task) & right(log, task)
            or _differ(first._golds.get(task), log._golds.get(task))
        ]
        if len(odd) > TOLERATED * len(ids):
            raise InputError(
                f"{first.path} and {log.path} disagree on the right answer to {len(odd)} of "
                f"{len(ids)} tasks, such as {odd[0]!r:.60}; their ids must name the same tasks"
            )


def _differ(a: frozenset[str] | None, b: frozenset[str] | None) -> bool:
    return bool(a and b and not a & b)


def _task(logs: Sequence[Log], name: str) -> Task:
    """A reply that the logs grade both ways counts as wrong."""
    asked = logs[0]._task(name)
    samples = {sample for log in logs for sample in log.tasks[name] if sample.answer is not None}
    answers = {sample.text: sample.answer for sample in samples}
    truths: dict[str, bool] = {sample.text: True for sample in samples if sample.correct}
    truths |= {sample.text: False for sample in samples if sample.correct is False}

    def as_logged(text: str) -> str | None:
        return answers.get(text)

    def grade(text: str) -> bool | None:
        return truths.get(text)

    key: Key = (asked.refutes_replies and asked._suited) or as_logged
    return replace(
        asked,
        id=name,
        key=key,
        verify=logged_verifier(asked),
        grade=grade,
        answer=None,
        schema=None,  # the logs have read their replies already
        tools=(),
        _suited=None,
    )
