"""Does retrieving the relevant turns beat simply keeping the most recent ones?"""

import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from ratchet.display.browser import Searches
from ratchet.display.result import Charts, Result, Tables, records_by_arm
from ratchet.display.tables import RATE, fill, table
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment import charts
from ratchet.experiment.loop import run
from ratchet.experiment.plan import Arm
from ratchet.experiment.runs import Runs
from ratchet.experiment.setup import describe
from ratchet.models.function import Generate, as_model
from ratchet.policies import vote
from ratchet.search.search import Search
from ratchet.stats.comparison import (
    INCONCLUSIVE,
    Comparison,
    adjusted,
    answer,
    compare,
    comparison_table,
)
from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Task

# Retrieval of the earlier turns that bear on a question.


class Memory:
    """Earlier turns, ranked by BM25. `rt.solve` and `rt.Arm` put the best in the prompt."""

    def __init__(self, history: Iterable[str] = (), turns: int = 8) -> None:
        require_positive(turns=turns)
        self.history, self.turns = list(history), turns

    def add(self, turn: str) -> None:
        self.history.append(turn)

    def recall(self, question: str, turns: int | None = None) -> list[str]:
        """The most relevant turns, in the order they were said. The later turn wins a tie."""
        from rank_bm25 import BM25Plus

        if not self.history:
            return []
        index = BM25Plus([_terms(turn) or [""] for turn in self.history])
        scores = index.get_scores(_terms(question))
        ranked = sorted(range(len(scores)), key=lambda i: (-round(scores[i], 9), -i))
        return [self.history[i] for i in sorted(ranked[: turns or self.turns])]

    def remind(self, search: Search, question: str) -> None:
        """Start each round's prompt with the relevant turns, as many as a controller last chose."""
        prompt = search.prompt

        async def recall() -> None:
            chosen = search.decisions[-1].chosen if search.decisions else {}
            turns = self.recall(question, int(chosen.get("turns", self.turns)))
            search.prompt = with_turns(turns, prompt)

        search.before_round.append(recall)


def _terms(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def with_turns(turns: Sequence[str], question: str) -> str:
    return "\n- ".join(["Earlier I told you:", *turns]) + f"\n\n{question}" if turns else question


# Questions about a fact that was stated somewhere in a long conversation.

FACTS = [  # how it is stated, and a paraphrase that shares few of its words
    ("locker number", "the code for the cabinet at the gym"),
    ("room number", "the suite I sleep in"),
    ("bus number", "the line I ride to work"),
    ("flight number", "the plane I am booked on"),
    ("seat number", "the chair reserved for me"),
    ("ticket number", "the figure printed on my pass"),
    ("house number", "my street address"),
    ("order number", "the reference for my purchase"),
]
OTHERS = ["sister", "brother", "neighbour", "manager", "cousin"]
CHATTER = [
    "It rained {}.",
    "I cooked soup {}.",
    "The gym was crowded {}.",
    "I walked to work {}.",
    "I read in my room {}.",
    "The street was noisy {}.",
    "I cleaned the house {}.",
    "I could not sleep {}.",
]
DAYS = ["on Monday", "on Tuesday", "on Friday", "yesterday", "last week"]
PARAPHRASED, CORRECTED, DISTRACTORS = 1 / 3, 1 / 3, 1 / 4


def conversations(
    turns: int = 40, n: int = 48, *, seed: int = 0, pilot: bool = False
) -> list[Task]:
    """The fact stands at a random place in `data["history"]`, so recency can win.

    A third of the questions are paraphrased, a third of the facts are later corrected, and a
    quarter of the other turns are like facts about other things or people, so retrieval can lose.
    """
    if turns < 2:
        raise InputError(f"a history needs at least 2 turns, not {turns}")

    def make(stream: random.Random) -> Task:
        topic, paraphrase = stream.choice(FACTS)
        old, answer, *spare = stream.sample(range(100, 1000), 200)

        def filler() -> str:
            if stream.random() >= DISTRACTORS:
                return stream.choice(CHATTER).format(stream.choice(DAYS))
            other = stream.choice(FACTS)[0]
            whose = (
                f"My {stream.choice(OTHERS)}'s" if other == topic or stream.random() < 0.5 else "My"
            )
            return f"{whose} {other} is {stream.choice(spare)}."

        history = [filler() for _ in range(turns)]
        corrected, paraphrased = stream.random() < CORRECTED, stream.random() < PARAPHRASED
        places = sorted(stream.sample(range(turns), 1 + corrected))
        history[places[0]] = f"My {topic} is {old if corrected else answer}."
        if corrected:
            history[places[1]] = f"Correction: my {topic} has changed to {answer}."
        asked = paraphrase if paraphrased else f"my {topic}"
        return Task(
            f"What is {asked}? Reply with only the number.",
            id=f"{topic} {answer}",
            answer=str(answer),
            key="number",
            prefill="It is ",
            max_tokens=8,
            stop=(".", "\n"),
            data={"history": history, "corrected": corrected, "paraphrased": paraphrased},
        )

    return distinct(make, n, seed, pilot)


# The study.

FULL, BASELINE = "full_architecture", "long_context"
ARMS = ("stateless", BASELINE, FULL, "random")
COLUMNS = ["arm", "rate", "low", "high", "model_tokens"]
MIN_TASKS = 40
MEANINGS = {
    "stateless": "Sees the last turn alone.",
    BASELINE: "Sees the most recent turns.",
    FULL: "Sees the turns whose words best match the question.",
    "random": "Sees turns picked at random.",
}
BEYOND, WITHIN = "history beyond the window", "history within the window"


@dataclass(frozen=True, repr=False)
class Capability(Result):
    """The first regime carries the verdict."""

    regimes: dict[str, Runs]
    """The runs with the history beyond the window, and within it."""
    budgets: dict[str, int]
    """The turns that each arm may see."""
    setup: dict[str, Any]

    question = "Does retrieval beat keeping the most recent turns?"
    null = (
        "Under one budget of turns, the most relevant turns answer no more questions than the "
        "most recent."
    )

    @property
    def void(self) -> bool:
        return len({self.budgets[arm] for arm in ARMS[1:]}) > 1

    @cached_property
    def comparisons(self) -> dict[str, list[Comparison]]:
        """The full architecture against long context, then against the other arms. None if void."""
        if self.void:
            return {}
        return {regime: _against_full(runs) for regime, runs in self.regimes.items()}

    def judge(self, regime: str) -> tuple[str, str]:
        if self.void:
            budgets = ", ".join(f"{arm} {turns}" for arm, turns in self.budgets.items())
            return INCONCLUSIVE, f"void: the arms have unequal budgets of turns: {budgets}"
        primary = self.comparisons[regime][0]
        return primary.verdict, primary.reason

    @property
    def verdict(self) -> str:
        return self.judge(next(iter(self.regimes)))[0]

    @property
    def headline(self) -> str:
        if self.void:
            return f"{answer(INCONCLUSIVE, 'void')}: the arms may see unequal numbers of turns."
        regime, (found, *_) = next(iter(self.comparisons.items()))
        return fill(
            "{0}: with {1}, the most relevant turns answer {2.mean_a:.1%} of questions against "
            "{2.mean_b:.1%} for the most recent, a difference of {2.effect}.",
            answer(found.verdict, found.doubt),
            regime,
            found,
        )

    @property
    def notes(self) -> list[str]:
        said = "With {} ({} turns, of which an arm may see {}), {}: {}."
        turns, window = self.setup["turns"], self.setup["window"]
        regimes = [said.format(r, turns[r], window, *self.judge(r)) for r in self.regimes]
        return [*regimes, f"Null hypothesis: {self.null}"]

    @property
    def key(self) -> dict[str, str]:
        return MEANINGS

    @property
    def tables(self) -> Tables:
        columns = {
            "with": "{regime}",
            "arm": "{arm}",
            "answered (95% interval)": RATE,
            "model tokens": "{model_tokens:.0f}",
        }
        pairs = [(regime, c) for regime, found in self.comparisons.items() for c in found]
        labels = [f"{regime.split()[1]}: " for regime, _ in pairs]
        return {
            "regimes": table(self.frame, "Beyond the window, and within it", columns),
            "comparisons": comparison_table([c for _, c in pairs], "Paired comparisons", labels),
        }

    @property
    def charts(self) -> Charts:
        names = self.frame["regime"].str.split().str[1] + ": " + self.frame["arm"]
        return {} if self.void else {"rates": charts.rates(self.frame, names, ARMS)}

    @property
    def searches(self) -> list[Searches]:
        return [
            runs.searches[0]._replace(first=[BASELINE, FULL], note=f"With {regime}:")
            for regime, runs in self.regimes.items()
        ]

    @cached_property
    def frame(self) -> pd.DataFrame:
        frames = [runs.summary().assign(regime=regime) for regime, runs in self.regimes.items()]
        return pd.concat(frames, ignore_index=True)[["regime", *COLUMNS]]

    def to_dict(self) -> dict[str, Any]:
        regimes = {}
        for regime, runs in self.regimes.items():
            verdict, reason = self.judge(regime)
            regimes[regime] = {
                "verdict": verdict,
                "reason": reason,
                "arms": records_by_arm(runs.summary()[COLUMNS]),
                "comparisons": [found.figures for found in self.comparisons.get(regime, ())],
            }
        return {"verdict": self.verdict, "null": self.null, "regimes": regimes, "setup": self.setup}


def _against_full(runs: Runs) -> list[Comparison]:
    """The first stands alone, and Holm's method binds the rest."""
    plain = [
        compare(runs.side(FULL), runs.side(arm), (FULL, arm), bootstrap=True)
        for arm in (BASELINE, "random", "stateless")
    ]
    return [plain[0], *adjusted(plain)[1:]]


def capability(
    model: Model | Generate,
    *,
    history_turns: int = 40,
    window: int = 8,
    limit: int = 48,
    seeds: int = 4,
    seed: int = 0,
    budgets: Mapping[str, int] | None = None,
    executor: Executor | None = None,
) -> Capability:
    """Each arm sees `window` turns and gives one answer. `budgets` sets single arms' windows.

    Both regimes are run: the history asked for, and one on the other side of the window.
    """
    require_positive(history_turns=history_turns, window=window, seeds=seeds, **(budgets or {}))
    if limit < MIN_TASKS:
        raise InputError(f"the capability study needs at least {MIN_TASKS} tasks, not {limit}")
    if unknown := set(budgets or ()) - set(ARMS[1:]):
        raise InputError(f"a budget is for one of {', '.join(ARMS[1:])}, not {min(unknown)!r}")
    model = as_model(model)
    allowed = {"stateless": 1} | dict.fromkeys(ARMS[1:], window) | dict(budgets or {})
    if history_turns > window:
        lengths = {BEYOND: history_turns, WITHIN: window}
    else:
        lengths = {WITHIN: history_turns, BEYOND: 5 * window}
    arms, regimes = recall_arms(allowed), {}
    for regime, turns in lengths.items():
        tasks = conversations(turns, limit)
        regimes[regime] = run(
            model, tasks, arms, calls=1, generations=1, seeds=seeds, seed=seed, executor=executor
        )
    setup = describe(model, tasks, turns=lengths, window=window, seeds=seeds, seed=seed)
    return Capability(regimes, allowed, setup)


def recall_arms(budgets: Mapping[str, int]) -> dict[str, Arm]:
    """Each arm answers once, unverified, from the turns that its prompt shows."""
    choices = {FULL: _relevant, "random": _random}
    return {
        arm: Arm(vote, prompt=partial(_prompt, choose=choices.get(arm, _latest), turns=turns))
        for arm, turns in budgets.items()
    }


def _prompt(task: Task, choose: Callable[[Task, int], list[str]], turns: int) -> str:
    return with_turns(choose(task, turns), task.prompt)


def _relevant(task: Task, turns: int) -> list[str]:
    return Memory(task.data["history"], turns).recall(task.prompt)


def _random(task: Task, turns: int) -> list[str]:
    history = task.data["history"]
    places = random.Random(task.id).sample(range(len(history)), min(turns, len(history)))
    return [history[place] for place in sorted(places)]


def _latest(task: Task, turns: int) -> list[str]:
    return list(task.data["history"][-turns:]) if turns else []
