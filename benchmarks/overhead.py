"""Ratchet's own CPU time and memory, on a model and a verifier that cost nothing.

    python benchmarks/overhead.py
    python benchmarks/overhead.py --against COMMIT --inspect PYTHON

`--against` measures an earlier commit in the same run. `--inspect` names the Python of an
environment that has inspect-ai. Each figure is the median of several new processes.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

from measuring import HERE, output_of, print_header, print_row

REPEATS = 3


def counting_model() -> Callable[[str], str]:
    numbers = count()
    return lambda prompt: str(next(numbers) % 7)


def searches(size: int, **limits: int) -> object:
    import ratchet as rt

    tasks = [rt.Task(f"Q{n}", answer=str(n % 5)) for n in range(size)]
    return rt.run(counting_model(), tasks, "rejection", **limits)


def under_a_total(size: int) -> None:
    searches(size, total_calls=2 * size)


def one_sample(size: int) -> None:
    """One draw and one check for each task, saved to a file, as an evaluation does."""
    with tempfile.TemporaryDirectory() as folder:
        searches(size, calls=1, generations=1).save(Path(folder, "runs.jsonl"))


def one_sample_in_inspect(size: int) -> None:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    def reply(*request: object) -> ModelOutput:
        output = ModelOutput.from_content("mockllm/model", model(""))
        output.usage = ModelUsage()  # or the mock would count the tokens itself
        return output

    model, samples = counting_model(), [Sample(f"Q{n}", target=str(n % 5)) for n in range(size)]
    with tempfile.TemporaryDirectory() as folder:
        mock = get_model("mockllm/model", custom_outputs=reply, memoize=False)
        task = inspect_ai.Task(samples, scorer=match())
        (log,) = inspect_ai.eval(task, mock, log_dir=folder, display="none")
    assert log.results.completed_samples == size, log.error


def surest(calls: int) -> None:
    """Every answer is new, and the verifier passes one in ten."""
    import ratchet as rt

    stream = random.Random(0)
    noisy = rt.verifiers.Fallible(
        lambda reply: stream.random() < 0.1, false_refute=0.1, false_accept=0.1
    )
    answers = count()
    task = rt.Task("Guess.", key="number", verify=noisy)
    receipt = rt.solve(lambda prompt: str(next(answers)), task, calls=calls, sure=0.9999)
    assert receipt.verifier_calls == calls


def reviews(size: int) -> None:
    import ratchet as rt

    with tempfile.TemporaryDirectory() as folder:
        person, model = rt.verifiers.Review(Path(folder, "sheet.csv")), counting_model()
        for n in range(size):
            assert rt.solve(model, rt.Task(f"Q{n}", verify=person)).status == "waiting"


def reasoning(kilobytes: int) -> None:
    """A hundred replies, each with so much inline reasoning."""
    import ratchet as rt

    thought = "So 12 times 12 is 144, and then I carry the one.\n" * (20 * kilobytes)
    for n in range(100):
        assert rt.answers.number(f"<think>{thought}</think>The answer is {n}.") == str(n)


def measure(work: str, size: int) -> dict[str, float]:
    """Return the CPU seconds, and the growth of the process's peak memory in KB."""

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1e3 if sys.platform == "darwin" else 1
        )

    globals()[work](10)  # finishes the imports
    before, start = peak(), time.process_time()
    globals()[work](size)
    return {"seconds": time.process_time() - start, "KB": peak() - before}


def measured(work: str, size: int, cost: str, source: Path, python: str = sys.executable) -> float:
    command = python, __file__, "--one", work, size
    runs = [output_of(*command, env={"PYTHONPATH": str(source)}) for _ in range(REPEATS)]
    return median(json.loads(run.splitlines()[-1])[cost] for run in runs)


def report(sources: dict[str, Path], inspect: str | None) -> None:
    print_header("work", *sources, *["ratio"] * (len(sources) > 1))
    for name, work, size, cost, unit in (
        ("ms for a search", "searches", 5_000, "seconds", 1e3),
        ("ms for a search under a total", "under_a_total", 5_000, "seconds", 1e3),
        ("KB for a search under a total", "under_a_total", 30_000, "KB", 1),
    ):
        each = [unit * measured(work, size, cost, source) / size for source in sources.values()]
        print_row(name, *(f"{x:.3g}" for x in each), *(f"{each[0] / x:.2f}" for x in each[1:]))

    print()
    print_header("ten times the work", *(f"{name}: seconds, ratio" for name in sources))
    for work, size in (
        ("under_a_total", 2_000),
        ("surest", 30),
        ("reviews", 30),
        ("reasoning", 10),
    ):
        pairs = [
            [measured(work, n, "seconds", s) for n in (size, 10 * size)] for s in sources.values()
        ]
        print_row(f"{work}, {size}", *(f"{a:.3g} and {b:.3g}, {b / a:.1f}×" for a, b in pairs))

    if inspect:
        size, source = 1_000, sources["now"]
        ours = measured("one_sample", size, "seconds", source)
        theirs = measured("one_sample_in_inspect", size, "seconds", source, inspect)
        print(f"\nms for a task: {ours:.3g}, against Inspect's {theirs:.3g} ({theirs / ours:.0f}×)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--inspect", metavar="PYTHON")
    parser.add_argument("--one", nargs=2, help="one measurement, such as: under_a_total 1000000")
    given = parser.parse_args()
    if given.one:
        return print(json.dumps(measure(given.one[0], int(given.one[1]))))
    with tempfile.TemporaryDirectory() as folder:
        sources = {"now": HERE.parent / "src"}
        if given.against:
            command = ["git", "archive", given.against, "src"]
            archive = subprocess.run(command, cwd=HERE.parent, capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            sources[given.against] = Path(folder, "src")
        report(sources, given.inspect)


if __name__ == "__main__":
    main()
