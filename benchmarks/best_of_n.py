"""Best-of-N as a careful user would run it, until a given number of tasks are solved."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import ratchet as rt
from ratchet.answers import read


class Reply(NamedTuple):
    text: str
    finish: str = "stop"
    """Or "length", if it was cut off."""


Drawer = Callable[[Sequence[int]], Sequence[Reply]]
"""Draws one reply for each of the tasks with these indices."""


class Outcome(NamedTuple):
    solved: int
    calls: int
    draws: int
    rounds: int


def best_of_n(draw: Drawer, tasks: Sequence[rt.Task], target: int, most_rounds: int) -> Outcome:
    """Each round draws a reply for every unsolved task. Calls end with the `target`-th solution.

    A reply costs no call if it has no answer, or if an earlier verdict speaks for it.
    """
    keys = [task.new_reader() for task in tasks]
    judged: set[tuple[int, str, str]] = set()
    solved: set[int] = set()
    calls = draws = rounds = 0
    while len(solved) < target and rounds < most_rounds:
        unsolved = [index for index in range(len(tasks)) if index not in solved]
        replies = draw(unsolved)
        rounds += 1
        draws += len(replies)
        for index, reply in zip(unsolved, replies, strict=True):
            answer = read(keys[index], reply.text, reply.finish)
            same_answer, same_reply = (index, "answer", answer), (index, "reply", reply.text)
            if answer is None or same_answer in judged or same_reply in judged:
                continue
            verdict = tasks[index].verdict(reply.text)
            calls += 1
            judged.add(same_reply if verdict.about == "reply" else same_answer)
            if verdict.outcome == "accepted":
                solved.add(index)
            if len(solved) == target:
                break
    return Outcome(len(solved), calls, draws, rounds)
