"""Random models, small enough to build in a test."""

import importlib
import json

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_map
from tokenizers import Tokenizer, models, pre_tokenizers, processors

BASE = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "vocab_size": 32,
}


def tiny(config, bits=None):
    mx.random.seed(0)
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = module.Model(module.ModelArgs.from_dict(BASE | config))
    model.update(tree_map(lambda w: w + 0.1 * mx.random.normal(w.shape), model.parameters()))
    if bits:
        nn.quantize(model, 32, bits)
    return model


def in_16_and_32_bits(config, dtype):
    """Two models with the same weights, so that they differ only in their arithmetic."""
    half, single = tiny(config), tiny(config)
    half.set_dtype(dtype)
    single.update(half.parameters())
    single.set_dtype(mx.float32)
    return half, single


def save(folder, shape=None):
    """A tiny model whose template and tokenizer both add a start token, with two end tokens."""
    config = BASE | {"model_type": "llama", "eos_token_id": 1, "max_position_embeddings": 40}
    config |= shape or {}
    mx.save_safetensors(
        str(folder / "model.safetensors"), dict(tree_flatten(tiny(config).parameters()))
    )
    words = ["<s>", "<end>", "</s>", "?", "a", *map(str, range(27))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "<s>{% for m in messages %} {{ m.content }}{% endfor %} a "
    chat = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": template,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    return folder
