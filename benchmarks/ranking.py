"""best-first against i.i.d. on a server, and the server's distributions against the local ones.

Start `llama-server` on SmolLM2-360M-Instruct first; benchmarks/README.md says how.
"""

import argparse

import pandas as pd

import ratchet as rt

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ARMS, CALLS = ["iid", "best-first"], 6
COMPARED = 8


def task_sets():
    """Each with its number of seeds."""
    products = rt.tasks.load("multiplication:2x2", 320)
    return {
        "the A/B's products": (products[:160], 4),
        "other products": (products[160:], 2),
        "factoring": (rt.tasks.load("factoring:3", 160), 2),
    }


def gain(server, tasks, seeds):
    for task in tasks:  # one at a time, so that the server has the prompt in its cache
        rt.run(server, task, ARMS, calls=CALLS, seeds=seeds)
    runs = rt.run(server, tasks, ARMS, calls=CALLS, seeds=seeds)
    found = runs.compare("best-first", "iid")
    requests = runs.frame.groupby("arm")["generations"].mean()
    return {
        "tasks": len(tasks),
        "iid": f"{found.mean_b:.1%}",
        "best-first": f"{found.mean_a:.1%}",
        "points": f"{100 * found.delta:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})",
        "requests, iid": f"{requests['iid']:.2f}",
        "requests, best-first": f"{requests['best-first']:.2f}",
    }


def agreement(server, local, tasks):
    """How far any answer's two pairs of bounds lie apart, which is the quantisation's doing."""
    rows = []
    for there, here in zip(*(rt.distribution(m, tasks) for m in (server, local)), strict=True):
        gaps = [
            there.answers.get(answer, 0) - here.answers.get(answer, 0)
            for answer in {*there.answers, *here.answers}
        ]
        apart = max(0, max(gaps) - here.unexplored, -min(gaps) - there.unexplored)
        rows.append((there.unexplored, here.unexplored, max(map(abs, gaps)), apart))
    columns = ["unexplored, server", "unexplored, local", "largest gap", "beyond the bounds"]
    return pd.DataFrame(rows, columns=columns).agg(["mean", "max"]).round(4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--store", default="build/ranking", help="so that it resumes")
    options = parser.parse_args()
    server = rt.load(MODEL, server=options.server, store=options.store, concurrency=1)
    for name, (tasks, seeds) in task_sets().items():
        print(name, gain(server, tasks, seeds), flush=True)
    local = rt.load(MODEL, store=options.store)
    print(agreement(server, local, rt.tasks.load("multiplication:3x1", COMPARED)))


if __name__ == "__main__":
    main()
