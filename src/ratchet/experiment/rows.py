"""One search as a row of an experiment's table."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from ratchet.experiment.grading import Grade
from ratchet.search.receipt import CHECKS, Receipt
from ratchet.search.stops import ABSTAINED, EXHAUSTED


class Outcome(NamedTuple):
    task: str
    arm: str
    seed: int
    solved: bool | None
    """None where it could not be graded."""
    answer: str | None
    stop_reason: str
    verifier_calls: int
    generations: int
    prompt_tokens: int | None
    reply_tokens: int | None
    reasoning_tokens: int
    model_tokens: int
    explored: int
    rejected: int
    excluded: int
    distinct: int
    """Different answers that were verified."""
    truncated: int
    unanswered: int
    undecided: int
    errors: int
    content_filter: int
    abort: int
    refusal: int
    policy_errors: int
    gold_exclusions: int
    false_accepts: int
    saw_correct: bool
    exhausted: bool
    reward_calls: int
    step_checks: int
    program_runs: int
    dropped: int
    ungraded: int
    judge_tokens: int
    chance: float
    """That its answer is right. It is NaN with no answer."""
    turn: float
    """Under a total of calls, that of its first accepted reply. Otherwise NaN."""
    abstained: bool
    wrong: bool
    """Whether it gave an answer that grading failed."""
    unobserved: bool


def outcome(receipt: Receipt, grade: Grade) -> Outcome:
    events = receipt.events
    counts = Counter([event.outcome for event in events])
    tokens, of_prompts = receipt.model_tokens, receipt.prompt_tokens
    reasoning = receipt.reasoning_tokens
    return Outcome(
        task=receipt.task,
        arm=receipt.arm,
        seed=receipt.seed,
        solved=None if grade.ungraded else grade.solved,
        answer=receipt.answer,
        stop_reason=receipt.stop_reason,
        verifier_calls=sum([counts[check] for check in CHECKS]),
        generations=receipt.generations,
        prompt_tokens=of_prompts,
        reply_tokens=None if of_prompts is None else tokens - of_prompts - reasoning,
        reasoning_tokens=reasoning,
        model_tokens=tokens,
        explored=receipt.explored,
        rejected=counts["rejected"],
        excluded=sum([event.excluded for event in events]),
        distinct=len({event.answer for event in events if event.outcome in CHECKS}),
        truncated=counts["truncated"],
        unanswered=counts["unanswered"],
        undecided=counts["undecided"],
        errors=counts["error"],
        content_filter=counts["content_filter"],
        abort=counts["abort"],
        refusal=counts["refusal"],
        policy_errors=int(receipt.error is not None),
        gold_exclusions=grade.gold_exclusions,
        false_accepts=grade.false_accepts,
        saw_correct=grade.saw_correct,
        exhausted=receipt.stop_reason == EXHAUSTED,
        reward_calls=receipt.reward_calls,
        step_checks=receipt.step_checks,
        program_runs=receipt.program_runs,
        dropped=counts["dropped"],
        ungraded=int(grade.ungraded),
        judge_tokens=receipt.judge_tokens,
        chance=math.nan if (chance := receipt.chance) is None else chance,
        turn=next((e.turn for e in events if e.turn and e.outcome == "accepted"), math.nan),
        abstained=receipt.stop_reason == ABSTAINED,
        wrong=receipt.reply is not None and not (grade.solved or grade.ungraded),
        unobserved=receipt.unobserved,
    )


def frame_of(rows: Iterable[Outcome]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=Outcome._fields)
    if_missing = {"solved": "boolean", "prompt_tokens": "float", "reply_tokens": "float"}
    return frame.astype({name: if_missing[name] for name in if_missing if frame[name].isna().any()})


def with_cost(
    frame: pd.DataFrame, receipts: Sequence[Receipt], priced: Container[str]
) -> pd.DataFrame:
    """Only the `priced` arms have a cost. It is whole, or else missing."""
    if not priced:
        return frame
    costs = [receipt.cost if receipt.arm in priced else None for receipt in receipts]
    frame = frame.assign(cost=pd.Series(costs, frame.index, float))
    judging = pd.Series([receipt.judge_cost for receipt in receipts], frame.index, float)
    return (
        frame.assign(judge_cost=judging) if frame["judge_tokens"].any() or judging.any() else frame
    )
