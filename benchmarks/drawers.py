"""The peers, as they draw for best-of-N: in batches, and with each prompt's cache kept.

A peer loads a model, and yields a function that takes tasks and a temperature, computes the
prompts, and gives back their `Drawer`.
"""

import copy
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import peers
from best_of_n import Drawer, Reply
from peers import Vocabulary

import ratchet as rt
from ratchet.answers import settles
from ratchet.draws.draw import DEFAULT_MAX_TOKENS, before_stop

Peer = Callable[[Sequence[rt.Task], float], Drawer]


def limit_of(task: rt.Task) -> int:
    return task.max_tokens or DEFAULT_MAX_TOKENS


def ending(task: rt.Task, tokens: Sequence[int], vocabulary: Vocabulary) -> Reply | None:
    """The reply, if it ends with these tokens. As in ratchet, it ends once its answer is fixed."""
    if tokens[-1] in vocabulary.ends:
        return Reply(vocabulary.decode(tokens[:-1]))
    text = vocabulary.decode(tokens)
    kept, settled = before_stop(text, task.stop), settles(task.key)
    if kept != text or (settled and settled(text)):
        return Reply(kept)
    return Reply(text, "length") if len(tokens) == limit_of(task) else None


@contextmanager
def transformers(folder: str, seed: int) -> Iterator[Peer]:
    """Unlike `generate`, it drops finished rows, and keeps the logits that follow each prompt."""
    import torch
    from transformers import DynamicCache

    model, vocabulary = peers.torch_model(folder), Vocabulary(folder)
    torch.manual_seed(seed)

    def choose(logits: torch.Tensor, temperature: float) -> torch.Tensor:
        """torch.multinomial is far slower: it draws a random number for every token."""
        totals = torch.softmax(logits.float() / temperature, -1).cumsum(-1)
        return torch.searchsorted(totals, torch.rand(len(totals), 1) * totals[:, -1:])

    def forward(tokens: torch.Tensor, mask: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
        positions = peers.positions_in(mask)[:, -tokens.shape[1] :]
        options = {"attention_mask": mask, "position_ids": positions, "logits_to_keep": 1}
        return model(tokens, past_key_values=cache, **options).logits[:, -1]

    def begin(tasks: Sequence[rt.Task], temperature: float) -> Drawer:
        prompts = [vocabulary.encode(task) for task in tasks]
        shared = peers.shared_length(prompts)
        batch, prompt_mask = peers.padded(prompts, shared)
        kept = peers.torch_start(model, prompts[0][:shared], len(prompts))
        first_logits = forward(batch[:, shared:], prompt_mask, kept)

        def draw(indices: Sequence[int]) -> list[Reply]:
            # A cache grows by concatenation, so shallow copies leave the kept one as it is.
            cache = copy.copy(kept)
            cache.layers = [copy.copy(layer) for layer in kept.layers]
            row_of = {index: index for index in indices}
            written: dict[int, list[int]] = {index: [] for index in indices}
            replies: dict[int, Reply | None] = {}
            logits, mask = first_logits, prompt_mask
            while True:
                chosen = choose(logits[list(row_of.values())], temperature)
                for index, token in zip(row_of, chosen[:, 0].tolist(), strict=True):
                    written[index].append(token)
                    replies[index] = ending(tasks[index], written[index], vocabulary)
                going = [index for index in row_of if replies[index] is None]
                if not going:
                    return [replies[index] for index in indices]
                if len(going) < len(mask):
                    rows = torch.tensor([row_of[index] for index in going])
                    cache.batch_select_indices(rows)
                    mask = mask[rows]
                row_of = {index: row for row, index in enumerate(going)}
                mask = torch.nn.functional.pad(mask, (0, 1), value=1)
                last = torch.tensor([written[index][-1:] for index in going])
                logits = forward(last, mask, cache)

        return draw

    with torch.inference_mode():
        yield begin


@contextmanager
def llama_cpp(folder: str, seed: int, gguf: str, tasks: Sequence[rt.Task]) -> Iterator[Peer]:
    """Each task has a slot of its own, which holds its prompt from round to round.

    The slots have one unified cache. Otherwise each gap that a solved task leaves splits the batch.
    """
    vocabulary, seeds = Vocabulary(folder), random.Random(seed)
    context = max(len(vocabulary.encode(task)) + limit_of(task) for task in tasks) + 1

    def begin(tasks: Sequence[rt.Task], temperature: float) -> Drawer:
        prompts = [vocabulary.encode(task) for task in tasks]
        if shared := peers.shared_length(prompts):
            peers.complete(url, prompts[0][:shared], temperature, id_slot=0, n_predict=1)
            peers.post(f"{url}/slots/0?action=save", {"filename": "start"})
            for slot in range(1, len(tasks)):
                peers.post(f"{url}/slots/{slot}?action=restore", {"filename": "start"})

        def ask(index: int, seed: int) -> Reply:
            task = tasks[index]
            fields = {"id_slot": index, "n_predict": limit_of(task), "stop": task.stop}
            [reply] = peers.complete(url, prompts[index], temperature, seed=seed, **fields)
            return Reply(reply["content"], "length" if reply["stop_type"] == "limit" else "stop")

        def draw(indices: Sequence[int]) -> list[Reply]:
            return list(pool.map(ask, indices, [seeds.getrandbits(31) for _ in indices]))

        return draw

    with (
        tempfile.TemporaryDirectory() as saved,
        peers.llama_server(gguf, len(tasks), context, "-kvu", "--slot-save-path", saved) as url,
        ThreadPoolExecutor(len(tasks)) as pool,
    ):
        yield begin


@contextmanager
def batch_generate(folder: str, seed: int) -> Iterator[Peer]:
    """The generator inside `mlx_lm.batch_generate`, since the function takes no stop strings."""
    model, _ = peers.mlx_model(folder)  # before the imports, for the sake of its BLAS
    import mlx.core as mx
    from mlx_lm.generate import BatchGenerator
    from mlx_lm.sample_utils import make_sampler

    vocabulary = Vocabulary(folder)
    mx.random.seed(seed)

    def begin(tasks: Sequence[rt.Task], temperature: float) -> Drawer:
        prompts = [vocabulary.encode(task) for task in tasks]
        caches = peers.mlx_caches(model, prompts)
        sizes = {"completion_batch_size": len(tasks), "prefill_batch_size": len(tasks)}
        generator = BatchGenerator(model, sampler=make_sampler(temperature), **sizes)

        def draw(indices: Sequence[int]) -> list[Reply]:
            rows = generator.insert(
                [prompts[index][-1:] for index in indices],
                [limit_of(tasks[index]) for index in indices],
                [caches[index] for index in indices],
            )
            task_of = {row: tasks[index] for row, index in zip(rows, indices, strict=True)}
            written: dict[int, list[int]] = {row: [] for row in rows}
            replies: dict[int, Reply | None] = {}
            while steps := generator.next_generated():
                for step in steps:
                    written[step.uid].append(step.token)
                    replies[step.uid] = ending(task_of[step.uid], written[step.uid], vocabulary)
                generator.remove([step.uid for step in steps if replies[step.uid] is not None])
            return [replies[row] for row in rows]

        return draw

    yield begin
