"""A server's tree of replies, from top log-probabilities and continued replies, and its model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ratchet.answers.key import Key, settles
from ratchet.draws.draw import Draw, Query, Sampling, before_stop, short_of_stop
from ratchet.draws.model import measurement_slot, without_echo
from ratchet.draws.store_files import usage_in, usage_record
from ratchet.errors import InputError, PromptRefused, RunError, warn_once
from ratchet.models.server.chat import ChatModel
from ratchet.models.server.failures import Failure
from ratchet.models.server.logprobs import (
    VOCABULARY,
    Listed,
    at_least,
    is_end,
    is_text,
    matched,
    positions_of,
)
from ratchet.models.server.trials import Abilities, Answer, Unable, find_abilities, settle_prefills
from ratchet.runtime.jobs import gather
from ratchet.runtime.threads import in_background
from ratchet.sampler.ranking import INSTEAD, Heap, Prefix, RankingModel, dive, is_decided

# Requests for a greedy reply that goes on from a given start, with its log-probabilities.

CANNOT_RANK = "cannot rank"
"""A note in the store."""


async def continued(model: ChatModel, query: Query, begun: str) -> Answer:
    """The answer's text is what follows `begun`. It runs on the background loop."""
    able = await _abilities(model)
    try:
        if query.prefill:
            await settle_prefills(model.requests)
        fields = able.to_list | (able.to_continue if begun else {})
        draw, positions = await _ask(model, query, begun, fields)
    except Failure as failure:
        raise PromptRefused(failure.explained(model.url, model.name)) from None
    prefill = query.prefill if model.store.notes.get("continues") else ""
    text = draw.text.removeprefix(prefill + begun) if able.echoes else draw.text
    text, positions = matched(text, [] if draw.reasoning else positions)
    return Answer(draw._replace(text=text), positions)


async def can_continue(model: ChatModel) -> bool:
    """For a choice of defaults. A store keeps a no too, so that a rerun sends nothing."""
    if CANNOT_RANK in model.store.notes and "abilities" not in model.store.notes:
        return False
    try:
        await in_background(_abilities(model))
    except InputError:
        if not model.requests.learned.lacks:
            raise
        model.store.note(CANNOT_RANK, True)
        return False
    return True


async def _abilities(model: ChatModel) -> Abilities:
    """A store keeps what a server can do. What it cannot is asked anew by each process."""
    endpoint, learned = model.endpoint, model.requests.learned
    await model.tie_store()
    async with endpoint.trying:
        if "abilities" not in model.store.notes and not learned.lacks:
            try:
                dialect = await model.requests.dialect()
                found = await find_abilities(partial(_ask, model, is_trial=True), dialect)
                model.store.note("abilities", found._asdict())
            except Unable as unable:
                learned.lacks = str(unable)
            except Failure as failure:
                raise RunError(failure.explained(model.url, model.name)) from None
    if learned.lacks:
        raise InputError(
            "best-first and exact distributions need top log-probabilities and a continued "
            f"reply, and {model.name} on server {model.url} {learned.lacks}; {INSTEAD}"
        )
    return Abilities(**model.store.notes["abilities"])


async def _ask(
    model: ChatModel, query: Query, begun: str, fields: Mapping[str, Any], is_trial: bool = False
) -> Answer:
    unenforced = replace(query, schema="")  # its grammar would begin anew after `begun`
    requests = replace(model.requests, are_trials=is_trial)
    async with model.endpoint.place():
        response = await requests.respond(unenforced, fields, begun, insist_on="temperature")
    return Answer(response.draws[0], positions_of(response.choices[0]))


# A server's tree of replies, from top log-probabilities and continued replies.
#
# One request gives a greedy reply from some prefix, and the alternatives at each of its positions.

REQUESTS_A_ROUND = 4
POSITIONS_KEPT = 256
"""Of a long reply, only so many positions' alternatives are stored."""

Path = tuple[str, ...]


class _Place(NamedTuple):
    """A prefix on the greedy reply that some request gave."""

    reply: Draw
    positions: Sequence[Listed]
    """From the prefix on."""


class ServerBranches:
    by_position = False

    def __init__(self, model: ChatModel, query: Query, send_stop: bool) -> None:
        """A server hides the positions of a stop string, so a distribution must not send one."""
        self.model, self.query = model, query
        stop = query.sampling.stop if send_stop else ()
        greedy = Sampling(temperature=0, max_tokens=query.sampling.max_tokens, stop=stop)
        self._greedy = replace(query, sampling=greedy)  # so all temperatures share their requests
        self.work: list[Draw] = []
        """What it has used, as draws that cost the same. Whoever pays takes them out."""
        self._places: dict[Path, _Place] = {}
        self._prompt_tokens = 0

    async def after(self, prefix: Prefix, ahead: Sequence[Prefix] = ()) -> list[Prefix]:
        reply, positions = await self._place(prefix.path)
        if not positions:
            return []
        tokens, logprobs = zip(*positions[0], strict=True)
        self._places.setdefault((*prefix.path, tokens[0]), _Place(reply, positions[1:]))
        masses: dict[str, float] = {}
        for token, p in zip(tokens, at_least(list(logprobs), self.query.sampling), strict=False):
            masses[token] = masses.get(token, 0) + prefix.mass * p
        return [self._child(prefix, token, p) for token, p in masses.items() if is_text(token)]

    async def greedy_reply(self, prefix: Prefix) -> Draw:
        if prefix.finish:
            return Draw(prefix.text, prefix.finish, probability=prefix.mass)
        return (await self._place(prefix.path)).reply

    def _child(self, parent: Prefix, token: str, mass: float) -> Prefix:
        path, stops = (*parent.path, token), self.query.sampling.stop or ()
        text = "".join(parent.path if is_end(token) else path)
        if is_end(token) or before_stop(text, stops) != text:
            return Prefix(path, self._trimmed(text), mass, "stop")
        if len(path) == self.query.sampling.max_tokens:
            return Prefix(path, self._trimmed(text), mass, "length")
        may_be_echo = self._is_shown and self.query.prefill.strip().startswith(text.lstrip())
        return Prefix(path, "" if may_be_echo else short_of_stop(self._trimmed(text), stops), mass)

    @property
    def _is_shown(self) -> bool:
        return not self.model.store.notes.get("continues")

    def _trimmed(self, text: str) -> str:
        reply = without_echo(text, self.query.prefill) if self._is_shown else text
        return before_stop(reply, self.query.sampling.stop or ())

    async def _place(self, path: Path) -> _Place:
        if path not in self._places:
            name = ["greedy", path]
            found = await self.model.measured(
                self._greedy, name, lambda: in_background(self._request(path, name))
            )
            self._places[path] = self._read(path, found)
        return self._places[path]

    async def _request(self, path: Path, name: list[Any]) -> dict[str, Any]:
        """It is stored on arrival, whatever the search is doing."""
        sampling = self._greedy.sampling
        left = replace(sampling, max_tokens=(sampling.max_tokens or 0) - len(path))
        asked = replace(self._greedy, sampling=left)
        draw, positions = await continued(self.model, asked, "".join(path))
        if draw.finish in ("error", "abort"):
            raise PromptRefused(draw.text or "the server aborted the reply")
        found = {"text": draw.text, "finish": draw.finish, **usage_record(draw.usage)}
        found["positions"] = positions[:POSITIONS_KEPT]
        slot = measurement_slot(self._greedy, name)
        self.model.store.keep(self._greedy, slot, found, self.model.render)
        return found

    def _read(self, path: Path, found: dict[str, Any]) -> _Place:
        whole = "".join(path) + found["text"]
        text = self._trimmed(whole)
        stopped = before_stop(whole, self.query.sampling.stop or ()) != whole
        reply = Draw(text, "stop" if stopped else found["finish"])
        positions, usage = found["positions"], usage_in(found)
        of_prompt = usage.prompt or 0
        self.work.append(reply._replace(usage=usage))
        if not path:
            self._prompt_tokens = of_prompt
        # The server splits the text into tokens anew. If into others, its figures are not ours.
        counts = self.model.store.notes["abilities"]["counts"]
        resplit = counts and of_prompt != self._prompt_tokens + len(path)
        withheld = found["finish"] not in ("stop", "length")
        return _Place(reply, [] if resplit or withheld else positions)


class ServerExploration:
    """As `TreeExploration`, but every mass is a lower bound: the rest stays `unexplored`."""

    prompt_positions, vocabulary = 1, VOCABULARY

    def __init__(self, model: ChatModel, query: Query, key: Key) -> None:
        self.branches, self.settled = ServerBranches(model, query, send_stop=False), settles(key)
        self.leaves: dict[tuple[Any, ...], Draw] = {}
        self.positions, self.covered = 0, 0.0
        self._heap = Heap()
        self._heap.push([Prefix()])

    @property
    def finished(self) -> bool:
        return not self._heap

    @property
    def unexplored(self) -> float:
        return max(0.0, 1 - self.covered)

    def pieces_of(self, path: tuple[Any, ...]) -> Path:
        return path

    async def advance(self) -> None:
        starts = [self._heap.pop() for _ in range(REQUESTS_A_ROUND) if self._heap]
        go = partial(dive, self.branches, settled=self.settled)
        for end, passed in await gather(map(go, starts)):
            for prefix in [end, *passed]:
                if is_decided(prefix, self.settled):
                    finish = prefix.finish or "settled"
                    self.leaves[prefix.path] = Draw(prefix.text, finish, probability=prefix.mass)
                    self.covered += prefix.mass
                elif prefix is not end:
                    self._heap.push([prefix])
                elif not prefix.is_long and prefix.mass > 0.05:
                    name = self.branches.model.name
                    warn_once(
                        f"some replies of {name} stay unexplored: the server hides their end, "
                        "or splits them into other tokens, as after a prefill that ends in a space"
                    )
        replies = (draw.usage.output for draw in self.branches.work)
        self.positions = sum(max(1, tokens) for tokens in replies)


# A server's model: its draws, and its tree of replies where the server shows that.


class ServerModel(ChatModel, RankingModel):
    async def can_rank(self) -> bool:
        return await can_continue(self)

    def branches(self, query: Query) -> ServerBranches:
        return ServerBranches(self, query, send_stop=True)

    def exploration(self, query: Query, key: Key) -> ServerExploration:
        return ServerExploration(self, query, key)
