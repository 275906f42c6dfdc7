"""The explorer: ask anything, refute answers by hand, and watch the mass move."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any

from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.models.function import Generate, as_model
from ratchet.tasks.task import Task, task_list

TEMPERATURES = (0.3, 0.5, 0.7, 1.0, 1.3)


def explore(
    model: Model | Generate,
    tasks: Task | Iterable[Task] = (),
    temperatures: Sequence[float] = TEMPERATURES,
) -> Any:
    """A widget for JupyterLab, on any model. Pick one of `tasks`, or type a prompt.

    Its `task`, `frame` and `chart` are those on show, and wait for work that is under way.
    """
    if find_spec("ipywidgets") is None:
        raise InputError('the explorer needs an extra: pip install ".[notebooks]"')
    from ratchet.explorer.widget import Explorer

    given = [tasks] if isinstance(tasks, Task) else list(tasks)
    return Explorer(as_model(model), task_list(given) if given else [], temperatures)
