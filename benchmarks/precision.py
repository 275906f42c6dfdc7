"""Measures how far batching on the token tree moves a model's output, in each dtype.

It takes the path of Metal and CUDA on any device, and on a Linux CPU that one's path as well.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import model_files
import numpy as np
from mlx_lm.utils import load_model, load_tokenizer

import ratchet as rt
from ratchet.draws.draw import Sampling, Tokens
from ratchet.models.local.networks import cpu, network_for, pools
from ratchet.sampler.tree import NextToken, Tree


@contextmanager
def on_the_gpu_path() -> Iterator[None]:
    """A CPU lacks the paged product in 16 bits, so there it sums in float32 and rounds once."""
    gather_mm = mx.gather_mm

    def rounded(a: mx.array, b: mx.array, **indices: mx.array) -> mx.array:
        return gather_mm(a.astype(mx.float32), b.astype(mx.float32), **indices).astype(a.dtype)

    with (
        patch.object(cpu, "needs_help", return_value=False),
        patch.object(pools, "can_page", return_value=True),
        patch.object(mx, "gather_mm", rounded if mx.default_device() == mx.cpu else gather_mm),
    ):
        yield


def prefixes(folder: Path) -> list[Tokens]:
    """Four prompts, each alone and with the starts of three replies."""
    tokenizer = load_tokenizer(folder)
    prompts = [task.prefill for task in rt.tasks.multiplication((3, 1), 4)]
    texts = [prompt.strip() + reply for prompt in prompts for reply in ("", " 1", " 25", " 3,")]
    return [tuple(tokenizer.encode(f"Work it out: {text}")) for text in texts]


def model_in(folder: Path, dtype: mx.Dtype) -> Any:
    model, _ = load_model(folder)
    model.set_dtype(dtype)
    return model


def alone(model: Any, paths: list[Tokens]) -> np.ndarray:
    return np.array([model(mx.array([path]))[0, -1].astype(mx.float32) for path in paths])


def batched(model: Any, paths: list[Tokens]) -> np.ndarray:
    tree = Tree(network_for(model))
    return np.array(list(tree.network.logits([tree.descend(tree.root, path) for path in paths])))


def gap(found: np.ndarray, expected: np.ndarray) -> str:
    """The largest change of a logit, and of a set of next tokens' probability."""
    moved = [
        np.abs(NextToken(one, Sampling()).p - NextToken(other, Sampling()).p).sum() / 2
        for one, other in zip(found, expected, strict=True)
    ]
    return f"{np.abs(found - expected).max():.2g}; {100 * max(moved):.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=model_files.MODEL, help="a name or a folder")
    name = parser.parse_args().model
    folder = model_files.real(name)
    if cpu.needs_help():
        mx.disable_compile()
    paths = prefixes(folder)
    truth = alone(model_in(folder, mx.float32), paths)
    print(f"{name} on {mx.default_device()}: the largest change of a logit; of mass, in points\n")
    print("| dtype | batched, against alone | batched, against float32 | alone, against float32 |")
    print("|---|---|---|---|")
    if cpu.needs_help():
        moved = gap(batched(model_in(folder, mx.float32), paths), truth)
        print(f"| float32, a Linux CPU's path | {moved} | | |")
    for dtype in ("float32", "float16", "bfloat16"):
        model = model_in(folder, getattr(mx, dtype))
        single = alone(model, paths)
        with on_the_gpu_path():
            together = batched(model, paths)
        gaps = [gap(together, single), gap(together, truth), gap(single, truth)]
        print(f"| {dtype} | {' | '.join(gaps)} |", flush=True)


if __name__ == "__main__":
    main()
