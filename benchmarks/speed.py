"""Times ratchet beside its peers in one run, and prints Markdown tables.

A peer that is not installed is named and left out. llama.cpp needs `llama-server` and
`llama-quantize` on PATH, or GGUF=file for the latter; batch_generate needs a system OpenBLAS on
Linux.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import model_files
import solving
from measuring import (
    BATCH,
    BUILD,
    CACHED,
    INSTALLED,
    LLAMA,
    OURS,
    PLAIN,
    Results,
    missing,
    print_header,
    print_row,
    with_range,
)

MAIN, UNQUANTISED, QUANTISED = "main", "1.7B, unquantised", "1.7B in 4 bits"
SLIDING, HYBRID = "gemma3-270m", "qwen3.5-0.8b"


class Entry(NamedTuple):
    contender: str
    repeats: int = 1
    subset: tuple[int, int] | None = None
    """The tasks and draws that it is timed on. Its time is scaled up to the whole."""
    model: str = MAIN
    cut: tuple[str, float] | None = None
    """A setting that cuts the tail of the distribution, and its value."""


class Work(NamedTuple):
    tasks: int
    draws: int
    entries: list[Entry]
    """Each one's time is given over that of the first."""
    length: int | None = None
    """Of a long reply, in tokens. Without it the tasks are short ones."""


def on_stand_in(model: str) -> Work:
    return Work(16, 64, [Entry(OURS, model=model), Entry(BATCH, subset=(2, 64), model=model)])


EIGHT = [Entry(OURS, 3), Entry(CACHED, 3), Entry(LLAMA), Entry(BATCH)]
EIGHT += [Entry(PLAIN, subset=(4, 8)), Entry(INSTALLED, subset=(1, 1))]
SIXTY_FOUR = [Entry(OURS, 3), Entry(CACHED, 3, (4, 64)), Entry(LLAMA, 1, (4, 64))]
SIXTY_FOUR += [Entry(BATCH, subset=(2, 64)), Entry(INSTALLED, subset=(1, 1))]
THOUSAND = [Entry(OURS, 3), Entry(CACHED, 3, (1, 256)), Entry(LLAMA, 1, (1, 256))]
CUTS = [Entry(OURS), Entry(OURS, cut=("top_p", 0.95)), Entry(OURS, cut=("top_k", 40))]
LONG = [Entry(OURS), Entry(CACHED), Entry(LLAMA, subset=(4, 16)), Entry(BATCH)]
BITS = [Entry(OURS, model=UNQUANTISED), Entry(OURS, model=QUANTISED)]

WORK = {
    "8": [Work(16, 8, EIGHT)],
    "64": [Work(16, 64, SIXTY_FOUR)],
    "1024": [Work(16, 1024, THOUSAND)],
    "scale": [Work(160, 8, [Entry(OURS)])],
    "top-p": [Work(8, 16, CUTS, length=100)],
    "long": [Work(8, 16, LONG, length=100)],
    "sliding": [on_stand_in(SLIDING)],
    "hybrid": [on_stand_in(HYBRID)],
    "4-bit": [Work(16, 8, BITS), Work(2, 8, BITS, length=40)],
}
ROWS = ["solving", *WORK, "calls"]


def folder_of(model: str, options: argparse.Namespace) -> Path:
    if model in (SLIDING, HYBRID):
        return model_files.stand_in(model)
    if options.stand_ins:
        shape = "smollm2-360m" if model == MAIN else "smollm2-1.7b"
        return model_files.stand_in(shape, 4 if model == QUANTISED else None)
    folder = model_files.real(options.model if model == MAIN else model_files.LARGER)
    return model_files.in_4_bits(folder) if model == QUANTISED else folder


def job_of(work: Work, entry: Entry, folder: Path) -> dict[str, Any]:
    tasks, draws = entry.subset or (work.tasks, work.draws)
    job = {"contender": entry.contender, "model": str(folder), "repeats": entry.repeats}
    job |= {"tasks": tasks, "draws": draws, "length": work.length}
    if entry.contender == LLAMA:
        job["gguf"] = str(model_files.gguf(folder))
    if entry.cut:
        job.update([entry.cut])
    return job


def name_of(entry: Entry) -> str:
    parts = [entry.contender]
    if entry.model != MAIN:
        parts.append(entry.model)
    if entry.cut:
        parts.append("{} {}".format(*entry.cut))
    return "; ".join(parts)


def notes_on(found: dict[str, Any], scale: float) -> str:
    notes = [f"{found['tokens'] * scale:,.0f} tokens"]
    notes += [f"{key} {found[key]}" for key in ("positions", "dtype", "slots") if key in found]
    return "; ".join(notes)


def report_work(row: str, work: Work, results: Results, options: argparse.Namespace) -> None:
    replies = f"replies of {work.length} tokens" if work.length else "short"
    label, first = f"{row}: {work.tasks} × {work.draws} {replies}", None
    for entry in work.entries:
        if entry.contender != OURS and entry.contender.startswith(tuple(options.skip)):
            continue
        if missing(entry.contender):
            print_row(label, name_of(entry), "not installed", *[""] * 5)
            continue
        job = job_of(work, entry, folder_of(entry.model, options))
        found = results.measure("contenders.py", **job)
        scale = work.tasks * work.draws / (job["tasks"] * job["draws"])
        seconds = [each * scale for each in found["seconds"]]
        first = first or median(seconds)
        timed_on = "{} × {}, scaled up".format(*entry.subset) if entry.subset else "all"
        cells = [timed_on, len(seconds), with_range(seconds), f"{median(seconds) / first:,.2f}"]
        print_row(
            label, name_of(entry), *cells, f"{found['gigabytes']:.1f}", notes_on(found, scale)
        )


def print_models(rows: Sequence[str], options: argparse.Namespace) -> None:
    if options.stand_ins:
        print("**Stand-ins:** every model is random weights in a published shape.")
    else:
        print(f"The model is {options.model}.")
        if "4-bit" in rows:
            print(f"The 1.7B is {model_files.LARGER}.")
        if {"sliding", "hybrid"} & set(rows):
            print(f"{SLIDING} and {HYBRID} are stand-ins: random weights in those shapes.")
    print(f"llama.cpp runs {os.environ.get('GGUF') or 'the same weights at Q8_0'}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = parser.add_mutually_exclusive_group()
    models.add_argument("--model", default=model_files.MODEL, help="a name or a folder")
    models.add_argument("--stand-ins", action="store_true", help="random weights for SmolLM2's")
    parser.add_argument("--work", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--skip", nargs="+", default=[], help="peers, by the start of their names")
    parser.add_argument("--resume", action="store_true", help="keep the last run's measurements")
    options = parser.parse_args()
    results = Results(BUILD / "bench.json", options.resume)
    print_models(options.work, options)

    if "solving" in options.work and options.stand_ins:
        print("`solving` is left out: it needs a real model, since random weights solve nothing.\n")
    elif "solving" in options.work:
        solving.report(results, options.model, skip=options.skip)

    if rows := [row for row in options.work if row in WORK]:
        columns = ["work", "sampler", "timed on", "runs", "seconds: median (range)"]
        print_header(*columns, "× the work's first", "peak GB", "notes")
        for row in rows:
            for work in WORK[row]:
                report_work(row, work, results, options)
        print()

    if "calls" in options.work:
        print(results.output("scaling.py"))


if __name__ == "__main__":
    main()
