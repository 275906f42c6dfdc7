"""How a search's CPU time grows with its verifier calls, for each built-in policy.

Every answer is wrong, so each search spends its whole budget. Ten times the calls should take ten
times the time. A policy with a pool is given one as large as its calls.

    python benchmarks/scaling.py
    python benchmarks/scaling.py --calls 1000 --repeats 1 --policies tree best-first
    python benchmarks/scaling.py --model FOLDER --policies tree
"""

import argparse
import gc
import math
import random
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import ratchet as rt
from ratchet.constraints import Range
from ratchet.constraints.ratchet import Ratchet
from ratchet.draws.model import Model
from ratchet.models.function import as_model
from ratchet.policies.choosing import BUILT_IN
from ratchet.policies.policy import Policy
from ratchet.runtime.jobs import run
from ratchet.sampler.tree import Network
from ratchet.search.limits import Budget
from ratchet.search.search import run_search

PROMPT = "Guess."
STEP = 10
SECONDS_PER_CALL = 0.001
"""No further seed is begun once the larger searches have taken this long in all."""
ANSWERS_PER_CALL = 10
"""Of the larger search. Both searches have the same table."""


class Work(NamedTuple):
    model: Callable[[], Model]
    """Gives one that has computed and stored nothing."""
    key: str
    highest: int | None = None
    """An enforced bound on the answer."""


class Cost(NamedTuple):
    seconds: float
    generations: int
    tokens: int


class Growth(NamedTuple):
    """The seconds of the larger search, and each of its costs over the smaller one's."""

    seconds: float
    time: float
    generations: float
    tokens: float


@cache
def spelt_table(size: int, exponent: float) -> Network:
    """The answer of rank r has weight r ** -exponent. Spelling it is no part of a search's time."""
    ranked = random.Random(0).sample(range(size, 2 * size), size)
    model = rt.TableModel({f"{answer}!": rank**-exponent for rank, answer in enumerate(ranked, 1)})
    model(PROMPT)
    gc.freeze()
    return model.engine.tree.network


def table(size: int, exponent: float) -> Model:
    model = rt.TableModel({})
    model.engine.tree.network = spelt_table(size, exponent)
    return model


def local(name: str) -> Model:
    model = rt.load(name, temperature=1, max_tokens=6)
    model("?")  # loads the weights
    return model


def tables(size: int) -> dict[str, Work]:
    uniform, zipf = partial(table, size, 0), partial(table, size, 1)
    return {
        "uniform": Work(uniform, "number"),
        "Zipf, key settles": Work(zipf, "leading-number"),
        "Zipf, constraint": Work(zipf, "number", 19 * size // 10),
        "uniform, key settles, constraint": Work(uniform, "leading-number", 19 * size // 10),
    }


def cost_of(model: Model, work: Work, policy: Policy, calls: int, seed: int) -> Cost:
    task = rt.Task(
        PROMPT,
        key=work.key,
        verify=lambda reply: False,
        reward=lambda reply: sum(reply.encode()),
        step=lambda reply: True,
    )
    enforced = Ratchet()
    if work.highest:
        enforced.require(Range(high=work.highest))
    parts = [lambda search: search.constrain(enforced)] if work.highest else []
    budget = Budget.of(calls=calls, pool=calls)
    began = time.process_time()
    receipt = run(run_search(model, task, policy.function, policy.name, budget, seed, parts=parts))
    seconds = time.process_time() - began
    if receipt.error:
        raise SystemExit(f"{policy.name}: {receipt.error}")
    return Cost(seconds, receipt.generations, receipt.model_tokens)


def on_new_model(work: Work, policy: Policy, calls: int, seed: int) -> Cost:
    gc.collect()
    return cost_of(work.model(), work, policy, calls, seed)


def on_function(policy: Policy, calls: int, seed: int) -> Cost:
    """Its `tokens` are the characters of all the prompts that it sent."""
    stream, lengths = random.Random(seed), []

    def generate(prompt: str) -> str:
        lengths.append(len(prompt))
        return str(stream.randrange(10**5, 10**6))

    work = Work(partial(as_model, generate), "number")
    return on_new_model(work, policy, calls, seed)._replace(tokens=sum(lengths))


def growth(measure: Callable[[int, int], Cost], calls: int, repeats: int) -> Growth:
    """Medians over seeds. A slow search gets fewer of them."""
    ratios: list[list[float]] = []
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < SECONDS_PER_CALL * STEP * calls:
        small, large = (measure(n, len(seconds)) for n in (calls, STEP * calls))
        ratios.append([b / a if a else math.nan for a, b in zip(small, large, strict=True)])
        seconds.append(large.seconds)
    return Growth(statistics.median(seconds), *map(statistics.median, zip(*ratios, strict=True)))


def cell(found: Growth) -> str:
    if math.isnan(found.generations):
        return "no answer in the smaller search"
    has_redraws = found.generations > 1.05 * STEP
    redraws = f"; {found.generations:.1f}× the draws" if has_redraws else ""
    return f"{found.time:.1f}× ({found.seconds:.2f} s{redraws})"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=100, help="of the smaller search")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--policies", nargs="+", choices=BUILT_IN, default=list(BUILT_IN))
    parser.add_argument("--model", help="a local model, in place of the tables")
    given = parser.parse_args()
    works = tables(ANSWERS_PER_CALL * STEP * given.calls)
    if given.model:
        works = {given.model: Work(partial(local, given.model), "text")}
    policies = [BUILT_IN[name] for name in given.policies]
    measured = partial(growth, calls=given.calls, repeats=given.repeats)

    print(f"CPU time at {STEP * given.calls:,} calls over that at {given.calls:,}.")
    print_head("policy", *works)
    for policy in (policy for policy in policies if not policy.live):
        cells = [cell(measured(partial(on_new_model, work, policy))) for work in works.values()]
        print_row(policy.name, *cells)

    if lengthening := [policy for policy in policies if policy.live]:
        print_head("policy that lengthens the prompt", "time", "characters sent", "time for each")
    for policy in lengthening:
        found = measured(partial(on_function, policy))
        each = found.time / found.tokens
        print_row(policy.name, cell(found), f"{found.tokens:.0f}×", f"{each:.2f}×")


if __name__ == "__main__":
    main()
