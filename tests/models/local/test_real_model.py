import json
from collections import Counter, defaultdict

import mlx.core as mx
import numpy as np
import pytest
from support.places import FIXTURES, SMALL

import ratchet as rt
from ratchet.models.local.networks import cpu
from ratchet.runtime.jobs import run

pytestmark = pytest.mark.model
REFERENCE = json.loads((FIXTURES / "transformers.json").read_text())


@pytest.mark.parametrize("name", REFERENCE["models"])
def test_probabilities_match_transformers(name, request):
    if name == SMALL:
        request.getfixturevalue("smol")
    case, model = REFERENCE["models"][name], rt.load(name, **REFERENCE["settings"])
    task = rt.Task(case["prompt"], prefill=case["prefill"], key="number")
    walk = model.exploration(model.query(task), task.reader)
    wanted = {tuple(reply["tokens"]): reply["probability"] for reply in case["replies"]}
    while not wanted.keys() <= walk.leaves.keys() and walk.positions < 2000:
        run(walk.advance())
    assert {tokens: walk.leaves[tokens].probability for tokens in wanted} == pytest.approx(
        wanted, rel=2e-3
    )

    found, masses = (
        rt.distribution(model, task, mass=walk.covered - 1e-9, positions=2000),
        Counter(),
    )
    for tokens, leaf in walk.leaves.items():
        if leaf.finish == "stop":
            masses[rt.answers.number(leaf.text)] += wanted.get(tokens, leaf.probability)
    masses.pop(None, None)
    assert found.answers == pytest.approx(dict(masses), abs=1e-3)


def test_gpt2_sums_the_tokenisations_of_one_number():
    """Against plain forward passes over every way to cut the likeliest such number into tokens."""
    model = rt.load("openai-community/gpt2", temperature=1, max_tokens=3, stop=["\n"])
    task = rt.Task("1000\n1200\n1100\n1500\n", key="number")
    found = rt.distribution(model, task, positions=300)
    plain, tokenizer, _ = model.open()
    cpu.speed_up(plain)
    prompt = tokenizer.encode(task.prompt)

    def probability(*pieces):
        tokens = [tokenizer.encode(piece)[0] for piece in pieces]
        steps = mx.softmax(plain(mx.array([prompt + tokens[:-1]]))[0, -len(tokens) :], axis=-1)
        return np.array(steps)[range(len(tokens)), tokens].prod()

    ways = defaultdict(set)
    for reply in found.replies:
        ways[reply.answer].add(reply.pieces)
    texts = {a: Counter("".join(pieces) for pieces in each) for a, each in ways.items()}
    answer = next(answer for answer in found.answers if max(texts[answer].values()) > 1)
    masses = [probability(*pieces) for pieces in ways[answer]]
    assert found.answers[answer] == pytest.approx(sum(masses), rel=1e-3)
    assert found.answers[answer] > 1.001 * max(masses)


def test_draws_match_a_plain_uncached_forward_pass(small):
    plain, _, _ = small.open()
    plain.set_dtype(mx.float32)
    tasks = [
        rt.Task("Say hi.", max_tokens=4),
        rt.Task("Name a colour, in a word or two.", max_tokens=4),
    ]
    rt.peakedness(small, tasks, draws=3)  # batched, with prompts of different lengths
    draw = run(small.draw(small.query(tasks[0]), 0, 1))
    logits = plain(mx.array([draw.prompt_tokens + draw.tokens[:-1]]))[0, -len(draw.tokens) :]
    steps = np.array(mx.softmax(logits / 0.7, axis=-1))[range(len(draw.tokens)), draw.tokens]
    assert draw.probability == pytest.approx(steps.prod(), rel=1e-3)


def test_the_tree_needs_fewer_generations_than_rejection_and_a_second_run_loads_nothing(
    cli, smol, monkeypatch
):
    words = (
        "ab",
        "--model",
        SMALL,
        "--tasks",
        "multiplication:2x1",
        "--limit",
        16,
        "--seeds",
        2,
        "--arms",
        "iid,rejection,tree",
        "--json",
    )
    status, found, _ = cli(*words, "--html", "ab.html")
    assert status == ["SUPPORTED", "REFUTED", "INCONCLUSIVE"].index(found["verdict"])
    assert found["arms"]["tree"]["generations"] < found["arms"]["rejection"]["generations"]
    assert 0.15 < found["arms"]["iid"]["rate"] <= found["arms"]["rejection"]["rate"]
    monkeypatch.setattr(type(smol), "engine", property(lambda _: pytest.fail("loaded the model")))
    assert cli(*words)[1] == found


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        ("solve --limit 2", "tasks"),
        ("peakedness --limit 2 --draws 4", "herfindahl distinct tasks"),
        ("distribution --limit 1 --mass 0.6 --temperatures 0.5,0.7", "tasks"),
        ("forecast --limit 2 --draws 8", "forecast frontier tasks_needed"),
        ("check --limit 2 --draws 4", "findings"),
    ],
)
def test_live_commands_as_json_text_and_html(cli, small, small_name, tmp_path, words, keys):
    common = [*words.split(), "--model", small_name, "--tasks", "multiplication:2x1"]
    status, found, err = cli(*common, "--json")
    assert status == 0, err
    assert set(keys.split()) <= found.keys()
    assert cli(*common, "--html", "out.html", "--csv", "out.csv")[0] == status
    assert small.identity["revision"] in (tmp_path / "out.html").read_text()
