"""Sets a network beside a model's plain forward pass."""

import random

import mlx.core as mx
import numpy as np
import pytest

from ratchet.sampler.tree import Tree

if mx.default_device() == mx.cpu:
    mx.disable_compile()  # which would run a C++ compiler for each activation


def logits_of(tree, paths):
    nodes = [tree.descend(tree.root, path) for path in paths]
    found = {}
    while waiting := [node for node in nodes if node not in found]:
        tree.root.compute(waiting)
        found |= {node: node.logits for node in waiting if node.done()}
    return [found[node] for node in nodes]


def check(network, plain):
    """Prompts of several lengths that share starts, then branches, then a forgotten node.

    The longest passes every tiny model's window, and the end of a page.
    """
    stream, tree = random.Random(0), Tree(network)
    paths = [(1, 2, 3, *stream.choices(range(32), k=k)) for k in (0, 5, 5, 19)] + [(7,)]
    for _ in range(3):
        for path, found in zip(paths, logits_of(tree, paths), strict=True):
            assert found == pytest.approx(np.array(plain(mx.array([path]))[0, -1]), abs=2e-3)
        tree.descend(tree.root, paths[0]).logits = None
        continued = [*paths[-2:], *stream.choices(paths, k=2), paths[-2]]
        paths = [paths[0], *((*path, stream.randrange(32)) for path in continued)]
