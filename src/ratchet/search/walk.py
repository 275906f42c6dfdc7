"""A policy's view of the token tree: the answers found so far, with their exact masses."""

from collections.abc import Awaitable, Callable

from ratchet.answers.key import read
from ratchet.draws.draw import Draw
from ratchet.sampler.tree_model import Exploration
from ratchet.search.ledger import Cost, Ledger


class AnswerWalk:
    """What `search.explore()` returns. It walks the token tree, likeliest prefix first."""

    def __init__(
        self,
        tree: Exploration,
        ledger: Ledger,
        advance: Callable[[Exploration], Awaitable[list[Draw]]],
        enter: Callable[[Draw, Callable[[], Cost]], Draw],
    ) -> None:
        self.replies: list[Draw] = []
        """Every reply found so far, with its `answer` and `probability`."""
        self.answers: dict[str, float] = {}
        """The mass found so far for each answer, over all its wordings."""
        self._tree, self._ledger, self._advance, self._enter = tree, ledger, advance, enter
        self._wording: dict[str, str] = {}
        self._charged = 0

    @property
    def unexplored(self) -> float:
        """The mass that has not been found. No answer's mass is short by more."""
        return self._tree.unexplored

    @property
    def finished(self) -> bool:
        """Whether every possible reply has been found."""
        return self._tree.finished

    @property
    def positions(self) -> int:
        """The positions of reply that the model has computed for this walk."""
        return self._tree.positions - self._tree.prompt_positions

    async def advance(self) -> None:
        """Explore one more batch of positions."""
        for leaf in await self._advance(self._tree):
            answer = read(self._ledger.key, leaf.text, leaf.finish)
            self.replies.append(leaf._replace(answer=answer))
            if answer is not None:
                self.answers[answer] = self.answers.get(answer, 0) + (leaf.probability or 0)
                self._wording.setdefault(answer, leaf.text)

    def take(self, answer: str) -> Draw:
        """A candidate with this answer, to verify. It costs one generation."""
        return self._enter(Draw(self._wording[answer]), lambda: self._charge(True) or (0, 0))

    @property
    def _uncharged(self) -> int:
        return self._tree.positions - self._charged

    def _charge(self, prompt: bool) -> Cost | None:
        """The positions, if any, that no event accounts for yet. A draw may pay for the prompt."""
        new = self._uncharged
        if not new:
            return None
        of_prompt = 0 if self._charged else self._tree.prompt_positions
        self._charged = self._tree.positions
        return (new, of_prompt) if prompt else (new - of_prompt, 0)
