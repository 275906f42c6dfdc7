"""What confinement costs: HumanEval's reference solutions, checked with it and without in turn."""

import argparse
import time

import ratchet as rt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", help="HumanEval.jsonl.gz, from github.com/openai/human-eval")
    path = parser.parse_args().problems
    loaded = {way: rt.tasks.load(path, run_code=True, sandbox=way) for way in (False, True)}
    seconds, passed = dict.fromkeys(loaded, 0.0), dict.fromkeys(loaded, 0)
    for pair in zip(*loaded.values(), strict=True):
        for confined, task in zip(loaded, pair, strict=True):
            solution = task.data["prompt"] + task.data["canonical_solution"]
            began = time.perf_counter()
            passed[confined] += bool(task.verdict(solution))
            seconds[confined] += time.perf_counter() - began
    for confined, tasks in loaded.items():
        each, ratio = 1000 * seconds[confined] / len(tasks), seconds[confined] / seconds[False]
        how = "confined" if confined else "not confined"
        print(f"{how}: {passed[confined]} of {len(tasks)} pass, {each:.0f} ms each ({ratio:.2f}×)")


if __name__ == "__main__":
    main()
