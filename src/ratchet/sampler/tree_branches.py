"""A local model's tree, a position at a time. Each position's likeliest tokens are stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ratchet.draws.draw import Draw, Query, Tokens, edit, edited
from ratchet.draws.spending import Size
from ratchet.draws.totals import Request, current_total
from ratchet.rounding import significant
from ratchet.sampler.ranking import Prefix
from ratchet.sampler.tree import Holder
from ratchet.sampler.tree_sampler import TreeSampler

FIRST_LISTED, MOST_LISTED = 8, 2048
"""Tokens listed at a position. Four times as many are listed whenever the last is reached."""


class TreeBranches:
    by_position = True

    def __init__(self, model: TreeSampler, query: Query) -> None:
        self.model, self.query = model, query
        self.work: list[Draw] = []
        """What it has used, as draws that cost the same. Whoever pays takes them out."""
        self._held = Holder()

    async def after(self, prefix: Prefix, ahead: Sequence[Prefix] = ()) -> list[Prefix]:
        wanted = 4 * prefix.listed or FIRST_LISTED
        name = ["branches", prefix.path, prefix.listed]
        make = partial(self._list, prefix, wanted, ahead)
        found = await self.model.measured(self.query, name, make)
        self._used((*prefix.path, -1))
        children = [
            Prefix((*prefix.path, token), edited(prefix.text, change), prefix.mass * p, finish)
            for token, p, change, finish in found["branches"]
        ]
        if prefix.listed:  # its own mass is that of the last token listed before
            children = [c._replace(mass=c.mass / found["last"]) for c in children]
        if prefix.listed + len(children) == wanted < MOST_LISTED:
            children.append(prefix._replace(mass=children[-1].mass, listed=wanted))
        return children

    async def _list(self, prefix: Prefix, wanted: int, ahead: Sequence[Prefix]) -> dict[str, Any]:
        size = Size(0 if prefix.path else len(self.model.prompt_of(self.query)), 1)
        async with current_total().request(Request(self.model, size)) as request:
            found = await self.model.compute(_listed, self.query, prefix, wanted, ahead, self._held)
            request.pay_for(size)
        return found

    async def greedy_reply(self, prefix: Prefix) -> Draw:
        """It has a `probability` only if the prefix was whole."""
        if prefix.finish:
            return Draw(prefix.text, prefix.finish, prefix.path, prefix.mass)
        name = ["greedy", prefix.path]
        found = await self.model.measured(self.query, name, partial(self._finish, prefix))
        reply = Draw(found["text"], found["finish"], tuple(found["tokens"]))
        self._used(reply.tokens)
        return reply

    async def _finish(self, prefix: Prefix) -> dict[str, Any]:
        greedy = replace(self.query, sampling=replace(self.query.sampling, temperature=0))
        reply = await self.model.go_on(replace(greedy, limit_by="model"), 0, 0, prefix.path)
        return {"text": reply.text, "finish": reply.finish, "tokens": reply.tokens}

    def _used(self, tokens: Tokens) -> None:
        self.work.append(Draw("", tokens=tokens, prompt_tokens=self.model.prompt_of(self.query)))


async def _listed(
    model: TreeSampler,
    query: Query,
    prefix: Prefix,
    wanted: int,
    ahead: Sequence[Prefix],
    holder: Holder,
) -> dict[str, Any]:
    engine = model.engine
    start = engine.start(query)
    node = engine.tree.descend(start, prefix.path)
    engine.tree.hold(holder).append(node)
    guesses = (engine.tree.descend(start, guess.path) for guess in ahead)
    law = await engine.tree.law(node, query.sampling, guesses)
    top = [(token, significant(law.p[token])) for token in law.top(wanted)]
    branches = []
    for token, p in top[prefix.listed :]:
        tokens = (*prefix.path, token)
        ending = engine.ending(query, start, tokens)
        text, finish = ending or (engine.certain_text(query, tokens), None)
        branches.append([token, p, edit(prefix.text, text), finish])
    last = {"last": top[prefix.listed - 1][1]} if prefix.listed else {}
    return {"branches": branches, **last}
