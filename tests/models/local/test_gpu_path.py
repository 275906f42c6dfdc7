"""The path of Metal and CUDA, on whatever device there is: the bytes that it takes."""

import gc
import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest
from support.forward_pass import logits_of
from support.places import ROOT
from support.tiny_models import in_16_and_32_bits, tiny

from ratchet.models.local.networks import caches, network_for, pools
from ratchet.models.local.networks.caches import GatheringCache
from ratchet.models.local.networks.pools import Slots
from ratchet.sampler.tree import Node, Tree

pytestmark = pytest.mark.usefixtures("as_on_a_gpu")
WIDE_HEADS = {"model_type": "llama", "head_dim": 128}
ROWS, PROMPT = 32, tuple(token % 32 for token in range(500))
COPY = ROWS * len(PROMPT) * 2 * 2 * 128 * 4
"""One layer's keys and values, for every row."""


def peak_of_a_step(network):
    tree = Tree(network)
    logits_of(tree, [(*PROMPT, token) for token in range(ROWS)])
    logits_of(tree, [(*PROMPT, token, 1) for token in range(ROWS)])
    gc.collect()
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    logits_of(tree, [(*PROMPT, token, 1, 2) for token in range(ROWS)])
    return mx.get_peak_memory() - before


def test_a_step_makes_no_copy_of_each_rows_keys():
    assert peak_of_a_step(caches.SharedCache(tiny(WIDE_HEADS), GatheringCache)) > COPY
    assert peak_of_a_step(network_for(tiny(WIDE_HEADS))) < COPY / 4


def test_idle_buffers_are_bounded(monkeypatch):
    def most_idle(bound):
        monkeypatch.setattr(caches, "IDLE_BYTES", bound)
        tree, idle = Tree(network_for(tiny(WIDE_HEADS))), []
        mx.clear_cache()
        for length in range(40, 200, 16):
            logits_of(tree, [(length % 31, *PROMPT[:length])])
            idle.append(mx.get_cache_memory())
        return max(idle)

    assert most_idle(1 << 20) < 1.1 * (1 << 20) < most_idle(1 << 40) / 2


def test_a_reply_fills_its_pages_and_gives_them_back():
    slots, root = Slots(page=16), Node(None, -1, list.clear)

    def extend(node, count):
        for _ in range(count):
            node = Node(node, 0, list.clear)
            node.state = slots.assign([node])[node]
        return node

    prompt = extend(root, 20)
    first, second = extend(prompt, 12), extend(prompt, 17)
    assert first.state.path.tolist() == list(range(32))
    assert second.state.path.tolist() == [*range(20), *range(32, 49)]
    assert slots.used == 64
    del first, second
    assert slots.used == 32
    assert len(set(extend(prompt, 40).state.path)) == 60
    assert slots.size == 64


def test_the_paths_of_a_long_prompt_take_linear_room():
    node = Node(None, -1, list.clear)
    for _ in range(4000):
        node = Node(node, 0, list.clear)
    lines = {slot.line for slot in Slots().assign([node]).values()}
    assert sum(len(line.slots) for line in lines) < 8 * 4000


def test_bfloat16_moves_logits_by_its_own_rounding_and_no_more():
    """Beside float32 on the same weights, the tree errs about as much as a plain pass does."""
    half, single = in_16_and_32_bits(WIDE_HEADS, mx.bfloat16)
    paths = [(*PROMPT[:20], token, token) for token in range(16)]
    truth = np.array(single(mx.array(paths))[:, -1])
    plain = np.array(half(mx.array(paths))[:, -1].astype(mx.float32))
    found = np.array(logits_of(Tree(network_for(half)), paths))
    assert 0 < np.abs(found - truth).mean() < 1.5 * np.abs(plain - truth).mean()


def one_step(q, keys, values):
    """The last position's attention for each row, by pages. They are (rows, heads, length, dim)."""
    rows, _, length, _ = keys.shape
    paths = np.arange(rows * length).reshape(rows, length)
    pool, batch = pools.PagedPool(), pools.Batch.__new__(pools.Batch)
    vars(batch).update(length=1, paths=list(paths), own=paths.ravel(), _pages={})
    pool.write(batch, keys, values)
    return np.array(pool.attend(batch, q, 0.3, None, None).astype(mx.float32))


def exact_attention(*arrays):
    q, keys, values = (np.array(x.astype(mx.float32), np.float64) for x in arrays)
    scores = 0.3 * q @ keys.swapaxes(2, 3)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ values


@pytest.fixture
def gather_mm_of_a_gpu(monkeypatch):
    """It takes 16 bits, gives its inputs' dtype, and has CUDA's limit on the grid."""
    of_the_cpu = mx.gather_mm

    def gather_mm(a, b, rhs_indices):
        assert rhs_indices.size <= 65_535
        product = of_the_cpu(a.astype(mx.float32), b.astype(mx.float32), rhs_indices=rhs_indices)
        return product.astype(mx.result_type(a.dtype, b.dtype))

    monkeypatch.setattr(mx, "gather_mm", gather_mm)
    monkeypatch.setattr(pools, "can_page", lambda dtype: True)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_attention_scores_near_3000_keep_their_differences(gather_mm_of_a_gpu, dtype):
    rng = np.random.default_rng(0)
    q, keys, values = (rng.normal(size=(2, 2, length, 16)) for length in (1, 48, 48))
    q[..., 0] = keys[..., 0] = 100
    arrays = [mx.array(x).astype(dtype) for x in (q, keys, values)]
    assert np.abs(one_step(*arrays) - exact_attention(*arrays)).max() < 0.02


def test_256_rows_of_512_tokens_keep_within_cudas_grid(gather_mm_of_a_gpu):
    rng = np.random.default_rng(0)
    arrays = [mx.array(rng.normal(size=(256, 8, n, 8)), mx.float32) for n in (1, 512, 512)]
    assert np.abs(one_step(*arrays) - exact_attention(*arrays)).max() < 1e-4


def test_it_needs_no_onnxruntime():
    script = (
        "import sys; sys.modules.update(onnx=None, onnxruntime=None, threadpoolctl=None)\n"
        "from support.forward_pass import check; from support.tiny_models import tiny\n"
        "from ratchet.models.local.networks import cpu, network_for\n"
        "cpu.needs_help = lambda: False\n"
        "llama = {'model_type': 'llama'}\n"
        "check(network_for(tiny(llama)), tiny(llama))\n"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True)
    assert done.returncode == 0, done.stderr
