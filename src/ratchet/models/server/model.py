"""A server's model: its draws, and its tree of replies where the server shows that."""

from ratchet.answers.key import Key
from ratchet.draws.draw import Query
from ratchet.models.server.branches import ServerBranches, ServerExploration
from ratchet.models.server.chat import ChatModel
from ratchet.models.server.continuing import can_continue
from ratchet.sampler.ranking import RankingModel


class ServerModel(ChatModel, RankingModel):
    async def can_rank(self) -> bool:
        return await can_continue(self)

    def branches(self, query: Query) -> ServerBranches:
        return ServerBranches(self, query, send_stop=True)

    def exploration(self, query: Query, key: Key) -> ServerExploration:
        return ServerExploration(self, query, key)
