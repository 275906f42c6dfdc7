"""Weight matrices on a CPU: the products are those of mlx's own weights, quantised or not."""

import os
import subprocess
import sys
import threading
import time
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from ratchet.models.local.networks import cpu, kernels

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses onnxruntime")
FORMATS = [
    None,
    *((64, bits, "affine") for bits in (2, 3, 4, 5, 6, 8)),
    (32, 4, "affine"),
    (128, 4, "affine"),
    (32, 4, "mxfp4"),
    (16, 4, "nvfp4"),
    (32, 8, "mxfp8"),
]


def layer_of(layout, outputs=100, bias=True):
    mx.random.seed(outputs)
    layer = nn.Linear(256, outputs, bias)
    layer.set_dtype(mx.bfloat16)
    if layout:
        layer = layer.to_quantized(*layout)
    return layer


def own_product(layer, x):
    layer.set_dtype(mx.float32)
    return np.array(layer(mx.array(x)))


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("layout", FORMATS, ids=str)
def test_products_are_mlxs_own(layout, rows, monkeypatch):
    monkeypatch.setattr(kernels, "LEAST_WEIGHTS", 1)
    monkeypatch.setattr(kernels, "MOST_WEIGHTS", 256 * 32)
    layers = [layer_of(layout), layer_of((64, 8, "affine"), 7, bias=False)]
    x = np.random.default_rng(0).normal(size=(rows, 256)).astype(np.float32)
    found = kernels.Matrix(*layers)(x)
    assert found == pytest.approx(np.hstack([own_product(each, x) for each in layers]), abs=1e-4)


@pytest.mark.parametrize(
    ("layout", "documented"),
    [
        *(((64, bits, "affine"), 0.6) for bits in (2, 3, 4)),
        *(((64, bits, "affine"), 1.2) for bits in (5, 6, 8)),
        ((32, 4, "mxfp4"), 1.4),
        ((16, 4, "nvfp4"), 1.8),
    ],
    ids=str,
)
def test_a_weight_takes_the_bytes_that_the_docs_give(layout, documented):
    arrays = kernels.codes_of(layer_of(layout), slice(None))
    assert round(sum(array.nbytes for array in arrays) / (100 * 256), 1) == documented


def test_weights_that_were_stored_transposed():
    layer = nn.Linear(256, 100)
    layer.weight = mx.random.normal((256, 100)).T
    x = np.eye(3, 256, dtype=np.float32)
    assert kernels.Matrix(layer)(x) == pytest.approx(own_product(layer, x), abs=1e-5)


def test_a_layer_can_still_read_its_weights():
    model, expected = nn.Sequential(layer_of(None)), layer_of(None).weight.astype(mx.float32)
    cpu.speed_up(model)
    assert np.array(model.layers[0].weight) == pytest.approx(np.array(expected), abs=1e-6)


def test_four_bit_weights_take_far_less_room_than_float32():
    script = """
import gc, psutil, mlx.core as mx, mlx.nn as nn
from ratchet.models.local.networks.kernels import Matrix
layer = nn.QuantizedLinear(64, 64, bias=False)
layer.weight = mx.ones((1024, 128), mx.uint32)
layer.scales = layer.biases = mx.ones((1024, 16))
first, before = Matrix(layer), psutil.Process().memory_info().rss
held = [Matrix(layer) for _ in range(100)]
print((psutil.Process().memory_info().rss - before) / (100 * 1024 * 1024))
"""
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert 0.4 < float(done.stdout) < 1.5, done.stderr


def test_work_that_is_spread_already_stays_on_its_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    threads = {0: set(), 1: set()}

    def note(share, _):
        time.sleep(0.01)
        threads[share].add(threading.get_ident())

    kernels.on_all_cores(lambda share: kernels.on_all_cores(partial(note, share), range(4)), [0, 1])
    assert [len(found) for found in threads.values()] == [1, 1]


def test_work_is_shared_among_cores_and_a_failure_is_raised(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    together = threading.Barrier(3, timeout=30)
    kernels.on_all_cores(lambda _: together.wait(), range(3))

    def fail_elsewhere(_):
        together.wait()
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError

    with pytest.raises(MemoryError):
        kernels.on_all_cores(fail_elsewhere, range(3))


def test_onnxruntime_is_told_to_report_nothing():
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    script = "import os, ratchet; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", script], env=env).strip() == b"1"
