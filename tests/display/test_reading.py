"""What a page tells a stranger: its answer, its terms, its flipped tasks and its long texts."""

import random
import re

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from support.every_result import PREAMBLE
from support.places import ROOT
from support.toys import by_prompt, products

import ratchet as rt
from ratchet.display import tables
from ratchet.display.labels import labels

# "0" is right. In 3 calls iid solves a and c, with 10 calls and 10 draws in all. rejection solves
# a, b and c, with 9 calls and 19 draws.
REPLIES = {"a": "0", "b": "111111111110", "c": "120", "d": "123"}
TASKS = [rt.Task(prompt, answer="0") for prompt in REPLIES]


def soup(markup):
    return BeautifulSoup(str(markup), "html.parser")


def answer(result):
    return soup(result.show("summary")).select_one(".finding").text


def test_the_ab_names_its_best_arm_and_what_that_costs():
    found = rt.ab(by_prompt(REPLIES), TASKS, arms="iid,rejection", calls=3, seeds=1)
    assert answer(found) == (
        "Not settled: in 3 verifier calls, “rejection” solves 75.0% of tasks against 50.0% for "
        "“iid”; “rejection” leads on these tasks, for 2.2 calls and 4.8 draws a task, where “iid” "
        "spends 2.5 calls and 2.5 draws."
    )


def test_an_arm_does_best_only_where_the_gap_is_clear():
    model, tasks = (
        rt.TableModel({"1": 9, "0": 1}),
        [rt.Task(f"{n}?", answer="0") for n in range(30)],
    )
    found = rt.ab(model, tasks, arms="iid,rejection", calls=2, seeds=1)
    assert answer(found).startswith("Yes: ")
    assert "“rejection” does best, for " in answer(found)


def test_the_best_arm_need_not_be_the_one_on_trial():
    async def gives_up(search):
        """Verifies one draw."""
        await search.verify(await search.draw())

    arms = ["iid", "rejection", gives_up]
    found = rt.ab(by_prompt(REPLIES), TASKS, arms=arms, calls=3, seeds=1)
    assert "“gives_up” solves 25.0% of tasks against 50.0%" in answer(found)
    assert "“rejection” leads on these tasks, with 75.0%, for 2.2 calls" in answer(found)


def test_a_tie_and_a_ceiling_are_called_so():
    found = rt.ab(lambda prompt: "0", TASKS, arms="iid,rejection", seeds=1)
    assert answer(found).startswith("These tasks are too easy to tell")
    assert "ties for best" in answer(found)


def test_an_unresolved_part_is_called_unresolved(cli):
    def part(name, intact, lesioned, tasks):
        arms = (lambda task: task < intact), (lambda task: task < lesioned)
        return rt.Lesion(name, *arms, range(tasks), float, task_success=True)

    card = rt.scorecard(
        [part("good", 30, 10, 40), part("doubtful", 22, 20, 40), part("idle", 500, 500, 1000)]
    )
    findings = [cell.text for cell in soup(card.show("scorecard")).select("[data-label=finding]")]
    assert findings == ["load-bearing", "unresolved", "not load-bearing"]
    assert "1 load-bearing, 1 unresolved, 1 not load-bearing" in card.headline
    assert answer(card) == (
        "Of 3 parts, “good” is shown to help solve tasks, 1 is unresolved and 1 is shown to add "
        "nothing useful."
    )


def test_the_ablation_explains_each_part_before_any_section():
    opening = (ROOT / "reports/ablation.html").read_text("utf-8").partition("<h2")[0]
    explained_names = {name.text for name in soup(opening).select("dl.key dt")}
    assert set(rt.ablate(conditions="will").frame["name"]) < explained_names
    assert {"substrate", "system2", "causal_agency", "tautological"} < explained_names


def notes(body):
    return [[name.text for name in note("dt")] for note in soup(explained(body)).select(".terms")]


def test_a_term_is_explained_once_after_its_first_use():
    page = explained("<p>One pilot.</p><p>Another pilot, at a temperature.</p>")
    assert re.findall("<dt>(.*?)</dt>|<p>(A)", page) == [
        ("pilot", ""),
        ("", "A"),
        ("temperature", ""),
        ("draw", ""),  # the meaning of temperature uses it
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<p>A <em>pilot</em> is a trial.</p><p>The pilot.</p>", []),
        ("<p><samp>a pilot flies</samp> an autopilot</p>", []),
        ('<details class="fold"><p>pilot</p></details><p>pilot</p>', [["pilot"], ["pilot"]]),
        ('<p>pilot</p><details class="fold"><p>pilot</p></details>', [["pilot"]]),
        ("<p>pilot</p><figure>mass</figure><h2>Next</h2>", [["pilot", "mass"]]),
    ],
)
def test_what_counts_as_a_use_of_a_term(body, expected):
    assert notes(body) == expected


def test_a_flipped_task_shows_the_seed_that_was_won_and_its_right_draw():
    """The right draw is the 71st, under the second seed alone."""
    replies = iter("1" * 70 + "0")

    async def late(search):
        while search.seed == 1:
            candidate = await search.draw()
            if candidate.answer not in search.refuted:
                await search.verify(candidate)

    arms = {"iid": "iid", "late": rt.Arm(late, model=lambda prompt: next(replies))}
    runs = rt.run(lambda prompt: "2", TASKS[0], arms, calls=2, seeds=2, generations=99)
    won, lost = (line.text for line in soup(runs.show("flips")).select("li"))
    assert won.startswith("seed 1, late (solved)") and "0\xa0✓ (30 more are left out)" in won
    assert lost.startswith("seed 1, iid (not solved)")


def test_a_replay_shows_the_right_sample_among_many_wrong_ones(write):
    texts = ["1"] * 300 + [str(n) for n in range(2, 60)] * 2 + ["0"]
    rows = [{"task": "t", "text": text, "correct": text == "0"} for text in texts]
    found = rt.replay(write("log.jsonl", rows), calls=20)
    won, lost, in_log = (line.text for line in soup(found.show("flips")).select("li"))
    assert "rejection (solved)" in won and "0\xa0✓" in won and "iid (not solved)" in lost
    assert in_log.startswith("in the log: 1 × 0\xa0✓, 300 × 1")


def test_replies_that_start_alike_are_told_apart_and_can_be_read_whole(write):
    wrong, right = (f"{PREAMBLE * 2}It is {n}, I think. {PREAMBLE}" for n in ("five", "six"))
    rows = [{"task": "t", "text": text, "correct": text == right} for text in [wrong] * 9 + [right]]
    flips = soup(rt.replay(write("log.jsonl", rows), calls=2).show("flips"))
    shown = {quote.pre.text.strip(): quote.summary.text for quote in flips.select(".quote")}
    assert "five" in shown[wrong.strip()] and "six" in shown[right.strip()]


def test_labels_differ_whenever_texts_do():
    stream = random.Random(0)
    for _ in range(200):
        texts = {"".join(stream.choices(["a" * 30, "b", "\n", "\t"], k=5)) for _ in range(12)}
        found = labels(texts)
        assert len(set(found.values())) == len(texts)
        assert max(map(len, found.values())) <= 24 + len(" (12)")
    assert labels(["short", "x" * 99]) == {"short": "short", "x" * 99: "x" * 23 + "…"}


def test_an_arm_keeps_its_colour_in_a_chart_of_some_arms():
    def colours(chart):
        scale = chart.to_dict()["layer"][-1]["encoding"]["color"]["scale"]
        return dict(zip(scale["domain"], scale["range"], strict=True))

    arms = {"mine": "iid", "yours": "rejection", "prompt": "prompt", "random": "iid"}
    runs = rt.run(by_prompt(REPLIES), TASKS[:1], arms, calls=2)
    whole = colours(rt.charts.rates(runs))
    assert len(set(whole.values())) == len(arms)
    assert colours(rt.charts.curve(runs.frame.query("arm == 'yours'")))["yours"] == whole["yours"]
    key = soup(runs.show("key")).select("dt")
    assert {name.text: name.span["style"][-7:] for name in key} == whole


@pytest.mark.parametrize("where", ["id", "prompt"])
def test_a_task_with_half_a_surrogate_pair_gets_a_page(where, tmp_path):
    halves = ["\ud83d", "\ud83e", "\udc00"]
    tasks = [rt.Task(**{"prompt": "2 * 3", where: f"2 * 3 {half}"}, answer="6") for half in halves]
    model = rt.TableModel(products)
    for study in (rt.ab, rt.peakedness, rt.distribution, rt.commitment):
        study(model, tasks).to_html(tmp_path / "page.html")
        assert "ud83e" in (tmp_path / "page.html").read_text("utf-8")
    scores = rt.compare({"a\ud83d": 1, "b": 0}, {"a\ud83d": 0, "b": 0})
    assert "a\\ud83d" in scores.show()


def test_any_frame_becomes_a_table():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["name", None])
    frame = pd.DataFrame([[0.5, [1, 2], None], [-1e-17, "<b>", 3]], index, ["x", "x", 7])
    table = soup(tables.of_frame(frame))
    assert [heading.text for heading in table("th")] == ["name", "", "x", "x (4)", "7"]
    cells = [cell.text for cell in table("td")]
    assert cells == ["a", "1", "0.5", "[1, 2]", "–", "b", "2", "0", "<b>", "3"]


def test_a_figure_shows_with_no_script_unless_the_user_chose_a_renderer():
    import altair as alt

    chart = rt.figure(rt.run(by_prompt(REPLIES), TASKS, "iid", calls=3))
    shown = chart.properties(height=90)._repr_mimebundle_()["text/html"]
    assert "<svg" in shown and "<script" not in shown and alt.renderers.active == "default"
    with alt.renderers.enable("json"):
        assert "application/json" in chart._repr_mimebundle_()[0]


def test_a_name_that_starts_with_a_digit_is_not_set_as_a_number():
    frame = pd.DataFrame({"cell": ["135M factoring"], "gain": ["+8.0 (+4.5 to +12.0)"]})
    cells = soup(tables.of_frame(frame)).select("td")
    assert [cell["class"] for cell in cells] == [["short"], ["number"]]
