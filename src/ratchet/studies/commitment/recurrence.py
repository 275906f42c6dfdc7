"""What extra passes through the same layers do when nothing narrows them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ratchet import display
from ratchet.display.result import Charts, Result, Tables, records
from ratchet.display.tables import fill, table
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment.setup import describe
from ratchet.models.local.backend import require_mlx
from ratchet.models.local.model import LocalModel, Text
from ratchet.runtime import progress
from ratchet.sampler.tree import Floats
from ratchet.stats.intervals import wilson
from ratchet.tasks.task import Task, task_list

UNRELATED = [
    "Name a river in South America.",
    "Write one line of a poem about snow.",
    "How do I boil an egg?",
    "Translate 'good morning' into French.",
    "Who wrote Hamlet?",
    "Why is the sky blue?",
    "Suggest a name for a cat.",
    "What does a compiler do?",
]
COSINES = {
    "cosine": "same prompt, raw",
    "centred": "same prompt, centred",
    "control": "unrelated, raw",
    "control_centred": "unrelated, centred",
}


@dataclass(frozen=True, repr=False)
class Recurrence(Result):
    """A row for each pass, measured at the prompt's last position and averaged over tasks.

    `cosine` is between the block's input and output, which from pass 2 are consecutive passes.
    `centred` first takes away the mean over prompts. `control` and `control_centred` set a task
    against unrelated prompts. `step` is the length of the move, `norm` that of the state, and
    `shift` the total variation of the next token's distribution from the pass before. `accuracy`
    is the share of tasks on which every token of the gold answer is the likeliest.
    """

    passes: pd.DataFrame
    setup: dict[str, Any]

    question = "What do extra passes through the same layers do?"

    @property
    def frame(self) -> pd.DataFrame:
        return self.passes

    @property
    def headline(self) -> str:
        first, last = self.passes.iloc[[0, -1]].to_dict("records")
        shrinks = "shrinks" if last["step"] < first["step"] / 2 else "does not die away"
        return fill(
            "From pass {0[pass]:.0f} to pass {1[pass]:.0f}, the share of right answers goes from "
            "{0[accuracy]:.0%} to {1[accuracy]:.0%}, and the size of each change {2}: from "
            "{0[step]:.3g} to {1[step]:.3g}.",
            first,
            last,
            shrinks,
        )

    @property
    def notes(self) -> list[str]:
        start, end = self.setup["layers"]
        centring = "Centred is with the mean over all prompts taken away. Raw is without."
        return [f"Layers {start} to {end - 1} are fed their own output. {centring}"]

    @property
    def tables(self) -> Tables:
        columns = {
            "pass": "{pass:.0f}",
            **{title: f"{{{name}:.4f}}" for name, title in COSINES.items()},
            "step": "{step:.0f}",
            "norm": "{norm:.0f}",
            "output shift": "{shift:.3f}",
            "accuracy (95% interval)": "{accuracy:.0%} ({low:.0%} to {high:.0%})",
        }
        return {"passes": table(self.passes, "Pass by pass", columns)}

    @property
    def charts(self) -> Charts:
        frame = self.passes.rename(columns=COSINES).melt(["pass"], list(COSINES.values()), "arm")
        titles = {"pass": "passes through the block", "value": "cosine"}
        caption = "Cosine between consecutive passes, against unrelated prompts as a control."
        return {"cosines": display.charts.lines(frame, titles, caption, percent=False)}

    def to_dict(self) -> dict[str, Any]:
        return {"passes": records(self.passes), "setup": self.setup}


def recurrence(
    model: Model, tasks: Iterable[Task], *, passes: int = 8, layers: tuple[int, int] | None = None
) -> Recurrence:
    """Feed `layers` (start, end; by default the middle four) their own output, 1…`passes` times."""
    require_positive(passes=passes)
    if not isinstance(model, LocalModel):
        raise InputError("recurrence needs the layers of a local model")
    listed = task_list(tasks)
    if any(task.answer is None for task in listed):
        raise InputError("recurrence needs a gold answer for every task")
    asked = [(task.transcript, task.prefill, task.answer) for task in listed]
    name = ["recurrence", asked, UNRELATED, passes, layers]
    found = model.remember(listed[0], name, partial(_measure, model, listed, passes, layers))
    return Recurrence(
        pd.DataFrame(found["passes"]), describe(model, listed, layers=found["layers"])
    )


def _measure(
    model: LocalModel, tasks: Sequence[Task], passes: int, layers: tuple[int, int] | None
) -> dict[str, Any]:
    require_mlx(model.name)
    from ratchet.models.local.networks import cpu
    from ratchet.models.local.networks.looped import looped

    network, tokenizer, _ = model.open()
    depth = len(network.layers)
    start, end = layers or (max(0, depth // 2 - 2), min(depth, depth // 2 + 2))
    if not 0 <= start < end <= depth:
        raise InputError(
            f"layers must be a start and an end from 0 to {depth}, not {start} and {end}"
        )
    if cpu.needs_help():
        cpu.speed_up(network)
    text = Text(tokenizer, model.identity)
    states, shifts, right = [], [], []
    for task in progress.bar("recurrence", [*tasks, *(Task(p, answer="") for p in UNRELATED)]):
        prompt = text.render(model.query(task)).tokens
        gold = tokenizer.encode(task.answer, add_special_tokens=False)
        before, after, logits = map(
            np.array, zip(*looped(network, prompt, gold, (start, end), passes), strict=True)
        )
        states.append((before, after))
        if task.answer:
            first = np.exp(logits[:, 0] - logits[:, 0].max(axis=1, keepdims=True))
            first /= first.sum(axis=1, keepdims=True)
            shifts.append(np.abs(np.diff(first, axis=0)).sum(axis=1) / 2)
            right.append((logits.argmax(axis=2) == gold).all(axis=1))
    every, n, rows = np.array(states, float), len(tasks), []  # (prompts, 2, passes, width)
    for k in range(passes):
        raw = every[:, :, k]
        centred = raw - raw.mean(axis=0)
        accuracy, low, high = wilson(float(np.array(right)[:, k].sum()), n)
        rows.append(
            {
                "pass": k + 1,
                "cosine": _cosine(raw[:n, 0], raw[:n, 1]),
                "centred": _cosine(centred[:n, 0], centred[:n, 1]),
                "control": _cosine(raw[:n, None, 1], raw[n:, 1]),
                "control_centred": _cosine(centred[:n, None, 1], centred[n:, 1]),
                "step": float(np.linalg.norm(raw[:n, 1] - raw[:n, 0], axis=-1).mean()),
                "norm": float(np.linalg.norm(raw[:n, 1], axis=-1).mean()),
                "shift": float(np.array(shifts)[:, k - 1].mean()) if k else None,
                "accuracy": accuracy,
                "low": low,
                "high": high,
            }
        )
    return {"layers": [start, end], "passes": rows}


def _cosine(a: Floats, b: Floats) -> float:
    products = (a * b).sum(axis=-1)
    return float(np.mean(products / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)))
