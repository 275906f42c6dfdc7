"""Top-k and top-p keep what a sort of the whole vocabulary would, and sort far less."""

import numpy as np
import pytest

from ratchet.draws.draw import Sampling
from ratchet.sampler.tree import NextToken, Urn


def by_sorting(p, top_k, top_p):
    order = sorted(range(len(p)), key=lambda token: (-p[token], token))[: top_k or None]
    whole, kept, mass = sum(p[order]), np.zeros(len(p)), 0.0
    for token in order:
        if top_p < 1 and mass >= top_p * whole:
            break
        kept[token] = p[token]
        mass += p[token]
    return kept / kept.sum()


@pytest.mark.parametrize("top_p", [1e-9, 0.41, 0.9501, 0.999999, 1])
@pytest.mark.parametrize("top_k", [0, 1, 40, 700, 5000])
def test_the_same_tokens_are_kept(top_k, top_p):
    stream = np.random.default_rng(0)
    for spread in (0, 0.5, 3, 12, 300):
        smooth = spread * stream.normal(size=1001)
        banned = np.where(stream.random(1001) < 0.99, -np.inf, smooth)
        for logits in (smooth, smooth.round(), smooth.astype(np.float32), banned):
            expected = by_sorting(NextToken(logits, Sampling()).p, top_k, top_p)
            found = NextToken(logits, Sampling(top_k=top_k, top_p=top_p)).p
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize("settings", [{"top_k": 40}, {"top_p": 0.95}])
def test_the_tail_is_not_sorted(settings, monkeypatch):
    sizes = []
    for name in ("sort", "argsort"):
        sort = getattr(np, name)
        monkeypatch.setattr(
            np, name, lambda a, sort=sort, **o: sizes.append(len(a)) or sort(a, **o)
        )
    zipf = -1.5 * np.log(np.random.default_rng(0).permutation(150_000) + 1)
    NextToken(zipf, Sampling(temperature=1, **settings))
    assert 0 < sum(sizes) < 1500


def test_an_urn_picks_as_one_running_sum_would():
    stream = np.random.default_rng(0)
    weights = stream.random(2000) * (stream.random(2000) < 0.1)
    weights[512:1100] = 0
    running, urn = np.cumsum(weights), Urn(weights)
    for share in stream.random(500):
        assert urn.pick(share) == running.searchsorted(share * running[-1])
    edges = [1e-300, 1, *(urn.ends / urn.total), *np.nextafter(urn.ends / urn.total, 1)]
    assert all(weights[urn.pick(share)] > 0 for share in edges)
