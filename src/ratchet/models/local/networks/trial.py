"""Tries a way of running a model on a small tree, beside the model's own forward pass."""

from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

from ratchet.models.local.networks.matrix import as_numpy
from ratchet.sampler.tree import Floats, Network, Tree

PROMPTS = [(11, 12, 13, 14, 15, 16), (11, 12, 17, 18, 19, 20), (21, 22, 23, 24, 25, 26, 27), (21,)]
"""They branch, and differ in length, so that the rows of a pass have different pasts."""
STEPS = [(PROMPTS[3], 28), (PROMPTS[0], 28), (PROMPTS[0], 29), (PROMPTS[2], 30)]
CHECKED = [(*prompt, token) for prompt, token in STEPS[2:]]

SINGLE_TOLERANCE, HALF_TOLERANCE = 0.002, 0.25
"""The root mean square error of logits, over their spread, in 32 and in 16 bits."""


class Trial:
    def __init__(self, model: Any) -> None:
        passes = [model(mx.array([path]), cache=make_prompt_cache(model)) for path in CHECKED]
        self.expected = [as_numpy(logits[0, -1]) for logits in passes]
        halves = any(
            w.dtype in (mx.bfloat16, mx.float16) for _, w in tree_flatten(model.parameters())
        )
        # A GPU may multiply float32 as TF32, which has no more digits than float16.
        coarse = halves or mx.default_device() == mx.gpu
        self.tolerance = HALF_TOLERANCE if coarse else SINGLE_TOLERANCE

    def passes(self, network: Network) -> bool:
        tree = Tree(network)
        prompts = {path: tree.descend(tree.root, path) for path in PROMPTS}
        list(network.logits(list(prompts.values())))
        steps = [tree.descend(prompts[prompt], [token]) for prompt, token in STEPS]
        found = list(network.logits(steps))[-len(CHECKED) :]
        return all(error <= self.tolerance for error in map(error_of, found, self.expected))


def error_of(found: Floats, expected: Floats) -> float:
    """Tokens that the model itself bans are left out."""
    allowed = expected != -np.inf
    difference = found[allowed] - expected[allowed]
    return float(np.sqrt(np.mean(difference**2)) / expected[allowed].std())
