"""Experiments: arms, the table that they give, its charts, and its saved file."""

import gzip
import json

import pytest
from studies.controller import Controller
from support.notebooks import likeliest
from support.places import FIXTURES
from support.toys import products, two_agree

import ratchet as rt

TASKS = rt.tasks.multiplication((3, 1), 12)


def texts(runs, arm):
    return [[event.text for event in r.events] for r in runs.receipts if r.arm == arm]


def test_the_frame_has_a_row_for_each_search_and_agrees_with_its_receipts():
    runs = rt.run(rt.TableModel(products), TASKS, ["iid", "tree", two_agree], calls=2, seeds=3)
    assert len(runs.frame.drop_duplicates(["task", "arm", "seed"])) == len(runs.frame) == 12 * 3 * 3
    gold = {task.id: task.answer for task in TASKS}
    for row, receipt in zip(runs.frame.itertuples(), runs.receipts, strict=True):
        assert (row.task, row.arm, row.seed) == (receipt.task, receipt.arm, receipt.seed)
        assert row.solved == (receipt.answer == gold[row.task])
        assert (row.verifier_calls, row.stop_reason) == (
            receipt.verifier_calls,
            receipt.stop_reason,
        )
        assert row.prompt_tokens > 0 and row.prompt_tokens + row.reply_tokens == row.model_tokens


def test_arms_that_ask_the_same_share_draws_and_others_do_not():
    asked = []

    def generate(prompt):
        asked.append(prompt)
        return str(len(asked))

    arms = {"a": "iid", "b": rt.Arm("rejection"), "c": rt.Arm("iid", prompt="Think. {prompt}")}
    runs = rt.run(generate, rt.Task("q {x}", answer="0"), arms, calls=3)
    assert texts(runs, "a") == texts(runs, "b") != texts(runs, "c")
    assert sorted(asked) == ["Think. q {x}"] * 3 + ["q {x}"] * 3


def test_an_arm_sets_its_own_model_prompt_sampling_budget_verifier_and_parts():
    model = rt.TableModel(lambda prompt: {"4": 1} if "Please" in prompt else {"5": 0.9, "4": 0.1})
    arms = {
        "model": rt.Arm("iid", model=lambda prompt: "4"),
        "prompt": rt.Arm("iid", prompt=lambda task: f"Please: {task.prompt}"),
        "greedy": rt.Arm("iid", temperature=0, calls=9),
        "budget": rt.Arm("tree", calls=2),
        "lax": rt.Arm("iid", top_k=1, verify=lambda reply: True),
        "screen": rt.Arm("iid", screen=lambda reply: reply != "5", generations=500),
        "part": rt.Arm("iid", parts=[lambda search: search.offer("4")]),
    }
    runs = rt.run(model, rt.Task("?", answer="4"), arms, calls=1, seeds=8)
    rows = runs.summary().set_index("arm")
    assert rows["rate"].to_dict() == dict.fromkeys(arms, 1) | {"greedy": 0, "lax": 0}
    assert (rows["verifier_calls"]["greedy"], rows["false_accepts"]["lax"]) == (1, 8)
    assert rows["generations"]["part"] == 0
    assert runs.compare("budget", "model").doubt == "void"


@pytest.mark.parametrize("name", ["tree@1.0", "tree@1", "Tree@1.00", "rejection@1.2"])
def test_an_arm_with_a_temperature_carries_the_verdict(name):
    found = rt.ab(rt.TableModel(products), TASKS, arms=f"iid,{name}", calls=3, seeds=2)
    assert (found.primary.a, found.primary.b) == (name.lower(), "iid")
    assert "missing" not in found.reason


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (list, "no arms"),
        (lambda: ["iid", "beam"], "unknown policy"),
        (lambda: ["iid@hot"], "temperature must follow"),
        (lambda: ["iid", rt.Arm("iid", temperature=1)], "name these arms"),
        (lambda: {"a": rt.Arm(prompt="Be brief.")}, "needs {prompt}"),
        (lambda: {"a": "iid", "b": rt.Arm(calls=0)}, "calls must be"),
    ],
)
def test_a_bad_arm_is_refused_before_any_draw(make, message):
    asked = []
    with pytest.raises(rt.InputError, match=message):
        rt.run(asked.append, TASKS, make())
    assert not asked


def test_an_arm_keeps_its_colour_in_every_chart():
    arms = {"first": "iid", "voting": "vote", "mine": two_agree, "tree": "tree"}
    runs = rt.run(rt.TableModel(products), TASKS, arms, calls=2)

    def colours(chart):
        scale = chart.to_dict()["layer"][-1]["encoding"]["color"]["scale"]
        return dict(zip(scale["domain"], scale["range"], strict=True))

    first = colours(rt.charts.rates(runs))
    assert len(set(first.values())) == len(arms)
    assert colours(rt.charts.curve(runs)) == colours(rt.charts.differences(runs)) == first
    alone = rt.charts.rates(runs.frame.query("arm == 'mine'"))
    assert list(alone.layer[-1].data["arm"]) == ["mine"]
    assert colours(alone)["mine"] == first["mine"]


def with_every_field():
    async def varied(search):
        if not search.seed:
            raise ValueError("half a character: \ud800")
        await likeliest(search)

    tasks = [rt.Task(f"“Größe” {i}\u2028", answer="4", id=f"0{i}") for i in range(2)]
    arms = {"steered": rt.Arm("rejection", parts=[Controller().steer]), "varied": varied}
    return rt.run(rt.TableModel({"5": 0.7, "4": 0.2, "": 0.1}), tasks, arms, calls=2, seeds=2)


@pytest.mark.parametrize("name", ["runs.jsonl", "new folder/runs.jsonl.gz"])
def test_saved_runs_come_back_whole(tmp_path, name):
    runs = with_every_field()
    runs.save(tmp_path / name)
    back = rt.read_runs(tmp_path / name)
    assert (back.receipts, back.setup) == (runs.receipts, runs.setup)
    assert back.frame.equals(runs.frame)
    assert back.show() == runs.show()


def test_format_1_opens():
    runs = rt.read_runs(FIXTURES / "runs-v1.jsonl")
    assert runs.frame[
        ["task", "arm", "solved", "verifier_calls", "generations"]
    ].values.tolist() == [
        ["guess", "episode", True, 2, 2],
        ["guess", "steered", True, 2, 4],
        ["guess", "broken", False, 0, 1],
    ]
    episode, steered, broken = runs.receipts
    assert [commit.constraint.describe() for _, commit in episode.commits] == [
        "The answer is not 9.",
        "The answer is less than 9.",
    ]
    assert episode.events[0].feedback == "too high"
    assert steered.decisions[0].chosen["temperature"] > 0
    assert (broken.stop_reason, broken.error) == ("policy error", "ValueError: no")


def test_format_2_opens(tmp_path):
    runs = rt.read_runs(FIXTURES / "runs-v2.jsonl")
    columns = ["solved", "prompt_tokens", "reply_tokens", "reasoning_tokens", "cost"]
    assert runs.frame[columns].values.tolist() == [[True, 20, 4, 6, pytest.approx(0.07)]]
    assert [event.reasoning for event in runs.receipts[0].events] == ["Odd.", "Even"]
    runs.export("pairs", tmp_path / "pairs.jsonl")
    pair = json.loads((tmp_path / "pairs.jsonl").read_text())
    said = [turn["content"] for turns in pair.values() for turn in turns]
    assert said == ["Be brief.", "Pick.", "It is 2", "It is 1"]


def test_format_3_opens_with_its_gold_answers():
    runs = rt.read_runs(FIXTURES / "runs-v3.jsonl")
    assert runs.frame[["solved", "verifier_calls"]].values.tolist() == [[True, 2], [True, 2]]
    assert [asked.gold for asked in runs._asked.values()] == ["42", None]


def test_damaged_prices_are_refused_with_their_file(write):
    header, *searches = map(json.loads, (FIXTURES / "runs-v4.jsonl").read_text().splitlines())
    header["setup"]["model"]["prices"]["prompt"] = None
    with pytest.raises(rt.InputError, match=r"runs\.jsonl:1: prices must be two numbers"):
        rt.read_runs(write("runs.jsonl", [header, *searches]))


def test_format_4_opens_with_its_judge_and_what_was_ungraded():
    runs = rt.read_runs(FIXTURES / "runs-v4.jsonl")
    assert runs.frame["solved"].isna().tolist() == [False, True]
    assert runs.frame[["cost", "judge_cost"]].values.tolist() == [pytest.approx([0.06, 0.04])] * 2
    assert [(r.prompt, r.events[0].cut_off) for r in runs.receipts] == [
        ("So: a", True),
        ("So: b", True),
    ]


def test_format_7_opens_with_its_schema_fields_and_gate():
    runs = rt.read_runs(FIXTURES / "runs-v7-forms.jsonl")
    old, new = runs.receipts
    assert (old.value, old.fields) == ({"a": 1, "b": 2}, {"a": 0.75, "b": 0.75})
    assert (new.status, new.doubtful) == ("abstained", ("b",))
    assert (runs.primary.no_worse, list(runs.primary.lost)) == (0.03, ["t"])
    assert runs.by_field["rate"].tolist() == [1, 0, 1, 0]


LINES = (FIXTURES / "runs-v1.jsonl").read_text().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LINES[1:], r"r.jsonl:1: not the first line"),
        (LINES[:-1], "3 searches were saved, and 2 are here"),
        ([*LINES[:-1], LINES[1]], "is there twice"),
        ([*LINES[:-1], LINES[-1][:40]], r"r.jsonl:4: "),
        ([LINES[0].replace('"version": 1', '"version": 99'), *LINES[1:]], "upgrade ratchet"),
        ([LINES[0], json.dumps(json.loads(LINES[1]) | {"seed": "x"})], r"r.jsonl:2: .*seed"),
        ([], "r.jsonl"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(write, lines, message):
    with pytest.raises(rt.InputError, match=message):
        rt.read_runs(write("r.jsonl", "".join(lines)))


def test_a_file_saved_again_by_an_editor_reads_the_same(write):
    text = "\ufeff" + "\r\n\r\n".join(line.strip() for line in LINES)
    expected = rt.read_runs(FIXTURES / "runs-v1.jsonl").receipts
    assert rt.read_runs(write("r.jsonl", text)).receipts == expected
    assert rt.read_runs(write("r.jsonl.gz", gzip.compress(text.encode()))).receipts == expected


def test_an_arms_own_verifier_is_never_the_truth():
    task = rt.Task("?", verify=lambda reply: reply == "4")
    runs = rt.run(lambda prompt: "5", task, {"lax": rt.Arm("iid", verify=lambda reply: True)})
    assert runs.frame[["solved", "false_accepts"]].values.tolist() == [[False, 1]]
