"""Picks the way into a model's tree of replies: its own weights, or a server's figures."""

from ratchet.answers.key import Key
from ratchet.draws.draw import Query
from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.models.server.branches import ServerBranches, ServerExploration
from ratchet.models.server.chat import ServerModel
from ratchet.models.server.continuing import INSTEAD, can_continue
from ratchet.sampler.tree_branches import TreeBranches
from ratchet.sampler.tree_model import Exploration, TreeModel


def needs_probabilities(model: Model, what: str) -> TreeModel | ServerModel:
    """A server is asked for its own at its first use."""
    if not isinstance(model, TreeModel | ServerModel):
        raise InputError(
            f"{what} needs the token probabilities of a local model or a server, which "
            f"{model.name} does not give; {INSTEAD}"
        )
    return model


def branches_of(model: Model, query: Query) -> TreeBranches | ServerBranches:
    source = needs_probabilities(model, "ranking replies")
    if isinstance(source, TreeModel):
        return TreeBranches(source, query)
    return ServerBranches(source, query, send_stop=True)


def exploration_of(model: Model, query: Query, key: Key) -> Exploration | ServerExploration:
    source = needs_probabilities(model, "an exact distribution")
    if isinstance(source, TreeModel):
        return Exploration(source, query, key)
    return ServerExploration(source, query, key)


async def gives_probabilities(model: Model) -> bool:
    if isinstance(model, ServerModel):
        return await can_continue(model)
    return isinstance(model, TreeModel)
