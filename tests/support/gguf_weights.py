"""SmolLM2's or gpt2's weights in llama.cpp's format, for tests and benchmarks on its server."""

import argparse
import json
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
from tokenizers import Tokenizer

from ratchet.models.local.model import download

LLAMA_SHAPE = {
    "max_position_embeddings": "add_context_length",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_hidden_layers": "add_block_count",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "rms_norm_eps": "add_layer_norm_rms_eps",
    "rope_theta": "add_rope_freq_base",
}
GPT2_SHAPE = {
    "n_positions": "add_context_length",
    "n_embd": "add_embedding_length",
    "n_layer": "add_block_count",
    "n_head": "add_head_count",
    "layer_norm_epsilon": "add_layer_norm_eps",
}


def convert(folder, target):
    config = json.loads((folder / "config.json").read_text("utf-8"))
    file = gguf.GGUFWriter(target, arch=config["model_type"])
    add_model = {"llama": add_llama, "gpt2": add_gpt2}[config["model_type"]]
    add_model(file, folder, config)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def add_shape(file, config, methods):
    for setting, method in methods.items():
        getattr(file, method)(config[setting])


def add_vocabulary(file, folder, splitting):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids, added = range(tokenizer.get_vocab_size()), tokenizer.get_added_tokens_decoder()
    kinds = [gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in ids]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre(splitting)
    file.add_token_list([tokenizer.id_to_token(i) for i in ids])
    file.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(file, quiet=True)


def add_gpt2(file, folder, config):
    add_shape(file, config, GPT2_SHAPE)
    file.add_feed_forward_length(4 * config["n_embd"])
    add_vocabulary(file, folder, "gpt-2")
    renaming = gguf.TensorNameMap(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for source, values in mx.load(str(folder / "model.safetensors")).items():
        if source.endswith(".attn.bias"):  # the causal mask
            continue
        rows = np.array(values)
        if source.startswith("h."):  # its blocks' matrices are stored transposed
            rows = np.ascontiguousarray(rows.T)
        file.add_tensor(renaming.get_name(source, try_suffixes=(".weight", ".bias")), rows)


def add_llama(file, folder, config):
    add_shape(file, config, LLAMA_SHAPE)
    add_vocabulary(file, folder, "smollm")
    renaming = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, values in mx.load(str(folder / "model.safetensors")).items():
        name = renaming.get_name(source.removesuffix(".weight"))
        rows = np.array(values.astype(mx.float32))
        if name.endswith(("attn_q", "attn_k")):
            rows = rows[rotary_order(len(rows), head_size)]
        file.add_tensor(f"{name}.weight", rows)


def rotary_order(rows, head_size):
    """Row i of a head turns with row i + half, and llama.cpp wants the two side by side."""
    half = head_size // 2
    heads = range(0, rows, head_size)
    return [head + i + side for head in heads for i in range(half) for side in (0, half)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its folder, or its name on Hugging Face")
    parser.add_argument("target", help="the GGUF file to write, in float32")
    options = parser.parse_args()
    folder = Path(options.model)
    convert(folder if folder.is_dir() else download(options.model, None), options.target)
