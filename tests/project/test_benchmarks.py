"""The benchmarks' own logic, which decides what their figures mean."""

import math
import random
import sys
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
from support.places import ROOT
from support.tiny_models import in_16_and_32_bits, tiny

import ratchet as rt
from ratchet.verifiers.verdict import Verdict

sys.path.append(str(ROOT / "benchmarks"))

import measuring
import peers
import precision
import stand_ins
from best_of_n import Outcome, Reply, best_of_n
from drawers import ending
from solving import best_temperature, waits


def tasks_with(*answers):
    return [rt.Task(f"Task {i}", answer=a, key="leading-number") for i, a in enumerate(answers)]


def scripted(*scripts):
    """A peer that gives each task's replies in order, and fails if it is asked for more."""
    left = [iter(Reply(r) if isinstance(r, str) else r for r in script) for script in scripts]
    return lambda indices: [next(left[index]) for index in indices]


def test_a_solved_task_is_drawn_no_more():
    draw = scripted(["1"], ["0", "2"], ["0", "1", "3"])
    outcome = best_of_n(draw, tasks_with("1", "2", "3"), target=3, most_rounds=9)
    assert outcome == Outcome(solved=3, calls=6, draws=6, rounds=3)


def test_a_repeated_or_missing_answer_costs_no_call():
    draw = scripted(["5", " 5, I think", "no idea", Reply("7", "length"), "7"])
    outcome = best_of_n(draw, tasks_with("7"), target=1, most_rounds=9)
    assert outcome == Outcome(solved=1, calls=2, draws=5, rounds=5)


def test_a_verdict_about_a_reply_leaves_its_answer_open():
    def verify(reply):
        return True if "because" in reply else Verdict("refuted", about="reply")

    task = rt.Task("Why?", verify=verify, key="leading-number")
    outcome = best_of_n(scripted(["7", "7", "7 because"]), [task], target=1, most_rounds=9)
    assert outcome == Outcome(solved=1, calls=2, draws=3, rounds=3)


def test_calls_end_at_the_target_and_rounds_at_their_cap():
    tasks = tasks_with("1", "1", "1")
    assert best_of_n(scripted("1", "1", "1"), tasks, 2, 9) == Outcome(2, 2, draws=3, rounds=1)
    assert best_of_n(scripted("1", "0000", "0000"), tasks, 2, 4) == Outcome(1, 3, draws=9, rounds=4)


def test_a_uniform_peer_costs_what_arithmetic_says():
    """Of k even answers, the right one takes k draws and is the (k + 1) / 2-th distinct one."""
    k, count, stream = 5, 2000, random.Random(0)
    tasks = tasks_with(*["0"] * count)

    def draw(indices):
        return [Reply(str(stream.randrange(k))) for _ in indices]

    everything = best_of_n(draw, tasks, target=count, most_rounds=200)
    assert everything.draws / count == pytest.approx(k, rel=0.06)
    assert everything.calls / count == pytest.approx((k + 1) / 2, rel=0.04)

    share = 0.54
    most = best_of_n(draw, tasks, target=round(share * count), most_rounds=200)
    assert most.rounds == math.ceil(math.log(1 - share) / math.log(1 - 1 / k))


def test_the_best_temperature_reaches_the_target_and_depends_on_the_price():
    forecasts = [
        {"temperature": 0.1, "solved": 9, "draws": 10, "calls": 10},
        {"temperature": 0.4, "solved": 10, "draws": 300, "calls": 40},
        {"temperature": 1.0, "solved": 10, "draws": 100, "calls": 60},
    ]
    assert best_temperature(forecasts, draw_seconds=0.01, call_seconds=0) == 1.0
    assert best_temperature(forecasts, draw_seconds=0.01, call_seconds=1) == 0.4
    assert best_temperature(forecasts, draw_seconds=0.5, call_seconds=1) == 1.0
    assert waits([{"seconds": 2.5, "calls": 40}], call_seconds=1) == [42.5]


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ("12", None),
        ("12$", Reply("12")),
        ("12;", Reply("12")),
        ("12 a", Reply("12 a")),
        ("12345", Reply("12345", "length")),
    ],
)
def test_a_peer_stops_where_ratchet_would(written, reply):
    letters = SimpleNamespace(ends={"$"}, decode="".join)
    task = rt.Task("?", key="leading-number", stop=(";",), max_tokens=5)
    assert ending(task, list(written), letters) == reply


def test_only_a_resumed_run_keeps_measurements(tmp_path):
    script = tmp_path / "chance.py"
    script.write_text("import random; print(random.random())", "utf-8")

    def measured(resume, draws=8):
        results = measuring.Results(tmp_path / "results.json", resume)
        return results.measure(str(script), contender="any", draws=draws)

    first = measured(resume=False)
    assert measured(resume=True, draws=64) != first
    assert measured(resume=True) == first
    assert measured(resume=False) != first


SMALL = {"head_dim": 16, "num_hidden_layers": 2}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
LINEAR |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama"},
        {"model_type": "gemma3_text", "sliding_window": 4, "sliding_window_pattern": 2},
        {"model_type": "qwen3_5", "full_attention_interval": 2, **LINEAR},
    ],
    ids=lambda config: config["model_type"],
)
def test_prompt_caches_serve_again_and_match_a_plain_pass(config):
    from mlx_lm.generate import BatchGenerator

    model = tiny(SMALL | config)
    model.eval()
    prompts = [[1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 8, 9], [1, 2, 3, 9, 8, 7, 6, 5, 4]]
    caches = peers.mlx_caches(model, prompts)
    generator = BatchGenerator(model, max_tokens=3)
    for _ in range(2):
        rows = generator.insert([prompt[-1:] for prompt in prompts * 2], caches=caches * 2)
        texts = {row: list(prompt) for row, prompt in zip(rows, prompts * 2, strict=True)}
        while steps := generator.next_generated():
            for step in steps:
                logits = model(mx.array([texts[step.uid]]))[0, -1]
                assert mx.allclose(step.logprobs, logits - mx.logsumexp(logits), atol=1e-3)
                texts[step.uid].append(step.token)


def test_a_stand_in_shares_prefixes_as_smollm2_does():
    numerals = [str(number) for number in range(10, 100)]
    pieces = [stand_ins.START, stand_ins.END, stand_ins.SPACE, "word", *numerals]
    ids = {piece: i for i, piece in enumerate(pieces)}
    classes, law = stand_ins.law_of(ids)

    def prefixes(token, probability):
        for following in np.flatnonzero(law[classes[token]] > 10 * stand_ins.NEVER):
            if following != ids[stand_ins.END]:
                mass = probability * law[classes[token], following]
                yield mass
                yield from prefixes(following, mass)

    masses = np.array(list(prefixes(ids[stand_ins.SPACE], 1.0)))
    for draws, measured in {8: 226, 64: 734, 1024: 2531}.items():
        assert 16 * (1 - (1 - masses) ** draws).sum() == pytest.approx(measured, rel=0.01)
    assert 16 * 64 * (masses.sum() + 1) == pytest.approx(5156, rel=0.001)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
def test_paged_attention_in_16_bits_errs_about_as_much_as_a_plain_pass(dtype):
    half, single = in_16_and_32_bits({"model_type": "llama"}, dtype)
    paths = [(*range(20), token, token) for token in range(16)]
    truth, plain = precision.alone(single, paths), precision.alone(half, paths)
    with precision.on_the_gpu_path():
        found = precision.batched(half, paths)
    assert (found != plain).any()
    assert np.abs(found - truth).mean() < 1.5 * np.abs(plain - truth).mean()
