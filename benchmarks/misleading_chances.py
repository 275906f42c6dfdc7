"""The default order of a shared total against turns, on made-up tasks whose chances mislead.

Each set has tasks with many right replies, none of them likely, beside tasks that look better.
"""

import random
from functools import partial
from statistics import fmean

import ratchet as rt

TASKS, SETS = 200, 10
TOTALS, RIGHT_SHARES = (100, 200, 400), (0.3, 0.6, 0.9)
MIXES = {
    "confidently wrong": ["wrong", "varied"],
    "confidently wrong, and all at the end": ["wrong", "varied"],
    "confidently wrong, or easy": ["wrong", "easy", "varied"],
    "one right reply in six, as the model says": ["honest", "varied"],
}


def replies(right_share: float, prompt: str) -> dict[str, float]:
    """A reply is right if it starts with "ok"."""
    luck, kind = random.Random(prompt), prompt.split()[0]
    if kind == "easy":
        return {"ok": 0.99, "no": 0.01}
    if kind == "wrong":
        return {f"no{n}": 0.2**n for n in range(12)}
    if kind == "honest":
        right = luck.randrange(6)
        return {f"{'ok' if n == right else 'no'}{n}": 1 + luck.random() / 100 for n in range(6)}
    return {f"{'ok' if luck.random() < right_share else 'no'}{n}": 1 for n in range(20)}


def share_of_turns(mix: str, right_share: float, total: int, seed: int) -> float:
    prompts = random.Random(seed).choices(MIXES[mix], k=TASKS)
    if mix.endswith("at the end"):
        prompts.sort()
    tasks = [
        rt.Task(f"{kind} {n} {seed}", verify=lambda reply: reply.startswith("ok"))
        for n, kind in enumerate(prompts)
    ]
    model = rt.TableModel(partial(replies, right_share))
    runs = rt.run(model, tasks, ["best-first", "best-first@turns"], total_calls=total)
    solved = runs.frame.groupby("arm")["solved"].sum()
    return float(solved["best-first"] / solved["best-first@turns"])


if __name__ == "__main__":
    print("| the other tasks are |", " | ".join(f"{total} calls" for total in TOTALS), "|")
    print("|---" * (1 + len(TOTALS)) + "|")
    for name in MIXES:
        cells = []
        for total in TOTALS:
            found = [
                [share_of_turns(name, right, total, seed) for seed in range(100, 100 + SETS)]
                for right in RIGHT_SHARES
            ]
            cells.append(f"{min(map(fmean, found)):.0%} ({min(map(min, found)):.0%})")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
