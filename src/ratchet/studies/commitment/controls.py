"""The commitment study's arms and claims."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, chain, product
from typing import NamedTuple

from ratchet.answers.figures import value_of
from ratchet.constraints import Constraint, Range, from_feedback
from ratchet.constraints.kinds import whole
from ratchet.constraints.ratchet import Commit
from ratchet.experiment.plan import Arm
from ratchet.policies import iid
from ratchet.policies.episode import Episode, Script, true_of
from ratchet.search.receipt import CHECKS, Receipt
from ratchet.search.search import Search
from ratchet.stats.comparison import Comparison
from ratchet.tasks.task import Task
from ratchet.verifiers.verdict import Verdict

# The commitment study's arms. The controls are built from what the real arm committed.

GENERATIONS_PER_PASS = 8
NEVER = 10**9
ARMS = {
    "real": "After each pass, the refutation and the verifier's hint are committed.",
    "vanilla": "One pass alone.",
    "depth_only": "As many passes, with nothing committed.",
    "shuffle": "The real arm's commitments, in another order.",
    "random": "Commitments picked at random from all tasks.",
    "oracle": "It is given the gold answer after the first pass.",
    "swapped": "Another task's commitments.",
    "delayed": "Its own commitments, each one pass late.",
    "exclusion_only": "Its own refutations, and no hints.",
}

Scripts = Mapping[tuple[str, int], Script]
"""What is committed after each pass, by task and seed."""


@dataclass(frozen=True)
class Hinting:
    task: Task
    kind = "the verifier's own, or else too high / too low against the gold answer"

    @property
    def workers(self) -> int:
        return getattr(self.task.verify, "workers", 1)

    def sees_only(self, key: object) -> bool:
        return not self.task.refutes_replies

    def __call__(self, reply: str) -> Verdict:
        verdict = self.task.verdict(reply)
        given, gold = value_of(self.task.reader(reply) or ""), value_of(self.task.gold or "")
        if verdict.outcome != "refuted" or verdict.feedback:
            return verdict
        if given is None or gold is None or given == gold:
            return verdict
        return Verdict("refuted", "too high" if given > gold else "too low")


def hinted_task(task: Task) -> Task:
    """A hint toward the gold answer is true only where that answer is the only right one."""
    return task if task.grade or task.answer is None else replace(task, verify=Hinting(task))


def real_arm(channel: str, passes: int) -> Arm:
    return Arm(Episode(channel), generations=GENERATIONS_PER_PASS * passes)


@dataclass(frozen=True)
class Scripted:
    """A policy: an episode that commits what its task's script says."""

    episode: Episode
    scripts: Scripts

    async def __call__(self, search: Search) -> None:
        script = self.scripts[search.task_id, search.seed]
        await replace(self.episode, script=script)(search)


def control_arms(
    channel: str, tasks: Sequence[Task], real: Mapping[str, Sequence[Receipt]], passes: int
) -> dict[str, Arm]:
    """`real` has the real arm's receipts, by channel."""
    places = {task.id: place for place, task in enumerate(tasks)}
    by_task = sorted(chain(*real.values()), key=lambda receipt: places[receipt.task])
    vocabulary = [c for receipt in by_task for step in script_of(receipt) for c in step]
    own = {(receipt.task, receipt.seed): script_of(receipt) for receipt in real[channel]}
    seeds = sorted({seed for _, seed in own})
    scripts: dict[str, dict[tuple[str, int], Script]] = {}
    for (place, task), seed in product(enumerate(tasks), seeds):
        stream = random.Random(f"{task.id}/{(channel, seed)}")
        others = (own[tasks[(place + n) % len(tasks)].id, seed] for n in range(1, len(tasks)))
        made = {
            "shuffle": _shuffled(own[task.id, seed], stream),
            "random": _random(own[task.id, seed], vocabulary, passes, stream),
            "oracle": [true_of(task.gold or "")],
            "swapped": next(filter(None, others), []),
        }
        for arm, script in made.items():
            scripts.setdefault(arm, {})[task.id, seed] = script

    arms = {"vanilla": Arm(iid, calls=1), "depth_only": Arm(iid)}
    base = real_arm(channel, passes)
    for arm, each in scripts.items():
        # A control's own refutations exclude nothing. Where the real arm won early and left a
        # short script, the shuffle goes on to learn as the real arm would have.
        policy = Scripted(Episode(channel, learn=arm == "shuffle"), each)
        arms[arm] = replace(base, policy=policy, confirm=NEVER)
    arms["delayed"] = replace(base, policy=Episode(channel, delay=1), confirm=NEVER)
    arms["exclusion_only"] = replace(base, policy=Episode(channel, feedback=False))
    return arms


def had_early(shuffle: Receipt, real: Receipt) -> list[bool]:
    """For each constraint dealt to the shuffle, whether the real arm learnt it only later."""
    learnt = {commit.constraint: passes for passes, commit in _by_pass(real)}
    dealt = [(passes, commit) for passes, commit in _by_pass(shuffle) if commit.source == "script"]
    return [passes < learnt[commit.constraint] for passes, commit in dealt]


def _by_pass(receipt: Receipt) -> list[tuple[int, Commit]]:
    """The commits that held, each with the number of passes before it."""
    passes = [0, *accumulate(event.outcome in CHECKS for event in receipt.events)]
    return [(passes[at], c) for at, c in receipt.commits if c and at < len(receipt.events)]


def script_of(receipt: Receipt) -> Script:
    """Commits made after the last pass conditioned nothing, and are left out."""
    steps: dict[int, list[Constraint]] = {}
    for at, commit in receipt.commits:
        if commit and commit.source != "requirement" and at < len(receipt.events):
            steps.setdefault(at, []).append(commit.constraint)
    return list(steps.values())


def _random(
    own: Script, vocabulary: list[Constraint], passes: int, stream: random.Random
) -> Script:
    sizes = [len(step) for step in own] or [1]
    steps = range(passes - 1 if vocabulary else 0)
    return [stream.choices(vocabulary, k=sizes[step % len(sizes)]) for step in steps]


def _shuffled(script: Script, stream: random.Random) -> Script:
    """The same number of constraints at each step, with at least one of them moved."""
    dealt = [constraint for step in script for constraint in step]
    while len(script) > 1:
        stream.shuffle(dealt)
        deck = iter(dealt)
        steps = [[next(deck) for _ in step] for step in script]
        if any({*new} != {*old} for new, old in zip(steps, script, strict=True)):
            return steps
    return script


# The obvious use of "too high" and "too low": halve the range, and ask no model.


@dataclass(frozen=True)
class Bisection:
    """A policy that knows only that the answer is a whole number in this range."""

    lowest: int
    highest: int

    @classmethod
    def over(cls, tasks: Sequence[Task]) -> "Bisection | None":
        """From the tasks' least answer to their greatest, if a bare whole number answers each."""
        golds = []
        for task in tasks:
            gold = whole(task.gold or "")
            if gold is None or task.grade or task.reader(str(gold)) != task.gold:
                return None
            golds.append(gold)
        return cls(min(golds), max(golds))

    async def __call__(self, search: Search) -> None:
        low, high = self.lowest, self.highest
        while low <= high:
            guess = (low + high) // 2
            verdict = await search.verify(search.offer(str(guess)))
            hints = from_feedback(verdict.feedback, str(guess))
            bounds = [hint for hint in hints if isinstance(hint, Range)]
            if any(b.low is not None and Fraction(b.low) >= guess for b in bounds):
                low = guess + 1
            elif any(b.high is not None and Fraction(b.high) <= guess for b in bounds):
                high = guess - 1
            else:
                return


# The commitment study's two claims, and what each control would show against them.

ORDER, COMMITMENT = "order", "commitment"


class Claim(NamedTuple):
    null: str
    controls: tuple[str, ...]
    """The real arm must beat every one."""
    also_needs: tuple[str, ...] = ()


CLAIMS = {
    ORDER: Claim(
        "The score comes from the extra passes and the extra prompt text, not from the order of "
        "commitments.",
        ("shuffle", "depth_only", "swapped"),
        ("vanilla", "random", "oracle"),
    ),
    COMMITMENT: Claim(
        "A pass does no better for what the passes before it committed.",
        ("delayed", "exclusion_only", "depth_only", "swapped"),
    ),
}


class Meaning(NamedTuple):
    if_level: str
    if_better: str


MEANINGS = {
    "shuffle": Meaning("order carries no information", "the real order is not the best one"),
    "depth_only": Meaning(
        "the commitments add nothing to the extra passes", "the commitments do harm"
    ),
    "swapped": Meaning("content carries no information", "a task's own constraints mislead"),
    "delayed": Meaning(
        "a commitment does not help the very next pass", "a commitment harms the very next pass"
    ),
    "exclusion_only": Meaning("feedback adds nothing to exclusion", "the feedback does harm"),
}


def refutation(test: Comparison) -> str:
    """How a control, which the real arm did not usefully beat, tells against the claim."""
    meaning, margin = MEANINGS[test.b], f"{100 * test.smallest:g} points"
    if test.high < 0:
        said = f"did better than the real arm, so {meaning.if_better}"
    elif test.matches:
        said = f"matches the real arm within {margin}, so {meaning.if_level}"
    else:
        said = f"is at worst {margin} behind the real arm, so {meaning.if_level}"
    return f"{test.b} {said}: real − {test.b} is {test.effect}"
