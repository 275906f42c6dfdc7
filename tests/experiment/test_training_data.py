"""Several replies a task, tasks from memory, and answers that go back to pandas."""

import json
from dataclasses import replace
from itertools import count, cycle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.notebooks import likeliest
from support.places import FIXTURES

import ratchet as rt

WORDINGS = {"42": 0.4, "41": 0.3, "It is 42": 0.15, "So 42": 0.1, "42!": 0.05}
TASK = rt.Task("6 * 7?", answer="42", key="number")
RIGHT = set(WORDINGS) - {"41"}


def exported(runs, path, kind="sft", **options):
    runs.export(kind, path, **options)
    rows = map(json.loads, path.read_text().splitlines())
    return [row["messages" if kind == "sft" else "chosen"][-1]["content"] for row in rows]


@pytest.mark.parametrize(
    "policy", ["rejection", "tree", "best-first", "commonest", "iid-cached", "refine"]
)
def test_keep_goes_on_to_distinct_replies_and_checks_none_twice(policy):
    for seed in range(4):
        receipt = rt.solve(
            rt.TableModel(WORDINGS), TASK, policy=policy, keep=3, seed=seed, calls=40
        )
        assert len(set(receipt.replies) & RIGHT) == 3 and receipt.stop_reason == "accepted"
        assert receipt.verifier_calls <= 4 and receipt.reply == receipt.replies[0]


def test_a_repeat_is_not_kept_twice_and_fewer_than_wanted_still_solve():
    runs = rt.run(lambda _: "42", TASK, "iid,rejection", keep=2)
    assert [r.replies for r in runs.receipts] == [["42"]] * 2 and runs.frame["solved"].all()
    assert runs.frame["verifier_calls"].tolist() == [12, 1] and runs.warning is None
    assert not runs.frame["gold_exclusions"].any()
    assert rt.solve(rt.TableModel({"42": 1}), TASK, policy=likeliest, keep=2).verifier_calls == 1


def test_the_export_has_every_kept_reply_that_grading_passes(tmp_path):
    stream = cycle(["wrong", "fools it", "good", "fools it too", "also good"])
    task = rt.Task("Q", verify=lambda r: r != "wrong", grade=lambda reply: "good" in reply)
    runs = rt.run(lambda _: next(stream), task, "rejection", keep=4)
    assert runs.frame["false_accepts"][0] == 2
    runs.save(tmp_path / "runs.jsonl")
    for each in (runs, rt.read_runs(tmp_path / "runs.jsonl")):
        assert exported(each, tmp_path / "sft.jsonl") == ["good", "also good"]
        assert exported(each, tmp_path / "pairs.jsonl", "pairs") == ["good", "also good"]


def test_keep_shares_a_total_of_calls(tmp_path):
    tasks = [rt.Task(f"Q{n}", verify=lambda reply: "42" in reply) for n in range(10)]
    runs = rt.run(rt.TableModel(WORDINGS), tasks, "best-first", keep=2, total_calls=30)
    assert exported(runs, tmp_path / "sft.jsonl") == ["42", "It is 42"] * 10


def test_reasoning_is_exported_when_asked_for(tmp_path):
    runs = rt.run(lambda _: {"text": "42", "reasoning": "Six sevens.\n"}, TASK, "iid")
    path = tmp_path / "sft.jsonl"
    assert exported(runs, path) == ["42"]
    assert exported(runs, path, reasoning=True) == ["<think>\nSix sevens.\n</think>\n\n42"]


def test_the_command_keeps_several_with_their_reasoning(cli, mock_server, tmp_path):
    numbers = count()

    def respond(body):
        message = {"content": f"Reply {next(numbers)}", "reasoning_content": "Hm."}
        return 200, json.dumps(
            {"choices": [{"finish_reason": "stop", "message": message}]}
        ).encode()

    mock_server.respond = respond
    words = [
        "solve",
        "Q",
        "--server",
        mock_server.url,
        "--model",
        "m",
        "--verifier-command",
        "true",
    ]
    assert cli(*words, "--keep", 3, "--sft", "t.jsonl", "--reasoning")[0] == 0
    assert (tmp_path / "t.jsonl").read_text().count("<think>") == 3


ROWS = [
    {"ID": "a", "Question": "6 * 7?", "answer": 42, "Team name": "red", "tags": ["x", "y"]},
    {"ID": "b", "Question": "6 * 8?", "answer": 48, "Team name": None, "tags": []},
]


def described(tasks):
    return [(t.id, t.prompt, t.answer, t.key, dict(t.data)) for t in tasks]


@pytest.mark.parametrize(
    "source",
    [
        lambda: ROWS,
        lambda: iter(ROWS),
        lambda: pd.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS).convert_dtypes(),
        lambda: pd.DataFrame(ROWS).set_index("ID"),
        lambda: pd.DataFrame([row | {"tags": np.array(row["tags"])} for row in ROWS], index=[7, 7]),
        lambda: pd.DataFrame([*ROWS, {}]),
        lambda: pa.Table.from_pylist(ROWS),
    ],
)
def test_tasks_from_memory_are_those_of_a_file(write, source):
    assert described(rt.tasks.load(source())) == described(rt.tasks.load(write("t.jsonl", ROWS)))
    assert rt.run(lambda _: "42", source(), "iid").frame["solved"].tolist() == [True, False]


def test_a_datasets_object_is_read(write):
    import datasets

    data, expected = datasets.Dataset.from_list(ROWS), rt.tasks.load(write("t.jsonl", ROWS))
    for source in (
        data,
        data.with_format("numpy"),
        data.with_format("pandas"),
        data.to_iterable_dataset(),
    ):
        assert described(rt.tasks.load(source)) == described(expected)
        assert rt.run(lambda _: "42", source, "iid").answers["ID"].tolist() == ["a", "b"]
    with pytest.raises(rt.InputError, match="has test, and no rows; choose one split"):
        rt.run(pytest.fail, datasets.DatasetDict(test=data), "iid")


def test_a_stream_is_read_up_to_its_limit_and_32_bits_keep_their_digits():
    endless = ({"prompt": f"Q{n}", "answer": n} for n in count())
    assert len(rt.tasks.load(endless, 3)) == 3
    frame = pd.DataFrame({"prompt": ["Q"], "answer": np.float32([0.1])})
    assert rt.tasks.load(frame)[0].answer == "0.1"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([{"prompt": "Q"}, "text"], "the list:row 2: expected a dict"),
        (pd.DataFrame({"prompt": ["Q", None], "answer": [1, 2]}), "the DataFrame:row 2: no prompt"),
        (pd.DataFrame(), "no tasks"),
        (pd.DataFrame([["a", "b"]], columns=["prompt"] * 2), "two columns are named prompt"),
        (7, "no file, family or table"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(source, message):
    with pytest.raises(rt.InputError, match=message):
        rt.tasks.load(source)


def test_answers_have_the_tasks_own_columns_and_keep_them_when_saved(tmp_path):
    usage = {"prompt_tokens": 9, "reply_tokens": 1}
    model = rt.load(lambda _: ("It is 42", usage), name="f", prices=(100, 100))
    runs = rt.run(model, pd.DataFrame(ROWS), "iid,vote", calls=3)
    own = ["ID", "Question", "task_answer", "Team name", "tags"]
    found = [
        "arm",
        "seed",
        "answer",
        "reply",
        "chance",
        "calibrated",
        "leader",
        "cost",
        "status",
        "solved",
    ]
    answers = runs.answers
    assert list(answers) == ["task", *own, *found]
    assert answers["status"].tolist() == ["verified", "chosen", "unsolved", "chosen"]
    assert answers["task_answer"].tolist() == [42, 42, 48, 48]
    assert answers["chance"].fillna(-1).tolist() == [1, 0.75, -1, 0.75]
    assert answers["cost"].tolist() == pytest.approx([0.001, 0.003, 0.003, 0.003])
    runs.save(tmp_path / "runs.jsonl")
    pd.testing.assert_frame_equal(rt.read_runs(tmp_path / "runs.jsonl").answers, answers)


def test_a_policy_can_abstain_and_a_bare_task_shows_its_prompt():
    async def shy(search):
        search.stop("abstained")

    task = replace(TASK, data=pd.Series({"team": "red"}))
    (row,) = rt.run(pytest.fail, task, [shy]).answers.itertuples()
    assert row.team == "red"
    assert (row.prompt, row.task_answer, row.status) == ("6 * 7?", "42", "abstained")


@pytest.mark.parametrize("version", range(1, 8))
def test_every_format_of_saved_runs_has_answers(version):
    runs = rt.read_runs(FIXTURES / f"runs-v{version}.jsonl")
    verified = runs.answers["status"].eq("verified")
    judged = runs.answers["status"].eq("judged")
    assert (verified | judged).tolist() == [receipt.accepted for receipt in runs.receipts]
    assert judged.any() == (version in (4, 7))
    assert runs.answers["chance"][verified].eq(1).all()


def test_format_6_opens_with_its_chances_its_kept_replies_and_its_columns(tmp_path):
    runs = rt.read_runs(FIXTURES / "runs-v6.jsonl")
    calls = [(e.turn, e.chance) for e in runs.receipts[0].events]
    assert calls == [(1, pytest.approx(0.4)), (3, pytest.approx(0.3)), (5, 1)]
    assert exported(runs, tmp_path / "sft.jsonl") == ["42", "It is 42"]
    assert runs.answers["Team name"][0] == "red"
