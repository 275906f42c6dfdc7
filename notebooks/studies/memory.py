"""Retrieval of the earlier turns that bear on a question, and conversations to try it on."""

import random
import re
from collections.abc import Callable, Sequence

from rank_bm25 import BM25Plus

import ratchet as rt


def most_relevant(history: Sequence[str], question: str, turns: int) -> list[str]:
    """Return the turns that rank highest by BM25, in their order. The later turn wins a tie."""
    if not history:
        return []
    scores = BM25Plus([_terms(turn) or [""] for turn in history]).get_scores(_terms(question))
    ranked = sorted(range(len(scores)), key=lambda i: (-round(scores[i], 9), -i))
    return [history[i] for i in sorted(ranked[:turns])]


def _terms(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def remembering(history: Sequence[str], turns: int = 8) -> Callable[[rt.Search], None]:
    """Return a part that starts the prompt with the most relevant turns of this history."""

    def remind(search: rt.Search) -> None:
        search.prompt = with_turns(most_relevant(history, search.prompt, turns), search.prompt)

    return remind


def with_turns(turns: Sequence[str], question: str) -> str:
    return "\n- ".join(["Earlier I told you:", *turns]) + f"\n\n{question}" if turns else question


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


def conversations(turns: int, count: int) -> list[rt.Task]:
    """Make questions about a fact that is stated at a random place in `data["history"]`.

    A third of the questions are paraphrased, a third of the facts are later corrected, and a
    quarter of the other turns are like facts about other things or people, so retrieval can lose.
    """
    if turns < 2:
        raise rt.InputError(f"a history needs at least 2 turns, not {turns}")

    def make(stream: random.Random) -> rt.Task:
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
        return rt.Task(
            f"What is {asked}? Reply with only the number.",
            id=f"{topic} {answer}",
            answer=str(answer),
            key="number",
            prefill="It is ",
            max_tokens=8,
            stop=(".", "\n"),
            data={"history": history},
        )

    return rt.tasks.distinct(make, count)
