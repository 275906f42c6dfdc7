"""The ways to run an mlx-lm model over the token tree, fastest first."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import mlx.core as mx

from ratchet.errors import InputError
from ratchet.models.local.networks import cpu, llama, shared_cache
from ratchet.models.local.networks.cpu import rebind
from ratchet.models.local.networks.own_cache import OwnCache
from ratchet.models.local.networks.shared_cache import (
    AlignedCache,
    GatheringCache,
    PooledCache,
    SharedCache,
)
from ratchet.models.local.networks.trial import Trial
from ratchet.sampler.tree import Network

REFUSED = {"phi3small": "mlx-lm's block-sparse attention lets a position see later ones"}
ALIGNED = {"afm7", "gemma2"}
"""Given rows at different positions, these go wrong without an error."""
UNSUITED = (AttributeError, IndexError, TypeError, ValueError)
"""What a layer raises when it asks more of a cache than a way gives."""


def network_for(model: Any) -> Network:
    """The first way that agrees with the model's own forward pass. It takes the model over."""
    name = type(model).__module__.rpartition(".")[2]
    refusal = f"the architecture {name} cannot be run rightly here"
    if name in REFUSED:
        raise InputError(f"{refusal}: {REFUSED[name]}")
    if cpu.needs_help() and llama.fits(model):
        return llama.NumpyLlama(model)
    if cpu.needs_help():
        cpu.speed_up(model)
    if mx.metal.is_available():  # as mlx-lm does, so that macOS does not page the weights out
        mx.set_wired_limit(int(mx.device_info()["max_recommended_working_set_size"]))
    # A lazy array belongs to the thread that made it, and the next pass may be on another.
    mx.eval(model.state)
    rebind(model, "scaled_dot_product_attention", shared_cache.attention)
    try:
        trial = Trial(model)
    except (*UNSUITED, RuntimeError) as error:
        raise InputError(f"{refusal}: mlx-lm's forward pass fails: {error}") from error
    for way in _ways(name):
        with suppress(*UNSUITED):
            network = way(model)
            if trial.passes(network):
                network.positions = 0
                return network
    raise InputError(f"{refusal}: with a cache it disagrees with its own forward pass")


def _ways(name: str) -> list[Callable[[Any], Network]]:
    kinds = [AlignedCache] if name in ALIGNED else [PooledCache, GatheringCache, AlignedCache]
    shared: list[Callable[[Any], Network]] = [partial(SharedCache, kind=kind) for kind in kinds]
    return [*shared, OwnCache]
