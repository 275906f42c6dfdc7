"""Time and memory to solve one task from a store of 1 GB, each in a process of its own."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import ratchet as rt
from ratchet.draws.draw import Draw
from ratchet.draws.store_files import item_of, read_lines, slot_of, store_files

REPLY_BYTES, DRAWS = 2_000, 16
MEASURED = """
import json, resource, sys, time
began = time.perf_counter()
sys.path.insert(0, {here!r})
import large_store
large_store.{function}({folder!r})
print(json.dumps([time.perf_counter() - began, resource.getrusage(0).ru_maxrss]))
"""


def long_reply(prompt: str) -> str:
    return "word " * (REPLY_BYTES // 5) + "7"


def task(number: int) -> rt.Task:
    return rt.Task(f"Question {number}", answer="7", key="number")


def fill(folder: str, gigabytes: float) -> None:
    model = rt.load(long_reply, name="long", store=folder)
    for number in range(int(gigabytes * 1e9 / REPLY_BYTES / DRAWS)):
        query = model.query(task(number))
        for index in range(DRAWS):
            draw = Draw(long_reply(""))
            model.store.keep(query, (query.id, 0, index, ""), draw, model.render)


def solve_one(folder: str) -> None:
    model = rt.load(long_reply, name="long", store=folder)
    model.function = None  # so that a draw which the store lacks fails
    assert rt.solve(model, task(5)).accepted


def read_whole(folder: str) -> None:
    records = (record for path in store_files(Path(folder)) for _, record in read_lines(path))
    assert {slot_of(record): item_of(record) for record in records if "seed" in record}


def measure(function: str, folder: str) -> tuple[float, float]:
    """Seconds, with imports, and megabytes at the peak."""
    program = MEASURED.format(here=str(Path(__file__).parent), function=function, folder=folder)
    ended = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    seconds, peak = json.loads(ended.stdout)
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    with tempfile.TemporaryDirectory() as folder:
        fill(folder, parser.parse_args().gigabytes)
        whole = measure("read_whole", folder)
        rows = {"Reading every draw into memory": whole}
        rows |= {
            f"One task, {n} opening": measure("solve_one", folder) for n in ("first", "second")
        }
        index = sum(path.stat().st_size for path in Path(folder).glob("*.sqlite"))
    print("| work | seconds | peak, MB | share of reading it all |\n|---|---|---|---|")
    for name, (seconds, peak) in rows.items():
        shares = f"{seconds / whole[0]:.0%} of the time, {peak / whole[1]:.0%} of the memory"
        print(f"| {name} | {seconds:.1f} | {peak:,.0f} | {shares} |")
    print(f"\nThe index takes {index / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
