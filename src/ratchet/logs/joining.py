"""Finds the task that each of a log's tasks stands for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ratchet.errors import InputError
from ratchet.tasks.files import ROLES
from ratchet.tasks.task import Task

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
