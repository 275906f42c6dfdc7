"""Logs in other people's layouts, and as other tools grade them."""

import json
import math
import random
from collections import Counter
from itertools import permutations

import pandas as pd
import pytest
from support.logs import EXPECTED, inspect_sample, read

import ratchet as rt
from ratchet.replaying.playing import Shuffler

REPLIES, VERDICTS = ["5", "4"], [False, True]
LAYOUTS = {
    "lists.jsonl": [{"idx": 7, "responses": REPLIES, "is_corrects": VERDICTS}],
    "named.jsonl": [{"task": "sums", "unique_id": 7, "completions": REPLIES, "answer": 4}],
    "scores.jsonl": [{"id": 7, "response": REPLIES, "score": VERDICTS}],
    "objects.jsonl": [
        {"id": 7, "samples": [{"Text": "5", "passed": 0}, {"text": "4", "passed": 1}]}
    ],
    "lists.csv": "task,text,correct\n7,\"['5', '4']\",\"[False, True]\"\n",
    "numbered.jsonl": [{"id": i, "prompt": 7, "output": REPLIES[i], "correct": i} for i in (0, 1)],
    "two.jsonl": [{"7": REPLIES}, {"7": VERDICTS}],
    "both.json": json.dumps({"generations": {"7": REPLIES}, "results": {"7": VERDICTS}}, indent=1),
    "inner.json": json.dumps({"7": {"samples": REPLIES, "correct": VERDICTS}}),
    "flat.jsonl": [{"doc_id": 7, "target": "4", "resps": REPLIES}],
    "targets.jsonl": [{"doc_id": 7, "target": "['3', '4']", "resps": [REPLIES]}],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(write, name):
    assert read(write(name, LAYOUTS[name])) == EXPECTED


def test_verdicts_in_a_second_file_keep_their_tasks_names(cli, write):
    write("r.json", [{"Set A/0": REPLIES, "set a/0": ["1"]}])
    write("v.json", [{"set a/0": [True], "Set A/0": VERDICTS}])
    assert read("r.json", verdicts="v.json") == {"Set A/0": EXPECTED["7"], "set a/0": [("1", True)]}
    assert cli("replay", "r.json", "--verdicts", "v.json", "--json")[1]["pass_at"]["1"] == 0.75
    write("v.json", [{"Set A/0": VERDICTS}])
    assert "'set a/0' is in only one" in cli("replay", "r.json", "--verdicts", "v.json")[2]


@pytest.mark.parametrize("name", ["l.jsonl", "l.parquet"])
def test_columns_are_named_and_a_reward_is_kept(cli, tmp_path, name):
    frame = pd.DataFrame([{"n": 7, "code": REPLIES, "ok": VERDICTS, "rm": [[-1.5], [2.0]]}])
    frame.to_parquet("l.parquet"), frame.to_json("l.jsonl", orient="records", lines=True)
    status, _, err = cli("replay", name)
    assert status == 64 and "columns are n, code, ok, rm; write --columns task=" in err
    columns = {"task": "n", "text": "code", "correct": "ok", "reward": "rm"}
    assert rt.read_log(name, columns=columns).frame["reward"].tolist() == [-1.5, 2]
    typed = ",".join(map("=".join, columns.items()))
    assert cli("replay", name, "--columns", typed, "--json")[1]["setup"]["columns"] == columns
    assert "text=code" in cli("replay", name, "--columns", typed)[1]


def test_a_column_may_lie_inside_an_object(write):
    rows = [{"question": "7", "Model": {"Said": t, "ok": t == "4"}} for t in REPLIES]
    assert read(write("l.jsonl", rows), columns="text=model.said,correct=model.ok") == EXPECTED
    with pytest.raises(rt.InputError, match=r"no column 'model\.text'"):
        read(write("l.jsonl", rows), columns="text=model.text")


def test_lists_of_unequal_length_are_refused(write):
    with pytest.raises(
        rt.InputError, match=r":1: correct must be a list with a value for each of 2"
    ):
        rt.read_log(write("l.jsonl", [{"task": 1, "text": REPLIES, "correct": [True]}]))


def test_a_log_with_no_ids_is_joined_by_prompt(write):
    tasks = rt.tasks.load(write("t.csv", "prompt,answer\nTwo and two?,4\nTwo and three?,5\n"))
    rows = [{"idx": 1, "question": "Two and  three? ", "samples": REPLIES}]
    assert read(write("l.jsonl", rows), tasks=tasks) == {"2": [("5", True), ("4", False)]}
    with pytest.raises(rt.InputError, match="not among the tasks"):
        read(write("l.jsonl", [{"prompt": "Two and four?", "samples": REPLIES}]), tasks=tasks)


def test_code_is_joined_by_its_function_where_a_docstring_was_trimmed(write):
    def stub(says, example=""):
        return f'def f(x):\n    """ Return x {says} one. {example}\n    """\n'

    rows = [
        {"task_id": says, "prompt": stub(says, f">>> f(1) is {y}"), "entry_point": "f"}
        | {"test": f"def check(g):\n    assert g(1) == {y}"}
        for says, y in (("plus", 2), ("less", 0))
    ]
    tasks = rt.tasks.load(write("t.jsonl", rows), run_code=True)
    log = [{"prompt": stub("less"), "samples": ["    return x + 1", "    return x - 1"]}]
    assert [
        s.correct for s in rt.read_log(write("l.jsonl", log), tasks=tasks).tasks["less"]
    ] == VERDICTS


@pytest.mark.parametrize(("gold", "wrong"), [("yes", "no"), ("Paris", "Rome")])
def test_words_are_graded_by_the_announced_answer(write, gold, wrong):
    rows = [{"task": 1, "text": f"So the answer is {x}.", "answer": gold} for x in (wrong, gold)]
    log = rt.read_log(write("l.jsonl", rows))
    assert (log.frame["correct"].tolist(), log.warning) == (VERDICTS, None)
    warning = rt.replay(rt.read_log(write("l.jsonl", rows), key="text")).warning
    assert "no sample is right" in warning and f"So the answer is {wrong}." in warning


def test_right_samples_in_which_the_key_finds_no_answer_get_a_warning(write):
    rows = [{"task": 1, "text": text, "correct": True} for text in ("Paris", "", "7")]
    path = write("l.jsonl", rows)
    assert "no answer in 2 of the 3 samples" in rt.read_log(path, key="number").warning
    assert "no answer in 1 of the 3 samples" in rt.read_log(path, key="text").warning


def test_labels_that_the_key_disagrees_with_are_counted_and_shown(write):
    texts = ["It is 4", "It is 4", "It is four", "5"]
    rows = [{"task": 1, "text": t, "answer": 4, "correct": t != "5"} for t in texts]
    found = rt.replay(write("l.jsonl", rows))
    assert (found.pass_at["1"], found.log.compared) == (0.75, 4)
    assert found.disagreements["text"].tolist() == ["It is four"]
    assert "1 of the log's 4 labels" in found.warning
    assert "It is four" in found.show("disagreements")


def test_lm_evals_filter_is_named_and_can_be_chosen(write):
    row = {"doc_id": 0, "target": "4", "resps": [["So 4."]], "metrics": ["bleu", "exact_match"]}
    scored = {"strict-match": 0.0, "flexible-extract": 1.0}
    path = write(
        "s.jsonl", [row | {"filter": f, "bleu": 0.3, "exact_match": x} for f, x in scored.items()]
    )
    first = rt.replay(path)
    assert (first.pass_at["1"], first.setup["filter"]) == (0, "strict-match")
    assert "--filter chooses flexible-extract" in first.warning
    assert rt.replay(rt.read_log(path, filter="flexible-extract")).pass_at["1"] == 1
    with pytest.raises(rt.InputError, match="it has strict-match, flexible-extract"):
        rt.read_log(path, filter="loose")


def test_lm_evals_tests_are_no_gold_answer(write):
    row = {"doc_id": 0, "doc": {"task_id": "H/0"}, "target": "def check(f):\n    assert f() == 1"}
    row |= {"metrics": ["pass@1"], "pass@1": 1.0}
    assert read(write("s.jsonl", [row | {"resps": [["x"]]}])) == {"H/0": [("x", True)]}
    repeats = write("s.jsonl", [row | {"resps": [["x", "y"]], "pass@1": 0.5}])
    assert "give --tasks" in rt.replay(repeats).reason


@pytest.mark.parametrize(
    ("value", "verdict"),
    [
        *((value, True) for value in ("C", "Yes", "TRUE", "1", "1.0", 1, True)),
        *((value, False) for value in ("I", "P", "N", "No", "0", 0.5, False)),
        (math.nan, None),
    ],
)
def test_inspects_scores(write, value, verdict):
    sample = inspect_sample(1, "5" if verdict else "4", scores={"judge": {"value": value}})
    assert read(write("i.json", [{"eval": {}, "samples": [sample]}]))["7"][0][1] is verdict


def test_batch_output_of_the_responses_endpoint(write):
    def row(status, *texts):
        parts = [{"type": "output_text", "text": text} for text in texts]
        output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": parts}]
        return {"custom_id": "7", "response": {"body": {"status": status, "output": output}}}

    log = rt.read_log(
        write("b.jsonl", [row("completed", "4", "2"), row("incomplete", "4"), row("failed")])
    )
    assert [(s.text, s.finish) for s in log.tasks["7"]] == [
        ("42", "stop"),
        ("4", "length"),
        ("", "error"),
    ]


@pytest.mark.parametrize("order", ["shuffled", "logged"])
def test_a_truncated_reply_counts_once(write, order):
    rows = [{"task": t, "text": x, "correct": x == "r"} for t in range(3) for x in "abr"]
    rows.insert(0, {"task": 0, "text": "cut", "correct": False, "finish_reason": "length"})
    arms = rt.replay(write("l.jsonl", rows), order=order).arms
    assert {(arm["truncated"], arm["unanswered"]) for arm in arms.values()} == {(1, 0)}


@pytest.mark.parametrize("calls", [1, 3, 8])
def test_shuffled_iid_is_pass_at_k(write, calls):
    stream = random.Random(0)
    texts = [stream.choices("abcr", [4, 3, 2, stream.random()], k=8) for _ in range(60)]
    rows = [{"task": t, "text": x, "correct": x == "r"} for t in range(60) for x in texts[t]]
    exact = 1 - sum(math.comb(8 - t.count("r"), calls) for t in texts) / math.comb(8, calls) / 60
    found = rt.replay(write("l.jsonl", rows), calls=calls, arms="iid")
    assert found.arms["iid"]["rate"] == pytest.approx(exact, abs=1e-9)
    assert found.outcomes.curve()["rate"].iloc[-1] == pytest.approx(exact, abs=1e-9)


def test_with_one_order_a_task_iid_is_within_one_task_of_pass_at_k(write, monkeypatch):
    monkeypatch.setattr("ratchet.replaying.playing.SEARCHES", 1)
    rows = [
        {"task": t, "text": n, "correct": n < t % 3 + 1} for t in range(90) for n in range(t + 5)
    ]
    for seed in range(4):
        found = rt.replay(write("l.jsonl", rows), calls=3, arms="iid", seed=seed)
        assert found.arms["iid"]["rate"] == pytest.approx(found.pass_at["3"], abs=1 / 90)


def test_weighted_shuffles_leave_the_other_figures_unbiased(write):
    texts = ["a", "a", "b", "r", "r", "", "a"]
    rows = [{"task": t, "text": x, "correct": x == "r"} for t in range(25) for x in texts]
    arm = rt.replay(write("l.jsonl", rows), calls=2, arms="rejection").arms["rejection"]
    outcomes = []
    for order in permutations(texts):
        checked = [*dict.fromkeys(filter(None, order))][:2]
        last = "r" if "r" in checked else checked[1]
        outcomes.append(("r" in checked, order.index(last) + 1))
    rate, draws = pd.DataFrame(outcomes).mean()
    assert [arm["rate"], arm["generations"]] == pytest.approx([rate, draws], rel=0.02)


def test_every_order_has_the_same_weight_in_the_long_run(write):
    rows = [{"task": 1, "text": x, "correct": x in "rs"} for x in ("a", "b", "r", "s")]
    samples = rt.read_log(write("l.jsonl", rows)).tasks["1"]
    found = Counter()
    for order, weight in zip(*Shuffler(calls=1, seed=0).orders("1", samples, 12_000), strict=True):
        found[tuple(order)] += weight
    assert list(found.values()) == pytest.approx([1 / 24] * 24, rel=0.15)


def test_qwens_log_by_its_own_labels(public):
    columns = "task=idx,text=code,correct=score,reward=pred_score"
    log = rt.read_log(public / "data/qwen_math/math_cot_100.jsonl", columns=columns)
    found = rt.replay(log, arms="iid")
    assert [found.pass_at[k] for k in "18"] == pytest.approx([0.91, 0.96], abs=0.005)
    assert (log.key, log.compared, log.frame["reward"].count()) == ("math", 800, 800)
    assert len(log.disagreements) == 1


def test_half_an_emoji_is_replaced_and_whole_ones_are_kept(write):
    texts = ["cut \ud83d", "whole \U0001f600", "typed \\ud83d"]
    log = rt.read_log(write("l.jsonl", [{"task": 1, "text": text} for text in texts]))
    assert log.frame["text"].tolist() == ["cut \ufffd", *texts[1:]]
    receipt = rt.solve(lambda prompt: texts[0], rt.Task("?", answer="1"), generations=1)
    assert receipt.frame["text"].tolist() == ["cut \ufffd"]
