"""Replays published logs of strong models under every policy that needs no live model.

It writes a table of results, with each log's source and checksum, and keeps no log in the project.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from public_files import SOURCES, prepare

import ratchet as rt

ROOT = Path(__file__).parents[1]
TABLE, WORK = ROOT / "reports" / "data" / "public-logs.csv", ROOT / "build" / "public-logs"
CALLS, TIMEOUT = 6, 3
WITH_REWARDS = ["reward-first", "best", "weighted-vote"]

Files = Callable[[str], Path]


class Reading(NamedTuple):
    """A log, and one way to tell its answers apart."""

    model: str
    tasks: str
    answers: str
    log: Any
    sources: list[str]


def last_expression(reply: str) -> str | None:
    """What the authors' verifier reads: the last line, up to its equals sign."""
    last_line = reply.strip().rpartition("\n")[2].lower().replace("answer: ", "")
    expression = " ".join(last_line.partition("=")[0].split())
    return expression if re.search(r"\d *[-+*/)]", expression) else None


def game_of_24(files: Files) -> Iterator[Reading]:
    direct = rt.read_log(files("direct"), key="text")
    yield Reading("GPT-4", "Game of 24, direct", "text", direct, ["direct"])
    for answers, key in {"text": "text", "last expression": last_expression}.items():
        steps = rt.read_log(files("steps"), key=key)
        yield Reading("GPT-4", "Game of 24, step by step", answers, steps, ["steps"])


def math(files: Files) -> Iterator[Reading]:
    log = rt.read_log(files("math"), columns={"reward": "pred_score"})
    yield Reading("Qwen2.5-Math", "MATH", "boxed answer", log, ["math"])


def code(files: Files) -> Iterator[Reading]:
    """The log has no verdicts, so every program is run on HumanEval's tests."""
    tasks = []
    for task in rt.tasks.load(files("problems"), run_code=True):
        tests = replace(task.verify, timeout=TIMEOUT)
        tasks.append(replace(task, verify=tests, grade=task.grade and tests))
    log = rt.read_log(files("programs"), tasks=tasks, inputs=files("written tests"))

    # With no tasks behind a log, `commonest` runs no program, and counts syntax trees.
    labelled = files("programs").with_name("labelled programs.jsonl")
    log.frame[["task", "text", "correct"]].to_json(labelled, orient="records", lines=True)
    sources = ["programs", "problems"]
    yield Reading(
        "CodeGen-16B", "HumanEval", "syntax tree", rt.read_log(labelled, key="code"), sources
    )
    yield Reading("CodeGen-16B", "HumanEval", "outputs", log, [*sources, "written tests"])


LOGS = {"game24": game_of_24, "math": math, "code": code}


def arms_for(log: Any) -> dict[str, Any]:
    samples = min(map(len, log.tasks.values()))
    arms: dict[str, Any] = {name: name for name in ("iid", "iid-cached", "rejection")}
    for pool in sorted({min(20, samples), samples}):
        arms[f"commonest of {pool}"] = rt.Arm("commonest", pool=pool)
    arms |= {name: name for name in ("vote", "adaptive-vote")}
    if log.has_rewards:
        arms |= {name: rt.Arm(name, pool=samples) for name in WITH_REWARDS}
    return arms


def results(reading: Reading) -> Iterator[dict[str, Any]]:
    """A row for each policy. Its gain is over iid, with Holm's adjustment within the log."""
    found = rt.replay(reading.log, calls=CALLS, arms=arms_for(reading.log))
    gains = {gain.a: gain for gain in found.comparisons if gain.b == "iid"}
    of_the_log = {
        "model": reading.model,
        "tasks": reading.tasks,
        "answers": reading.answers,
        "task_count": len(reading.log.tasks),
        "samples": reading.log.samples,
        "pass_at_1": found.pass_at["1"],
        "among_wrong": found.peakedness.among_wrong.value,
        "repeats": found.repeats,
    }
    provenance = {
        "sources": " ".join(SOURCES[name].url for name in reading.sources),
        "sha256": " ".join(SOURCES[name].sha256 for name in reading.sources),
    }
    for policy, arm in found.arms.items():
        row = {name: arm.get(name, 0) for name in ("rate", "verifier_calls", "generations")}
        row |= {"program_runs": arm.get("program_runs", 0), "ran_out": arm["ran_out"]}
        if gain := gains.get(policy):
            verdict = found.verdict if gain is found.primary else gain.verdict
            row |= {"gain": gain.delta, "low": gain.low, "high": gain.high, "verdict": verdict}
        else:
            row |= dict.fromkeys(["gain", "low", "high", "verdict"])
        yield of_the_log | {"policy": policy} | row | provenance


def table(logs: list[str], folder: Path | None, work: Path) -> pd.DataFrame:
    files = partial(prepare, folder=folder, work=work)
    readings = (reading for name in logs for reading in LOGS[name](files))
    return pd.DataFrame(row for reading in readings for row in results(reading)).round(5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="has the files; by default they are downloaded")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--run-code", action="store_true", help="allow CodeGen's programs to run")
    parser.add_argument("--out", type=Path, help="by default, a run of all logs replaces the table")
    options = parser.parse_args()
    if "code" in options.logs and not options.run_code:
        parser.error("the code log runs model-written programs; give --run-code")
    measured = table(options.logs, options.folder, WORK)
    print(measured.drop(columns=["sources", "sha256"]).to_string(index=False))
    if out := options.out or (TABLE if set(options.logs) == set(LOGS) else None):
        out.parent.mkdir(parents=True, exist_ok=True)
        measured.to_csv(out, index=False)
