"""The samplers under test. Each runs in a process of its own, and prints one line of JSON.

A contender loads a job's model, and yields a function that makes `draws` draws of each task and
gives back the number of tokens generated.
"""

import copy
import gc
import json
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import peers
from measuring import BATCH, CACHED, INSTALLED, LLAMA, OURS, PLAIN
from peers import ROWS, Vocabulary

import ratchet as rt
from ratchet.models.local.model import LocalModel

TEMPERATURE = 0.7
SUBJECTS = [
    "a lighthouse",
    "a desert",
    "a library",
    "a storm",
    "a market",
    "a train",
    "a garden",
    "a harbour",
]

Sampler = Callable[[Sequence[rt.Task], int], int]
notes: dict[str, Any] = {}


class Job(NamedTuple):
    contender: str
    model: str
    tasks: int
    draws: int
    repeats: int = 1
    length: int | None = None
    """Of a long reply, in tokens. Without it the tasks are short ones."""
    top_p: float = 1.0
    top_k: int = 0
    """Only ratchet is timed with these two."""
    gguf: str = ""


def tasks_of(job: Job) -> list[rt.Task]:
    if job.length is None:
        return rt.tasks.multiplication((3, 1), job.tasks)
    prompts = [f"Write a long story about {subject}." for subject in SUBJECTS[: job.tasks]]
    return [rt.Task(prompt, max_tokens=job.length) for prompt in prompts]


def forget(model: LocalModel) -> None:
    """Drops every draw, prompt and prefix, and keeps the weights."""
    engine = model.engine
    render, decode = engine.render.__wrapped__, engine.decode.__wrapped__
    engine.__init__(engine.tree.network, render, decode, engine.ends, engine.context, engine.notes)
    model.store.items.clear()
    gc.collect()


@contextmanager
def ratchet(job: Job) -> Iterator[Sampler]:
    model = rt.load(job.model, temperature=TEMPERATURE, top_p=job.top_p, top_k=job.top_k)
    network = model.engine.tree.network

    def sample(tasks: Sequence[rt.Task], draws: int) -> int:
        forget(model)
        before = network.positions
        rt.peakedness(model, tasks, draws=draws)
        notes["positions"] = network.positions - before
        return sum(len(draw.tokens) for draw in model.store.items.values())

    yield sample


@contextmanager
def transformers(job: Job, cached: bool) -> Iterator[Sampler]:
    import torch

    model, vocabulary = peers.torch_model(job.model), Vocabulary(job.model)
    end = vocabulary.tokenizer.eos_token_id
    notes["dtype"] = str(model.dtype).removeprefix("torch.")

    def generate(rows: torch.Tensor, mask: torch.Tensor, past: Any, limit: int) -> int:
        out = model.generate(
            rows,
            attention_mask=mask,
            past_key_values=past,
            do_sample=True,
            temperature=TEMPERATURE,
            top_k=0,
            top_p=1.0,
            max_new_tokens=limit,
            pad_token_id=end,
        )
        before_end = (out[:, rows.shape[1] :] != end).sum(1)
        return int((before_end + 1).clamp(max=limit).sum())

    @torch.inference_mode()
    def sample(tasks: Sequence[rt.Task], draws: int) -> int:
        prompts, made = [vocabulary.encode(task) for task in tasks], 0
        shared = peers.shared_length(prompts) if cached else 0
        start, each = peers.torch_start(model, prompts[0][:shared], 1), min(draws, ROWS)
        for first in range(0, len(prompts), ROWS // each):
            batch, mask = peers.padded(prompts[first : first + ROWS // each], shared)
            past = copy.deepcopy(start) if cached else None
            if cached:
                past.batch_repeat_interleave(len(batch))
                positions = peers.positions_in(mask)
                own = {"input_ids": batch[:, shared:-1], "position_ids": positions[:, shared:-1]}
                model.base_model(**own, attention_mask=mask[:, :-1], past_key_values=past)
                past.batch_repeat_interleave(each)
            rows, mask = batch.repeat_interleave(each, 0), mask.repeat_interleave(each, 0)
            for _ in range(draws // each):
                made += generate(rows, mask, copy.deepcopy(past), tasks[0].max_tokens)
        return made

    yield sample


@contextmanager
def llama_cpp(job: Job) -> Iterator[Sampler]:
    slots = notes["slots"] = int(os.environ.get("SLOTS", "64"))
    vocabulary = Vocabulary(job.model)

    def ask(task: rt.Task, n: int) -> int:
        prompt = vocabulary.encode(task)
        replies = peers.complete(url, prompt, TEMPERATURE, n_cmpl=n, n_predict=task.max_tokens)
        return sum(reply["tokens_predicted"] for reply in replies)

    def sample(tasks: Sequence[rt.Task], draws: int) -> int:
        each = min(draws, slots)  # the completions of one request share one prefill
        requests = [task for task in tasks for _ in range(draws // each)]
        with ThreadPoolExecutor(slots // each) as pool:
            return sum(pool.map(partial(ask, n=each), requests))

    unified_cache = [] if job.length else ["-kvu"]  # it is faster on short replies only
    with peers.llama_server(job.gguf, slots, 192, *unified_cache) as url:
        yield sample


@contextmanager
def batch_generate(job: Job) -> Iterator[Sampler]:
    model, tokenizer = peers.mlx_model(job.model)  # before the imports, for the sake of its BLAS
    import mlx_lm
    from mlx_lm.sample_utils import make_sampler

    vocabulary = Vocabulary(job.model)

    def sample(tasks: Sequence[rt.Task], draws: int) -> int:
        prompts = [vocabulary.encode(task) for task in tasks]
        caches = peers.mlx_caches(model, prompts)
        out = mlx_lm.batch_generate(
            model,
            tokenizer,
            [prompt[-1:] for prompt in prompts for _ in range(draws)],
            prompt_caches=[cache for cache in caches for _ in range(draws)],
            max_tokens=tasks[0].max_tokens,
            sampler=make_sampler(TEMPERATURE),
            completion_batch_size=ROWS,
            prefill_batch_size=ROWS,
        )
        return out.stats.generation_tokens

    yield sample


@contextmanager
def as_installed(job: Job) -> Iterator[Sampler]:
    import mlx_lm
    from mlx_lm.sample_utils import make_sampler

    model, tokenizer = mlx_lm.load(job.model)
    vocabulary = Vocabulary(job.model)

    def draw(task: rt.Task) -> int:
        prompt, sampler = vocabulary.encode(task), make_sampler(TEMPERATURE)
        steps = mlx_lm.stream_generate(model, tokenizer, prompt, task.max_tokens, sampler=sampler)
        return len(list(steps))

    yield lambda tasks, draws: sum(draw(task) for task in tasks for _ in range(draws))


CONTENDERS = {
    OURS: ratchet,
    CACHED: partial(transformers, cached=True),
    PLAIN: partial(transformers, cached=False),
    LLAMA: llama_cpp,
    BATCH: batch_generate,
    INSTALLED: as_installed,
}


def peak_gigabytes(contender: str) -> float:
    """Over the whole life of the process that holds the model, its loading included."""
    who = resource.RUSAGE_CHILDREN if contender == LLAMA else resource.RUSAGE_SELF
    bytes_in_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(who).ru_maxrss * bytes_in_unit / 1e9


def main(job: Job) -> None:
    tasks, seconds = tasks_of(job), []
    with CONTENDERS[job.contender](job) as sample:
        if job.contender != INSTALLED:  # there one draw is the whole measurement
            sample([rt.Task("Hello.", max_tokens=2)], 1)  # finishes any lazy loading
        for _ in range(job.repeats):
            start = time.perf_counter()
            notes["tokens"] = sample(tasks, job.draws)
            seconds.append(time.perf_counter() - start)
    print(json.dumps(notes | {"seconds": seconds, "gigabytes": peak_gigabytes(job.contender)}))


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
