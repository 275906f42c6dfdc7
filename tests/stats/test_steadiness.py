"""No figure depends on a float's last bits or on the order of rows, and -0.0 is never printed."""

import random
import re

import numpy as np
import pytest

import ratchet as rt
from ratchet.stats.intervals import mean_interval

STREAM = np.random.default_rng(0)
SCORES = {
    "few levels": STREAM.integers(0, 7, 60) / 6,
    "solved or not": STREAM.integers(0, 2, 60) * 1.0,
    "levels on the edges of bins": np.arange(513) / 512,
    "no two alike": STREAM.random(900),
}


def jittered(values, seed):
    """As another processor might have computed them."""
    steps = np.random.default_rng(seed).integers(-2, 3, len(values))
    return values + steps * np.spacing(np.maximum(values, 0.5))


@pytest.mark.parametrize("name", SCORES)
def test_a_mean_and_its_interval(name):
    values = SCORES[name]
    for seed in range(3):
        moved = np.random.default_rng(seed).permutation(jittered(values, seed))
        assert mean_interval(moved) == pytest.approx(mean_interval(values), abs=2e-12)


@pytest.mark.parametrize("name", SCORES)
def test_a_comparison(name):
    a, b = SCORES[name], np.roll(SCORES[name], 7)
    plain = rt.compare(dict(enumerate(a)), dict(enumerate(b)))
    moved = rt.compare(
        dict(reversed([*enumerate(jittered(a, 1))])), dict(enumerate(jittered(b, 2)))
    )
    assert (moved.reason, moved.method, moved.p) == (plain.reason, plain.method, plain.p)
    assert (moved.low, moved.high) == pytest.approx((plain.low, plain.high), abs=2e-12)
    assert set(moved.gained) == set(plain.gained)


def test_a_replay_and_its_forecast(write):
    stream = random.Random(0)
    rows = [
        {"task": task, "text": (n := stream.choice("1112234")), "correct": n == "2"}
        for task in range(12)
        for _ in range(8)
    ]

    def figures():
        found = rt.replay(write("log.jsonl", rows), calls=2)
        return found.to_dict(), rt.forecast(found, calls=2).to_dict()

    first = figures()
    stream.shuffle(rows)
    assert figures() == first


def test_a_loss_too_small_to_show_has_no_minus_sign(cli, write, tmp_path):
    write("a.csv", "task,correct\n" + "".join(f"{i},{i % 2}\n" for i in range(5000)))
    write("b.csv", "task,correct\n0,1\n" + "".join(f"{i},{i % 2}\n" for i in range(1, 5000)))
    out = cli("compare", "a.csv", "b.csv", "--html", "c.html")[1]
    page = re.sub(r"<[^>]*>", " ", (tmp_path / "c.html").read_text())
    assert "is +0.0 points" in out and "is +0.0 points" in page
    assert not re.search(r"[-−]0\.0+(?!\d)", out + page)
