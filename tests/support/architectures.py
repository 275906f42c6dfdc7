"""A tiny random model of every text architecture in the installed mlx-lm."""

import copy
import importlib
import re
from pathlib import Path

import mlx.core as mx
import mlx_lm.models
from mlx.utils import tree_map_with_path

from support.architecture_configs import OUTER, OVERRIDES, SHARED, VARIANTS, WRAPPERS

__all__ = ["UNBUILDABLE", "VARIANTS", "build", "config_of", "installed"]

UNBUILDABLE = {"olmo": "needs ai2-olmo, and exits the process when imported without it"}
if not mx.metal.is_available():
    UNBUILDABLE["bitnet"] = "its linear layers are a Metal kernel"
    UNBUILDABLE["muse_spark"] = "its norms and rope are Metal kernels"

# As initialised, a recurrent state fades within a few tokens, which would hide a wrong one.
DECAY_RATES = ("A_log", "recurrent_param", "w_lora.lora.2.bias")


def installed() -> list[str]:
    """The modules with a Model and a ModelArgs. They are read, since importing one can exit."""
    files = Path(mlx_lm.models.__file__).parent.glob("*.py")
    sources = {file.stem: file.read_text(encoding="utf-8") for file in files}
    return sorted(
        name
        for name, source in sources.items()
        if all(
            re.search(rf"^(class|from \.\w+ import.*) {wanted}\b", source, re.MULTILINE)
            for wanted in ("Model", "ModelArgs")
        )
    )


def config_of(name: str) -> dict:
    """The config.json of an architecture, or of one of VARIANTS."""
    kind, changes = VARIANTS.get(name, (name, {}))
    config = SHARED | OVERRIDES.get(kind, {}) | changes
    if kind in WRAPPERS:
        text = {"model_type": WRAPPERS[kind]} | config
        config = {"vocab_size": text["vocab_size"], "text_config": text} | OUTER.get(kind, {})
    return copy.deepcopy({"model_type": kind} | config)


def build(name: str):
    """A float32 model of an architecture, or of one of VARIANTS, the same at every call."""
    config = config_of(name)
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(config))
    if config["model_type"] == "phi3small":
        # It masks ids above 100,000 unchecked, which corrupts memory with a small vocabulary.
        model._dummy_tokenizer_ids = mx.array([], mx.int32)
    model.update(tree_map_with_path(_perturbed, model.parameters()))
    model.eval()
    mx.eval(model.parameters())
    return model


def _perturbed(path, weight):
    if weight.dtype == mx.uint8:  # BitNet packs four of 0, 1 and 2 in a byte.
        digits = mx.random.randint(0, 3, (*weight.shape, 4))
        return (digits * mx.array([1, 4, 16, 64])).sum(-1).astype(mx.uint8)
    if weight.dtype == mx.uint32:  # Any bits are a valid affine-quantised weight.
        return (
            mx.random.randint(0, 256, (*weight.shape, 4)).astype(mx.uint8).view(mx.uint32)[..., 0]
        )
    if mx.issubdtype(weight.dtype, mx.integer):
        return weight
    shift = -4.0 if path.endswith(DECAY_RATES) else 0.0
    return weight.astype(mx.float32) + shift + 0.1 * mx.random.normal(weight.shape)
