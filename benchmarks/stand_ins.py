"""Models with random weights in published shapes, for timing where the real ones cannot be had.

A forward pass costs the same whatever the weights, but the sharing of prefixes depends on the
distribution of replies, so a known one is built in. Each token has a class, and each class owns
one group of the hidden columns. A token's embedding is so large in its class's group that the
blocks hardly move it, and the head holds the class's logits there. Both are constant within a
group, so quantisation keeps them.

After a lone space, which ends the short tasks' prefill, come four or five numerals and the end
token. After any other token comes prose that never ends.
"""

import argparse
import json
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ratchet.models.local.model import download

HOME = Path(__file__).parent.parent / "build" / "stand-ins"

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
}
SHAPES: dict[str, dict[str, Any]] = {
    "smollm2-360m": {
        **LLAMA,
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_hidden_layers": 32,
        "num_attention_heads": 15,
        "num_key_value_heads": 5,
        "rope_theta": 100_000,
    },
    "smollm2-1.7b": {
        **LLAMA,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 24,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "rope_theta": 130_000,
    },
    "gemma3-270m": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "max_position_embeddings": 32768,
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_hidden_layers": 18,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "sliding_window": 512,
        "sliding_window_pattern": 6,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5",
        "vocab_size": 248320,
        "max_position_embeddings": 262144,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    },
}

START, END, SPACE = "<|im_start|>", "<|im_end|>", "Ġ"
TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n"
    "You are a helpful AI assistant that stands in for a small model, with random weights"
    "<|im_end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

TEMPERATURE = 0.7
"""The probabilities below hold at this temperature."""
DECAYS = (0.01, 0.21, 0.36, 0.69)
"""For each step of a short reply, the probability of a numeral over that of the one before it.

Fitted to SmolLM2-360M-Instruct on 16 tasks of multiplication:3x1, whose replies have about 226
distinct prefixes at 8 draws, 734 at 64 and 2,531 at 1,024, and 5.035 tokens on average.
"""
ONE_MORE = 0.035
ZIPF = 1.45
NEVER = 1e-13
"""The probability of a token that should not come. Much less would risk slow denormal numbers."""

GROUP = 64
LARGE = 4096.0


def folder_of(name: str, bits: int | None = None) -> Path:
    """The stand-in's folder, in bfloat16 or quantised to `bits`. It is built at first use."""
    folder = HOME / (f"{name}-{bits}bit" if bits else name)
    if not folder.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            build(SHAPES[name], bits, Path(scratch) / name)
            (Path(scratch) / name).rename(folder)
    return folder


def build(shape: dict[str, Any], bits: int | None, folder: Path) -> None:
    tokenizer = tokenizer_of(shape["vocab_size"])
    config = shape | {
        "tie_word_embeddings": False,
        "dtype": "bfloat16",
        "bos_token_id": tokenizer.token_to_id(START),
        "eos_token_id": tokenizer.token_to_id(END),
    }
    weights = weights_of(config, tokenizer.get_vocab(), bits)
    if bits:
        config["quantization"] = {"group_size": GROUP, "bits": bits}
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": TEMPLATE,
        "bos_token": START,
        "eos_token": END,
        "pad_token": END,
        "unk_token": END,
    }
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2), "utf-8")
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})


def tokenizer_of(size: int) -> Tokenizer:
    """gpt2's, cut or padded to `size`. Like SmolLM2's, it splits numbers into digits."""
    source = download("openai-community/gpt2", None) / "tokenizer.json"
    original = json.loads(source.read_text("utf-8"))["model"]
    ordinary = size - len((START, END))
    pieces = sorted(original["vocab"], key=original["vocab"].get)[:-1][:ordinary]
    pieces += [f"{SPACE}word{i}" for i in range(len(pieces), ordinary)]
    ids = {piece: i for i, piece in enumerate(pieces)}
    pairs = [merge.split() if isinstance(merge, str) else merge for merge in original["merges"]]
    merges = [(left, right) for left, right in pairs if left + right in ids]

    tokenizer = Tokenizer(models.BPE(ids, merges))
    digits = pre_tokenizers.Digits(individual_digits=True)
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, words])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    return tokenizer


def law_of(ids: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each token's class, and each class's probabilities for the next token. Class 0 is prose."""
    steps = [[ids[f"{step + 1}{digit}"] for digit in range(10)] for step in range(len(DECAYS))]
    extra = ids["99"]
    classes = np.zeros(len(ids), int)
    for number, members in enumerate([ids[SPACE], *steps, extra], start=1):
        classes[members] = number

    law = np.full((classes.max() + 1, len(ids)), NEVER)
    for number, (members, decay) in enumerate(zip(steps, DECAYS, strict=True), start=1):
        law[number, members] += decay ** np.arange(len(members))
    law[-2, [ids[END], extra]] = 1 - ONE_MORE, ONE_MORE
    law[-1, ids[END]] = 1

    # A piece that is not ASCII may be half a character, which a server cannot put in JSON.
    plain = [i for piece, i in ids.items() if piece.removeprefix(SPACE).isascii()]
    prose = sorted(set(plain) - {ids[START], ids[END], *np.flatnonzero(classes)})
    ranks = np.random.default_rng(0).permutation(len(prose)) + 1
    law[0, prose] = ranks**-ZIPF
    return classes, law / law.sum(axis=1, keepdims=True)


def noise(shape: tuple[int, ...]) -> mx.array:
    """One random block, repeated. Its length is prime, so that rows differ."""
    block = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float32)
    size = int(np.prod(shape))
    repeated = mx.tile(mx.array(block).astype(mx.bfloat16), size // len(block) + 1)
    return repeated[:size].reshape(shape)


def with_groups(values: np.ndarray, width: int) -> mx.array:
    """Each column of `values` fills a group of columns, and the rest is noise."""
    groups = mx.repeat(mx.array(values.astype(np.float32)).astype(mx.bfloat16), GROUP, axis=1)
    return mx.concatenate([groups, noise((len(values), width - groups.shape[1]))], axis=1)


def embedding_and_head(ids: dict[str, int], width: int) -> tuple[mx.array, mx.array]:
    classes, law = law_of(ids)
    logits = TEMPERATURE * np.log(law / law.max(axis=1, keepdims=True))
    gain = GROUP * np.sqrt(width / GROUP)  # the sum over a class's group, after the last norm
    embedding = with_groups(LARGE * np.eye(len(law))[classes], width)
    return embedding, with_groups(logits.T / gain, width)


def parts_of(matrix: mx.array, bits: int | None) -> dict[str, mx.array]:
    if not bits or matrix.ndim != 2:
        return {"weight": matrix}
    quantised = mx.quantize(matrix, GROUP, bits)
    mx.eval(quantised)
    return dict(zip(("weight", "scales", "biases"), quantised, strict=True))


def weights_of(
    config: dict[str, Any], ids: dict[str, int], bits: int | None
) -> dict[str, mx.array]:
    """Matrices of one shape are one array, so a model is built in far less memory than it fills."""
    architecture = import_module(f"mlx_lm.models.{config['model_type']}")
    model = architecture.Model(architecture.ModelArgs.from_dict(config))
    embedding, head = embedding_and_head(ids, config["hidden_size"])
    special = {"embed_tokens": parts_of(embedding, bits), "lm_head": parts_of(head, bits)}
    random_parts = cache(lambda shape: parts_of(noise(shape), bits))

    weights = {}
    for name, initial in tree_flatten(model.parameters()):
        layer = name.removesuffix(".weight")
        if initial.ndim > 1:
            parts = special.get(layer.split(".")[-1]) or random_parts(initial.shape)
            weights |= {f"{layer}.{part}": values for part, values in parts.items()}
        else:
            # Gemma's norms add one to their weights.
            neutral = mx.zeros if config["model_type"] == "gemma3_text" else mx.ones
            weights[name] = neutral(initial.shape, mx.bfloat16)
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds a stand-in, and prints its folder.")
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("--bits", type=int)
    options = parser.parse_args()
    print(folder_of(options.name, options.bits))
