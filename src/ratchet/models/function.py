"""Any `generate(prompt) -> str` as a model."""

import inspect
from collections.abc import Awaitable, Callable

from ratchet.errors import InputError
from ratchet.models.draws import Draw, Query, Sampling, text_of
from ratchet.models.model import Model, without_echo

Generate = Callable[[str], str | Awaitable[str]]


class FunctionModel(Model):
    """The function owns its randomness and settings. Arms share its draws."""

    def __init__(self, function: Generate) -> None:
        super().__init__({"name": getattr(function, "__name__", "function")}, Sampling(), None)
        self.function = function

    def describe(self) -> dict[str, str]:
        return {"name": self.name, "settings": "the function's own"}

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        reply = self.function(self.render(query).text)
        if inspect.isawaitable(reply):
            reply = await reply
        if not isinstance(reply, str | None):
            raise InputError(f"{self.name} must return text, not a {type(reply).__name__}")
        return Draw(without_echo(text_of(reply), query))


def as_model(model: Model | Generate) -> Model:
    if not callable(model):
        raise InputError(f"{model!r} is not a model; use rt.load(...) or a function of the prompt")
    return model if isinstance(model, Model) else FunctionModel(model)
