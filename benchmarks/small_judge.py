"""A real judge that errs: SmolLM2-1.7B, on SmolLM2-360M's answers to questions of fact.

`check` measures its errors on half of the questions, and the arms run on the other half. It writes
the tables that notebooks/confidence.ipynb shows. Run it with PYTHONPATH=notebooks.
"""

from dataclasses import replace

import pandas as pd
from model_files import LARGER, MODEL
from public_logs import ROOT, WORK
from studies.free_text import free_text

import ratchet as rt

DATA, STORE = ROOT / "reports" / "data", WORK / "draws"
QUESTIONS, CALLS, SEEDS = 100, 6, 2
QUESTION = "{prompt}\n\nProposed answer: {reply}\n\nIs that correct? Reply with yes or no."


def tables() -> dict[str, pd.DataFrame]:
    model, larger = rt.load(MODEL, store=STORE), rt.load(LARGER, store=STORE)
    judge = rt.verifiers.Judge(larger.using(temperature=0, max_tokens=3), QUESTION)
    tasks = [replace(task, verify=judge) for task in free_text(QUESTIONS)]
    first, second = tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]

    found = rt.check(model, first, draws=4, labelled=len(first))
    measured = found.frame.set_index("check").reindex(
        ["false refutations", "false accepts", "steadiness"]
    )
    arms = {
        "one draw": rt.Arm("vote", calls=1),
        "one draw of the judge's model": rt.Arm("vote", model=larger, calls=1),
        "vote": rt.Arm("vote"),
        "best-of-N": rt.Arm("iid"),
    }
    if found.error_rates:
        arms["surest"] = rt.Arm("surest", verify=rt.verifiers.Fallible(judge, **found.error_rates))
    runs = rt.run(model, second, arms, calls=CALLS, seeds=SEEDS)
    shown = ["arm", "rate", "low", "high", "wrong", "verifier_calls", "generations"]
    return {
        "judge-errors": measured["detail"].dropna().reset_index(),
        "judge-arms": runs.summary()[shown].assign(task_count=len(second)).round(5),
    }


if __name__ == "__main__":
    for title, table in tables().items():
        print(table.to_string(index=False))
        table.to_csv(DATA / f"{title}.csv", index=False)
