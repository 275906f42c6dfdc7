"""Questions about a fact that was stated somewhere in a long conversation."""

import random

from ratchet.errors import InputError
from ratchet.tasks.generate import distinct
from ratchet.tasks.task import Task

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
