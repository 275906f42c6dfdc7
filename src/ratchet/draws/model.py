"""The model protocol: draw number i of a query under a seed, through the store."""

import copy
import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from ratchet.answers import resolve
from ratchet.answers.key import WITHHELD, settles
from ratchet.draws.draw import DEFAULT_MAX_TOKENS, Draw, Query, Rendered, Sampling, digest
from ratchet.draws.spending import Prices, Size
from ratchet.draws.store import Item, Store
from ratchet.draws.store_files import AGAIN, Slot, usage_in
from ratchet.draws.token_limit import TokenLimit
from ratchet.draws.totals import amount_of, count_as_judged, run_total, usage_of
from ratchet.draws.verdicts import Verdicts
from ratchet.errors import PromptRefused
from ratchet.runtime.jobs import Job, run
from ratchet.tasks.form import Form
from ratchet.tasks.messages import Message, as_prompt, with_system
from ratchet.tasks.task import Suggested, Task

Folder = str | os.PathLike[str]


class Exhausted(Exception):
    """No draw is left: the tree has no mass, or the log has no more samples."""


class Source(NamedTuple):
    """Where one draw of a stream comes from: a model, its own query, and its own index."""

    model: "Model"
    query: Query
    place: int


def without_echo(reply: str, query: Query) -> str:
    """A model that was only shown a prefill tends to repeat it, and it is no part of the answer."""
    signs = "".join(query.prefill.split())
    if not signs or not "".join(reply.split()).startswith(signs):  # it may be spaced otherwise
        return reply
    ends = (sign.end() for sign in re.finditer(r"\S", reply))
    return reply[next(islice(ends, len(signs) - 1, None)) :]


def measurement_slot(query: Query, name: list[Any]) -> Slot:
    return query.id, None, 0, digest(*name)


class Model(ABC):
    """A seeded stream of draws for every prompt."""

    continues_prefill = False
    immediate = False
    """Whether a draw needs no waiting, so that nothing is gained by making several at once."""
    has_rewards = False
    """Whether its draws come with rewards, as a log's may."""
    is_log = False
    is_batched = False
    """Whether it draws faster the more draws are asked of it at once."""
    billed = False
    """Whether somebody may charge for its draws, even if no prices were given."""
    is_told_settings = True
    """Whether the sampling settings reach it, as they do not reach a function."""
    concurrency = 0
    """The most requests at once, where it has such a limit."""

    def __init__(self, identity: dict[str, Any], sampling: Sampling, store: Folder | None) -> None:
        self.identity = identity
        """What, besides the query, decides the draws: name, revision, template."""
        self.sampling = sampling
        self.chosen: frozenset[str] = frozenset()
        """The settings that the user gave. A server's model may go without the others."""
        self.prices: Prices | None = None
        self.folder = None if store is None else Path(store).expanduser().absolute()
        self.verdicts, self.token_limit = Verdicts(self.folder), TokenLimit()
        self.origin = uuid.uuid4().hex
        """The same in every copy, so that a worker can tell which models share their draws."""

    @property
    def name(self) -> str:
        return str(self.identity["name"])

    @property
    def described(self) -> str:
        """Its name, for a message that says what it cannot do."""
        return self.name if self.entries == (self,) else f"the cascade {self.name}"

    @cached_property
    def store(self) -> Store:
        return Store(self.folder, self.identity)

    @property
    def entries(self) -> tuple["Model", ...]:
        """The models that make its draws: itself, unless it is a cascade."""
        return (self,)

    def mapped(self, change: Callable[["Model"], "Model"]) -> "Model":
        """With each of its entries changed."""
        return change(self)

    def source(self, query: Query, index: int) -> Source:
        return Source(self, query, index)

    @property
    def forgets(self) -> bool:
        """Whether another process, with the same seed, would pay again and get other draws."""
        return any(entry.billed and entry.folder is None for entry in self.entries)

    def using(self, **settings: Any) -> Self:
        """The same model with other sampling settings. Weights, caches and store are shared."""
        other = copy.copy(self)
        other.__dict__.update(self.__dict__, store=self.store)
        other.sampling = replace(self.sampling, **settings)
        other.chosen = self.chosen.union(settings)
        return other

    def with_defaults(self, **settings: Any) -> Self:
        """As `using`, for settings that suit a job and that the user did not choose."""
        other = self.using(**settings)
        other.chosen = self.chosen
        return other

    def query(
        self, task: Task, prompt: str | None = None, temperature: float | None = None
    ) -> Query:
        echo = 0 if self.continues_prefill else len(task.prefill)  # room to repeat it
        own_limit = task.max_tokens and task.max_tokens + echo
        sampling = replace(
            self.sampling,
            temperature=self.sampling.temperature if temperature is None else temperature,
            max_tokens=self.sampling.max_tokens or own_limit or DEFAULT_MAX_TOKENS,
            stop=task.stop if self.sampling.stop is None else self.sampling.stop,
        )
        form = task.form or Form()
        asked = (task.prompt if prompt is None else prompt) + form.instruction
        context = task.earlier, task.later, form.schema, form.tools
        settled = None if task.form else settles(resolve(task.key))
        given = task.turns[len(task.earlier)]
        message = None if given == given.plain else given
        query = Query(
            asked, task.prefill, sampling, *context, self._limit_by(task), settled, message
        )
        is_plain = not task.messages or query == query.plain
        return query if is_plain or not self.store.was_sent_plain(query) else query.plain

    def _limit_by(self, task: Task) -> str:
        """The families' short limits are sized for local models, and stand there."""
        if "max_tokens" in self.chosen or not self.is_told_settings:
            return "model"
        limit = task.max_tokens
        is_usual = isinstance(limit, Suggested) and (self.billed or limit >= DEFAULT_MAX_TOKENS)
        return "default" if limit is None or is_usual else "task"

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        await self.tie_store()
        make = partial(self._new_draw, query, seed, index)
        return await self._suitable(query, (query.id, seed, index, ""), make)

    async def _suitable(self, query: Query, slot: Slot, make: Callable[[], Job[Draw]]) -> Draw:
        """Return the stored or new draw for this slot, of a length that the query allows."""
        while True:
            slot = self._slot_for(query, slot)
            draw = await self._fetch(query, slot, make)
            if self.token_limit.suits(query, draw):  # an arm with another limit may have made it
                self.token_limit.keep(draw)
                return draw

    def _slot_for(self, query: Query, slot: Slot) -> Slot:
        while (stored := self.store.get(slot)) and not self.token_limit.suits(query, stored):
            slot = (*slot[:3], slot[3] + AGAIN)
        if stored:
            self.token_limit.learn(query, stored)
        return slot

    async def _fetch(self, query: Query, slot: Slot, make: Callable[[], Job[Item]]) -> Item:
        """Return a stored item or a new one. Either counts once towards the run's total."""
        total = run_total()
        if total.limits_spending:
            stored = self.store.get(slot)
            if isinstance(stored, dict):  # only a server's ranking has usage
                stored = Draw("", usage=usage_in(stored))
            await total.use_draw(self, slot, stored, partial(self.most, query))
        return await self.store.fetch(query, slot, make, self.render)

    async def _new_draw(self, query: Query, seed: int, index: int) -> Draw:
        return await self.generate(query, seed, index)

    async def tie_store(self) -> None:  # noqa: B027
        """For a model that can change under one name: serve only the draws of what it is now."""

    def most(self, query: Query) -> Size:
        """The largest that a request for this query can be, as far as that is known."""
        return Size()

    def remember(
        self, task: Task, name: list[Any], compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """What `compute()` gave for this task and name, kept in the store beside the draws.

        It is for a costly measurement, such as a verdict on code. `name` must hold everything
        else that the result depends on. Both are JSON values.
        """

        async def make() -> dict[str, Any]:
            return compute()

        return run(self.measured(self.query(task), name, make))

    async def measured(
        self, query: Query, name: list[Any], make: Callable[[], Job[dict[str, Any]]]
    ) -> dict[str, Any]:
        await self.tie_store()
        return await self._fetch(query, measurement_slot(query, name), make)

    def __call__(self, prompt: str) -> str:
        """One reply to a prompt, so that a model serves wherever a function does, as a judge."""
        return run(self.reply(prompt))

    async def reply(self, prompt: str, index: int = 0) -> str:
        """At temperature 0 a later draw could not differ, so it is made at the default one."""
        draw = await self.reply_draw(prompt, index)
        return "" if draw.finish in WITHHELD else draw.text

    async def reply_draw(self, prompt: str, index: int) -> Draw:
        query = self._reply_query(prompt, index)
        draw = await self.draw(query, 0, index)
        count_as_judged((self.origin, query.id, index), amount_of(self, usage_of([draw])))
        if draw.finish == "error":
            raise PromptRefused(draw.text)
        return draw

    async def stored_reply(self, prompt: str, index: int) -> Draw | None:
        await self.tie_store()
        draw: Draw | None = self.store.get((self._reply_query(prompt, index).id, 0, index, ""))
        return draw

    def _reply_query(self, prompt: str, index: int) -> Query:
        heat = (self.sampling.temperature or Sampling.temperature) if index else None
        return self.query(Task(prompt), temperature=heat)

    def describe(self) -> dict[str, Any]:
        """What a report must say for a reader to repeat the run."""
        return {**self.identity, **asdict(self.sampling), **self._priced()}

    def conditions(self) -> dict[str, Any]:
        """What decides its draws. Its `weights`, or a function's `code`, may be unknown."""
        sampling = asdict(self.sampling) if self.is_told_settings else {}
        weights = {"weights": self.store.served} if self.store.served else {}
        return {**self.identity, "kind": type(self).__name__, **sampling, **weights}

    def _priced(self) -> dict[str, Any]:
        return {"prices": self.prices.given} if self.prices else {}

    def turns(self, query: Query) -> list[Message]:
        """For a model that cannot continue a reply, so that a prefill ends the user's message."""
        asked = (
            replace(query, prompt=f"{query.prompt}\n{query.prefill}") if query.prefill else query
        )
        return with_system(self.identity.get("system") or None, asked.turns)

    def render(self, query: Query) -> Rendered:
        return Rendered(as_prompt(self.turns(query)))

    @abstractmethod
    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        """Make a draw that the store does not have."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process opens its own writer."""
        return {name: value for name, value in self.__dict__.items() if name != "store"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, temperature {self.sampling.temperature:g}>"


# Lets a model's drawing be done by other processes, while its searches and its store stay here.

Send = Callable[..., Awaitable[Any]]
"""`send(work, model, *arguments)` has a worker await `work(model, *arguments)` on its own copy."""

_workers: ContextVar[dict[str, Send]] = ContextVar("workers")


@contextmanager
def drawn_by(workers: dict[str, Send]) -> Iterator[None]:
    """For the models of these origins, and for no judge."""
    token = _workers.set(workers)
    try:
        yield
    finally:
        _workers.reset(token)


def workers_for(origin: str) -> Send | None:
    return _workers.get({}).get(origin)
