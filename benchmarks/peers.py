"""Loads the other samplers, each set up to be as fast as it can on a CPU."""

import ctypes
import ctypes.util
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ratchet as rt

ROWS = 128
"""How many replies a peer decodes side by side."""

Prompts = Sequence[Sequence[int]]


class Vocabulary:
    """Turns a task into the tokens that ratchet gives the model, and tokens into a reply."""

    def __init__(self, folder: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        listed = getattr(AutoConfig.from_pretrained(folder), "eos_token_id", None)
        ends = listed if isinstance(listed, list) else [listed]
        self.ends = {self.tokenizer.eos_token_id, *ends} - {None}

    def encode(self, task: rt.Task) -> list[int]:
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(task.transcript + task.prefill)
        turns = list(task.messages) or [{"role": "user", "content": task.prompt}]
        text = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        return self.tokenizer.encode(text + task.prefill, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)


def shared_length(prompts: Prompts) -> int:
    """How many tokens all prompts start with, leaving each at least two of its own."""
    same = [len(set(column)) == 1 for column in zip(*prompts, strict=False)]
    return [*same[:-2], False].index(False)


def torch_model(folder: str) -> Any:
    """In whichever of bfloat16 and float32 this processor multiplies faster."""
    import torch
    from transformers import AutoModelForCausalLM

    def seconds(dtype: torch.dtype) -> float:
        x, weight = torch.rand(ROWS, 960, dtype=dtype), torch.rand(2560, 960, dtype=dtype)
        times = []
        for _ in range(20):
            start = time.perf_counter()
            torch.nn.functional.linear(x, weight)
            times.append(time.perf_counter() - start)
        return min(times)

    dtype = min((torch.bfloat16, torch.float32), key=seconds)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def padded(prompts: Prompts, shared: int) -> tuple[Any, Any]:
    """Tokens and their attention mask. Padding follows the shared start, to keep it shared."""
    import torch

    width = max(map(len, prompts))
    tokens = torch.zeros(len(prompts), width, dtype=torch.long)
    mask = torch.ones_like(tokens)
    for row, prompt in enumerate(prompts):
        own_start = shared + width - len(prompt)
        tokens[row, :shared] = torch.tensor(prompt[:shared])
        tokens[row, own_start:] = torch.tensor(prompt[shared:])
        mask[row, shared:own_start] = 0
    return tokens, mask


def positions_in(mask: Any) -> Any:
    return (mask.cumsum(1) - 1).clamp(min=0)


def torch_start(model: Any, tokens: Sequence[int], rows: int) -> Any:
    """A cache of the shared start, computed once and repeated for each row."""
    import torch
    from transformers import DynamicCache

    cache = DynamicCache()
    if tokens:
        model.base_model(torch.tensor([tokens]), past_key_values=cache)
        cache.batch_repeat_interleave(rows)
    return cache


def mlx_model(folder: str) -> tuple[Any, Any]:
    """With its tokenizer. On Linux it runs in float32 on OpenBLAS, since mlx's own BLAS is slow."""
    if sys.platform == "linux":
        ctypes.CDLL(ctypes.util.find_library("openblas"), ctypes.RTLD_GLOBAL)
    import mlx.core as mx
    import mlx_lm

    model, tokenizer = mlx_lm.load(folder)
    if sys.platform == "linux":
        mx.disable_compile()
        model.set_dtype(mx.float32)
    mx.eval(model.parameters())
    mx.clear_cache()
    return model, tokenizer


def mlx_caches(model: Any, prompts: Prompts) -> list[list[Any]]:
    """A cache of each prompt but for its last token. The shared start is computed once.

    mlx-lm copies a cache into each batch that it joins, whether it is plain, rotating or
    recurrent, so one cache serves any number of replies.
    """
    import mlx.core as mx
    from mlx_lm.generate import PromptProcessingBatch
    from mlx_lm.models.cache import make_prompt_cache

    def extended(cache: list[Any], continuations: Prompts) -> list[list[Any]]:
        rows = list(range(len(continuations)))
        batch = PromptProcessingBatch(model, rows, [cache] * len(rows))
        batch.prompt([list(tokens) for tokens in continuations])
        caches = [batch.extract_cache(row) for row in rows]
        mx.eval([layer.state for layers in caches for layer in layers])
        return caches

    shared, start = shared_length(prompts), make_prompt_cache(model)
    if shared:
        [start] = extended(start, [prompts[0][:shared]])
    return extended(start, [prompt[shared:-1] for prompt in prompts])


@contextmanager
def llama_server(gguf: str, slots: int, context: int, *flags: str) -> Iterator[str]:
    """The address of a server with room for `context` tokens in each slot."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = ["llama-server", "-m", gguf, "--port", str(port), "-t", str(os.cpu_count())]
    command += ["-np", str(slots), "-c", str(context * slots), "--cache-ram", "0", *flags]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while not is_ready(url):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(
                        f"llama-server stopped:\n{log.read()[-1500:].decode(errors='replace')}"
                    )
                time.sleep(0.25)
            yield url
        finally:
            server.kill()


def is_ready(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health").close()
    except OSError:
        return False
    return True


def complete(
    url: str, prompt: Sequence[int], temperature: float, **fields: Any
) -> list[dict[str, Any]]:
    """llama.cpp's completions of a prompt, with its cache on and none of its cuts to the tail."""
    body = {"prompt": prompt, "temperature": temperature, "cache_prompt": True}
    body |= {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "samplers": ["temperature"]}
    replies = post(f"{url}/completion", body | fields)
    return replies if isinstance(replies, list) else [replies]


def post(url: str, body: dict[str, Any]) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode(), 3600) as response:
        return json.load(response)
