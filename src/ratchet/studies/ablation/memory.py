"""Retrieval of the earlier turns that bear on a question."""

import re
from collections.abc import Iterable, Sequence

from ratchet.errors import require_positive
from ratchet.search.search import Search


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
