"""Every way of running a network agrees with mlx-lm's plain, uncached forward pass."""

import json
import sys

import mlx.core as mx
import pandas as pd
import pytest
from studies.recurrence import recurrence
from support.forward_pass import check
from support.tiny_models import tiny

import ratchet as rt
from ratchet.models.local.networks import caches, network_for
from ratchet.sampler import tree

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 16}
QWEN3 = {
    "model_type": "qwen3",
    "head_dim": 32,
    "max_position_embeddings": 99,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
}
MAMBA = {
    "state_size": 8,
    "conv_kernel": 4,
    "use_bias": False,
    "use_conv_bias": True,
    "time_step_rank": 32,
}
GPT2 = {
    "n_ctx": 99,
    "n_embd": 64,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 99,
    "layer_norm_epsilon": 1e-5,
    "num_key_value_heads": None,
}
CASES = {
    "llama": (
        {"model_type": "llama", "rope_scaling": LLAMA3, "attention_bias": True, "mlp_bias": True},
        "NumpyLlama",
    ),
    "qwen2": ({"model_type": "qwen2"}, "NumpyLlama"),
    "qwen3": (QWEN3, "NumpyLlama"),
    "gpt2": ({"model_type": "gpt2", **GPT2}, "SharedCache"),
    "interleaved rope": ({"model_type": "llama", "rope_traditional": True}, "SharedCache"),
    "sliding window": (
        {
            "model_type": "llama",
            "sliding_window": 4,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        "SharedCache",
    ),
    "recurrent": ({"model_type": "mamba", **MAMBA}, "SharedCache"),
}


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("name", CASES)
def test_architectures(name, bits):
    config, expected = CASES[name]
    network = network_for(tiny(config, bits))
    if sys.platform == "linux" and mx.default_device() == mx.cpu:
        assert type(network).__name__ == expected
    check(network, tiny(config, bits))


@pytest.mark.parametrize("name", ["llama", "qwen3", "sliding window"])
def test_quantised_models_on_the_path_that_gpus_take(name, as_on_a_gpu):
    check(network_for(tiny(CASES[name][0], 4)), tiny(CASES[name][0], 4))


@pytest.mark.parametrize("name", ["qwen2", "gpt2", "recurrent"])
def test_dropping_everything_that_may_be_dropped_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(tree, "LOGIT_BYTES", 3000)
    monkeypatch.setattr(caches, "SNAPSHOT_BYTES", 0)
    monkeypatch.setattr(caches, "SPARE_BYTES", 0)
    monkeypatch.setattr("ratchet.models.local.networks.caches.RUN_LENGTH", 3)
    monkeypatch.setattr("ratchet.models.local.networks.llama.PASS_ROWS", 3)
    check(network_for(tiny(CASES[name][0])), tiny(CASES[name][0]))
    check(caches.OwnCache(tiny(CASES[name][0])), tiny(CASES[name][0]))


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_cores_that_take_rows_of_their_own_change_nothing(name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr("ratchet.models.local.networks.llama.CORE_ROWS", 1)
    check(network_for(tiny(CASES[name][0])), tiny(CASES[name][0]))


def test_a_folder_model_has_one_start_token_and_both_end_tokens(folder):
    model = rt.load(folder, system="9", temperature=50)
    assert model.render(model.query(rt.Task("1 2", prefill="3"))).tokens == (0, 14, 6, 7, 4, 8)
    plain = rt.load(folder, chat_template=False)
    assert plain.render(plain.query(rt.Task("1 2"))).tokens == (0, 6, 7)
    rt.peakedness(model, rt.Task("1"), draws=60)
    draws = model.store.items.values()
    assert {draw.tokens[-1] for draw in draws if draw.finish == "stop"} == {1, 2}
    assert not any({1, 2} & set(draw.tokens[:-1]) for draw in draws)
    assert max(len(draw.tokens + draw.prompt_tokens) for draw in draws) == 40
    with pytest.raises(rt.InputError, match="has 52 tokens"):
        rt.solve(rt.load(folder), rt.Task("1 " * 50, answer="1"))


def test_every_end_token_of_the_tokenizer_ends_a_reply(folder, monkeypatch):
    monkeypatch.setattr("mlx_lm.tokenizer_utils.TokenizerWrapper.eos_token_ids", {2, 9})
    assert rt.load(folder, system="its own engine").engine.ends == {1, 2, 9}


def test_on_metal_the_weights_are_wired(monkeypatch):
    wired = []
    monkeypatch.setattr("ratchet.models.local.networks.cpu.needs_help", lambda: False)
    monkeypatch.setattr(mx.metal, "is_available", lambda: not wired)
    monkeypatch.setattr(mx, "device_info", lambda: {"max_recommended_working_set_size": 7})
    monkeypatch.setattr(mx, "set_wired_limit", wired.append)
    network_for(tiny({"model_type": "llama"}))
    assert wired == [7]


def test_a_tight_memory_bound_gives_the_same_draws(folder, monkeypatch):
    def tallies():
        tasks = [rt.Task(f"1 2 {i}", max_tokens=6) for i in range(5)]
        return rt.peakedness(rt.load(folder, temperature=3), tasks, draws=10).tasks

    roomy = tallies()
    monkeypatch.setattr(tree, "CACHE_BYTES", 0)
    monkeypatch.setattr("ratchet.models.local.model._engines", {})
    assert tallies() == roomy


def test_new_weights_in_a_folder_are_a_new_revision(folder):
    before = rt.load(folder).identity["revision"]
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert rt.load(folder).identity["revision"] != before


def test_recurrence_starts_from_the_unchanged_model(folder):
    model = rt.load(folder)
    prompt = model.render(model.query(rt.Task("1"))).tokens
    plain = tiny(json.loads((folder / "config.json").read_text()))
    best = model.engine.decode((int(plain(mx.array([prompt]))[0, -1].argmax()),))
    found = recurrence(model, [rt.Task("1", answer=best)], passes=3, layers=(1, 2))
    frame = pd.DataFrame(found["passes"])
    h = plain.layers[0](plain.model.embed_tokens(mx.array([prompt])), "causal")
    steps = []
    for _ in range(3):
        h, before = plain.layers[1](h, "causal"), h
        steps.append(float(mx.linalg.norm((h - before)[0, -1])))
    assert frame["accuracy"][0] == 1
    assert frame["step"].tolist() == pytest.approx(steps, rel=1e-3)
