"""How time and memory grow with ten times the input, for each file reader and each key."""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

import ratchet as rt

ROWS, CHARACTERS = 2_000, 20_000
FILLERS = [" ", "\n", "*", "1", "1,", "$", "\\(", "<answer>", "Answer: ", "\\boxed{1} ", "```\n"]
FILLERS += [
    "<think>",
    "<|a|>",
    '{"a":',
    "*a* ",
    "> ",
    "#\n",
    "|a|\n|-|\n",
    "A ",
    "def f(:\n",
    "²",
    "`",
    ': "',
    "\\boxed{",
]
WORKING = "Since 0 < x[i], it's \\[ \\frac{a}{b} = 3 \\], and the answer is at least 3.\n"
REASONED = {"in tags": "<think>{}</think>So 4.", "that a template opened": "{}</think>So 4."}


def tasks(rows: int) -> pd.DataFrame:
    return pd.DataFrame(
        {"context": f"Story {i}. " * 9, "question": f"{i}?", "choices": ["x", "y"], "answer": i % 2}
        for i in range(rows)
    )


def replies(rows: int) -> dict[str, list[str]]:
    return {f"{i}?": [f"It is {i + n % 3}." for n in range(8)] for i in range(rows)}


def lists(rows: int) -> pd.DataFrame:
    return pd.DataFrame(
        {"prompt": task, "samples": texts, "correct": [True, False] * 4, "reward": [0.5] * 8}
        for task, texts in replies(rows).items()
    )


def write_lines(frame: pd.DataFrame, path: Path) -> None:
    frame.to_json(path, orient="records", lines=True)


def read_joined(path: Path) -> object:
    known = [rt.Task(prompt, answer="1") for prompt in pd.read_json(path, lines=True)["prompt"]]
    return rt.read_log(path, tasks=known)


READERS: dict[str, tuple[Callable[[int, Path], object], Callable[[Path], object]]] = {
    "tasks.jsonl": (lambda n, path: write_lines(tasks(n), path), rt.tasks.load),
    "tasks.tsv": (lambda n, path: tasks(n).to_csv(path, sep="\t"), rt.tasks.load),
    "tasks.parquet": (lambda n, path: tasks(n).to_parquet(path), rt.tasks.load),
    "tasks.xlsx": (lambda n, path: tasks(n).to_excel(path), rt.tasks.load),
    "lists.jsonl": (lambda n, path: write_lines(lists(n), path), rt.read_log),
    "joined-by-prompt.jsonl": (lambda n, path: write_lines(lists(n), path), read_joined),
    "keyed.json": (lambda n, path: path.write_text(json.dumps(replies(n))), rt.read_log),
}


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def peak(work: Callable[[], object]) -> int:
    """Of Python's own allocations."""
    tracemalloc.start()
    work()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def read_all(key: str, characters: int) -> None:
    for filler in FILLERS:
        padding = filler * (characters // len(filler))
        for reply in (f"The answer is{padding}?", f"```python\n{padding}x", padding):
            rt.answers.resolve(key)(reply)


def read_reasoned(layout: str, characters: int) -> None:
    reply = layout.format(WORKING * (characters // len(WORKING)))
    for _ in range(20):
        rt.answers.number(reply)


if __name__ == "__main__":
    print("| ten times the input | time | memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, read) in READERS.items():
            costs, path = [], Path(folder, name)
            for rows in (ROWS, 10 * ROWS):
                write(rows, path)
                costs.append((seconds(partial(read, path)), peak(partial(read, path))))
            (time_1, memory_1), (time_10, memory_10) = costs
            print(f"| {name} | {time_10 / time_1:.1f}× | {memory_10 / memory_1:.1f}× |", flush=True)
    for key in (name.replace("_", "-") for name in rt.answers.BY_NAME if name != "exact"):
        short, long = (seconds(partial(read_all, key, n)) for n in (CHARACTERS, 10 * CHARACTERS))
        print(f"| the key {key} | {long / short:.1f}× | |", flush=True)
    for name, layout in REASONED.items():
        short, long = (seconds(partial(read_reasoned, layout, n)) for n in (100_000, 1_000_000))
        print(f"| reasoning {name} | {long / short:.1f}× | |", flush=True)
