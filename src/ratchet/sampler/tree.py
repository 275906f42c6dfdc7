"""The token tree: each distinct prefix, of a prompt or of a reply, is computed once.

A node lives while a job stands on it or below it, or while it is held or recently computed.
A node that was dropped is computed again when needed, so no memory bound changes a probability.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import zip_longest
from threading import RLock
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ratchet.draws.draw import Query, Rendered, Sampling, Tokens, before_stop, short_of_stop
from ratchet.errors import PromptRefused, RunError
from ratchet.runtime.jobs import Batcher

# The next token's probabilities, from its logits and the sampling settings.

Floats = NDArray[np.floating[Any]]

FLOORS = (1e-2, 1e-4, 1e-6, 0.0)
"""Only tokens above a floor are sorted, and it is lowered until they hold all that is kept."""
BLOCK = 512


class Urn:
    """Picks a token by its weight: a block first, since a running sum of them all is slow."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights
        self.ends = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)))
        self.total = float(self.ends[-1])

    def pick(self, share: float) -> int:
        """Return the token at which the running sum reaches this share of the total.

        The share lies in (0, 1], so a token of no weight is never the first to reach it.
        """
        point = share * self.total
        block = int(self.ends.searchsorted(point))
        running = np.cumsum(self.weights[block * BLOCK : (block + 1) * BLOCK])
        within = point - self.ends[block - 1] if block else point
        return block * BLOCK + int(running.searchsorted(min(within, running[-1])))


class NextToken:
    """The next token's probabilities under sampling settings, in float64."""

    def __init__(self, logits: Floats, sampling: Sampling) -> None:
        top = logits.max()
        if not np.isfinite(top):
            raise RunError("the model gave logits that are not finite; check its weights")
        if sampling.temperature == 0:
            p = (np.arange(len(logits)) == logits.argmax()).astype(np.float64)
        else:
            # The logits' own precision is faster, and will do unless the tail would underflow.
            spread = (top - logits.min()) / sampling.temperature
            scaled = (logits if spread < 80 else logits.astype(np.float64)) - top
            scaled /= sampling.temperature
            p = np.exp(scaled, out=scaled).astype(np.float64, copy=False)
        if sampling.top_k or sampling.top_p < 1:
            p = _truncated(p, sampling.top_k, sampling.top_p)
        if sampling.min_p:
            p[p < sampling.min_p] = 0  # the top token has weight 1
        p *= 1 / p.sum()
        self.p = p
        self._top: list[int] = []

    @cached_property
    def urn(self) -> Urn:
        return Urn(self.p)

    def top(self, count: int) -> list[int]:
        """List up to `count` possible tokens, most probable first. Ties go to the lowest id."""
        if len(self._top) < count:
            floor = np.partition(self.p, -count)[-count] if count < len(self.p) else 0
            best = np.flatnonzero(self.p >= floor if floor else self.p)
            self._top = best[np.argsort(-self.p[best], kind="stable")][:count].tolist()
        return self._top[:count]


def _truncated(weights: Floats, top_k: int, top_p: float) -> Floats:
    """Apply top-k and then top-p. The top weight is 1, and a tie keeps the lowest ids."""
    total = weights.sum()
    for floor in FLOORS:
        tokens = np.flatnonzero(weights > floor)
        above = weights[tokens]
        if len(tokens) >= top_k if top_k else above.sum() > top_p * total:
            break
    falling = np.sort(above)[::-1][: top_k or None]
    if top_p < 1:
        running = np.cumsum(falling)
        mass = top_p * (running[-1] if top_k else total)
        falling = falling[: running.searchsorted(mass) + 1]
    surely, tied = tokens[above > falling[-1]], tokens[above == falling[-1]]
    kept = np.concatenate([surely, tied[: len(falling) - len(surely)]])
    truncated = np.zeros_like(weights)
    truncated[kept] = weights[kept]
    return truncated


# The tree itself.

BATCH_ROWS, LEAST_ROWS = 256, 16
LOGIT_BYTES = 256 << 20
CACHE_BYTES = 2 << 30
DISTRIBUTIONS_KEPT = 96


class Node:
    """A prefix. `state` belongs to the network; `logits` are the scores of the next token."""

    __slots__ = ("__weakref__", "compute", "depth", "logits", "parent", "state", "token")

    def __init__(
        self, parent: "Node | None", token: int, compute: Callable[[list["Node"]], None]
    ) -> None:
        self.parent, self.token, self.compute = parent, token, compute
        self.depth: int = parent.depth + 1 if parent else 0
        self.logits: Floats | None = None
        self.state: Any = None

    def done(self) -> bool:
        return self.logits is not None

    def lineage(self, until: Callable[["Node"], bool] = lambda _: False) -> list["Node"]:
        """List the nodes down to here, from below the root or an ancestor that meets `until`."""
        line, node = [self], self.parent
        while node and node.parent and not until(node):
            line.append(node)
            node = node.parent
        return line[::-1]


class Holder:
    """Stands for a search that will come back to some nodes, and wants their keys and values."""


class Network(Protocol):
    """Computes next-token logits for many prefixes at once."""

    positions: int
    """How many positions it has computed."""
    cheap_rows: int
    """How many positions take little longer than one, since reading the weights takes the time."""

    @property
    def row_bytes(self) -> int:
        """The memory that a reply under way takes however short it is: any recurrent state."""

    def logits(self, nodes: Sequence[Node]) -> Iterable[Floats]: ...

    def held_bytes(self) -> int:
        """The memory that the states of living nodes take."""


class Tree:
    """The nodes of one network, and the batches in which they are computed."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.root = Node(None, -1, self._compute)
        self._nodes: WeakValueDictionary[tuple[int, int], Node] = WeakValueDictionary()
        self._recent: OrderedDict[Node, int] = OrderedDict()
        self._logit_bytes = 0
        self._distributions: OrderedDict[tuple[Node, Sampling], NextToken] = OrderedDict()
        self._ahead: dict[Node, Iterable[Node]] = {}
        self._held: WeakKeyDictionary[Holder, list[Any]] = WeakKeyDictionary()
        self._lock = RLock()
        self._batcher = Batcher()

    def descend(self, node: Node, tokens: Iterable[int]) -> Node:
        with self._lock:
            for token in tokens:
                child = self._nodes.get((id(node), token))
                if child is None:
                    child = self._nodes[id(node), token] = Node(node, token, node.compute)
                node = child
        return node

    def hold(self, holder: Holder) -> list[Any]:
        """Return a list whose contents live as long as the holder, unless memory runs short."""
        with self._lock:
            held = self._held[holder] = self._held.pop(holder, [])
        return held

    async def next_token(
        self, node: Node, sampling: Sampling, ahead: Iterable[Node] = ()
    ) -> NextToken:
        """Return the distribution of the token after a node.

        The nodes `ahead` may be asked for next. They are computed too, if the batch has room.
        """
        while (logits := node.logits) is None:
            self._ahead[node] = ahead
            try:
                await self._batcher.wait(node)
            finally:
                self._ahead.pop(node, None)
        with self._lock:
            if node in self._recent:
                self._recent.move_to_end(node)
            next_token = self._distributions.pop((node, sampling), None) or NextToken(
                logits, sampling
            )
            self._distributions[node, sampling] = next_token
            if len(self._distributions) > DISTRIBUTIONS_KEPT:
                self._distributions.popitem(last=False)
        return next_token

    @property
    def _is_full(self) -> bool:
        return self.network.held_bytes() > CACHE_BYTES

    def _compute(self, nodes: list[Node]) -> None:
        """Compute the first nodes asked for. The rest wait, and hold no new memory meanwhile."""
        with self._lock:
            self._forget()
            batch = self._batch(self._filled([node for node in nodes if not node.done()]))
            for node, logits in zip(batch, self.network.logits(batch), strict=True):
                node.logits = logits
                self._recent[node] = logits.nbytes
                self._logit_bytes += logits.nbytes

    def _filled(self, nodes: list[Node]) -> list[Node]:
        """Fill a small batch with what its jobs may ask for next, taking from each in turn."""
        if len(nodes) >= self.network.cheap_rows or self._is_full:
            return nodes
        turns = zip_longest(*(self._ahead.get(node, ()) for node in nodes))
        guesses = [node for turn in turns for node in turn if node and not node.done()]
        return list(dict.fromkeys(nodes + guesses))[: self.network.cheap_rows]

    def _batch(self, nodes: list[Node]) -> list[Node]:
        """Past the memory bound, ever fewer replies go on, the longest first, until some end."""
        states = CACHE_BYTES // 2 // max(1, self.network.row_bytes)
        most = min(BATCH_ROWS, max(1, states))
        if (held := self.network.held_bytes()) > CACHE_BYTES:
            started = [n for n in nodes if n.parent and n.parent.state is not None]
            rows = max(min(most, LEAST_ROWS), int(most * (CACHE_BYTES / held) ** 6))
            return sorted(started, key=lambda node: -node.depth)[:rows] or nodes[:1]
        new: set[Node] = set()
        for count, node in enumerate(nodes[:most]):
            if len(new) >= 8 * BATCH_ROWS:
                return nodes[:count]
            new.update(node.lineage(until=lambda n: n.state is not None or n in new))
        return nodes[:most]

    def _forget(self) -> None:
        """Drop what was used longest ago, until the memory is within its bounds."""
        if self._is_full:
            self._distributions.clear()
        while self._recent and (self._logit_bytes > LOGIT_BYTES or self._is_full):
            node, size = self._recent.popitem(last=False)
            node.logits = None
            self._logit_bytes -= size
        if self._is_full:
            for holder in list(self._held):  # the one that has waited longest is first
                del self._held[holder]
                if self.network.held_bytes() <= CACHE_BYTES * 3 // 4:
                    break


class Engine:
    """A token tree, with the vocabulary that turns queries into paths, and paths into replies."""

    def __init__(
        self,
        network: Network,
        render: Callable[[Query], Rendered],
        decode: Callable[[Tokens], str],
        ends: Collection[int],
        context: int | None = None,
        notes: Mapping[str, str] | None = None,
        with_calls: Callable[[str, str], str] = lambda text, tools: text,
    ) -> None:
        """`with_calls` writes the tool calls of a whole reply as JSON."""
        self.with_calls = with_calls
        self.tree = Tree(network)
        self.render = lru_cache(1024)(render)
        self.decode = lru_cache(1 << 14)(decode)
        self.ends, self.context = frozenset(ends), context
        self.notes = notes or {}
        self._starts: WeakValueDictionary[str, Node] = WeakValueDictionary()

    def start(self, query: Query) -> Node:
        """Return the node at the end of the prompt."""
        node = self._starts.get(query.stream)
        if node is None:
            tokens = self.render(query).tokens
            if not tokens or len(tokens) >= (self.context or len(tokens) + 1):
                raise PromptRefused(
                    f"the prompt {query.prompt[:40]!r} has {len(tokens)} tokens; "
                    f"the model takes from 1 to {(self.context or 0) - 1}"
                )
            node = self._starts[query.stream] = self.tree.descend(self.tree.root, tokens)
        return node

    def node(self, query: Query, tokens: Tokens) -> Node:
        """Return the node at the end of a reply's first tokens."""
        return self.tree.descend(self.start(query), tokens)

    def read(self, query: Query, tokens: Tokens) -> tuple[str, str | None]:
        """Return the text of these tokens, and the finish reason if a reply ends with them."""
        ending = self.ending(query, self.start(query), tokens)
        return ending or (self.certain_text(query, tokens), None)

    def ending(self, query: Query, start: Node, tokens: Tokens) -> tuple[str, str] | None:
        """Return the text and finish reason, if a reply ends with these tokens."""
        if tokens[-1] in self.ends:
            text = self.decode(tokens[:-1])
            return self.with_calls(text, query.tools) if query.tools else text, "stop"
        if query.sampling.stop:
            text = self.decode(tokens)
            kept = before_stop(text, query.sampling.stop)
            if kept != text:
                return kept, "stop"
        limit = query.sampling.max_tokens or math.inf
        if len(tokens) >= limit or start.depth + len(tokens) == self.context:
            return self.decode(tokens), "length"
        return None

    def certain_text(self, query: Query, tokens: Tokens) -> str:
        """Return the text that every reply below an unfinished prefix starts with.

        Half a character, or the beginning of a stop string, may yet be taken back.
        """
        return short_of_stop(self.decode(tokens).rstrip("\ufffd"), query.sampling.stop or ())
