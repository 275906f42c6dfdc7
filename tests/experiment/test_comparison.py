"""One type of comparison, however it is asked for, and an A/B that keeps its verdict."""

import json

import pytest
from bs4 import BeautifulSoup
from support.places import FIXTURES
from support.toys import products

import ratchet as rt

TASKS = rt.tasks.multiplication((3, 1), 24)


@pytest.fixture(scope="module")
def study():
    arms = "vote,tree,iid,rejection"
    return rt.ab(rt.TableModel(products), TASKS, arms=arms, calls=3, seeds=2, smallest=0.05)


def test_every_way_to_compare_gives_the_same(study):
    runs = study.runs
    ways = [runs.compare("tree", "iid"), rt.compare(runs), rt.compare(runs, arms="tree,iid")]
    assert ways == [study.primary] * 3
    scores = rt.compare(runs.scores("tree"), runs.scores("iid"))
    assert type(scores) is type(study.primary) and scores.delta == study.primary.delta


def test_its_frame_has_each_tasks_scores(study):
    frame = study.primary.frame.set_index("task")
    means = study.runs.frame.pivot_table("solved", "task", "arm").loc[frame.index]
    assert len(frame) == len(TASKS)
    assert frame["A"].tolist() == means["tree"].tolist()
    assert frame["B"].tolist() == means["iid"].tolist()
    assert frame["flipped"].tolist() == (means["tree"] != means["iid"]).tolist()


def test_its_page_has_both_arms_and_no_other(study, tmp_path):
    study.primary.to_html(tmp_path / "page.html")
    page = BeautifulSoup((tmp_path / "page.html").read_text(), "html.parser")
    assert page.h1.text == "Does “tree” beat “iid”?"
    assert page.select_one(".finding").text == study.primary.headline
    browser = json.loads(page.select_one(".searches script").text)
    assert [arm["name"] for arm in browser["arms"]] == ["tree", "iid"]
    assert len(browser["tasks"]) == len(TASKS)


def test_a_reopened_ab_has_its_verdict(study, tmp_path, cli):
    study.runs.save(tmp_path / "ab.jsonl")
    runs = rt.read_runs(tmp_path / "ab.jsonl")
    assert (runs.baseline, runs.treatment, runs.verdict) == ("iid", "tree", "SUPPORTED")
    assert runs.comparisons == study.comparisons and runs.primary.smallest == 0.05
    status, said, _ = cli("compare", tmp_path / "ab.jsonl", "--json")
    assert (status, said["a"], said["b"], said["delta"]) == (0, "tree", "iid", study.primary.delta)


def test_the_fixture_of_an_ab_has_its_verdict_and_its_costs():
    runs = rt.read_runs(FIXTURES / "runs-v5.jsonl")
    assert (runs.primary.a, runs.primary.b, runs.primary.delta) == ("rejection", "iid", 1)
    assert [event.model for event in runs.receipts[0].events] == ["paid", "paid"]
    assert runs.frame["cost"].tolist() == pytest.approx([2 * 450e-6, 3 * 450e-6])


def test_an_earlier_format_gets_each_events_model_and_cost(tmp_path):
    header, *lines = map(json.loads, (FIXTURES / "runs-v5.jsonl").read_text().splitlines())
    for event in (event for line in lines for event in line["events"]):
        del event["model"], event["cost"], event["probability"]
    earlier = [header | {"version": 4}, *lines]
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, earlier)))
    old, new = rt.read_runs(tmp_path / "old.jsonl"), rt.read_runs(FIXTURES / "runs-v5.jsonl")
    assert old.receipts == new.receipts


@pytest.mark.parametrize(
    "damage", [{"treatment": "gone"}, {"other comparisons": 3}, {"smallest effect": "much"}]
)
def test_a_header_that_names_no_comparison_is_refused(damage, write):
    header, *lines = map(json.loads, (FIXTURES / "runs-v5.jsonl").read_text().splitlines())
    path = write("runs.jsonl", [header | {"setup": header["setup"] | damage}, *lines])
    with pytest.raises(rt.InputError, match=r"runs\.jsonl:1: the header"):
        rt.read_runs(path)


def test_best_first_is_a_default_arm_where_the_model_can_rank(mock_server):
    tasks = [rt.Task("Q", answer="1")]
    cannot = rt.load("m", server=mock_server.url), lambda prompt: "1"
    assert "best-first" in rt.ab(rt.TableModel({"1": 1}), tasks, seeds=1).arms
    assert not any("best-first" in rt.ab(model, tasks, seeds=1).arms for model in cannot)
