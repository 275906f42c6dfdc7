"""What a verdict is about, who is asked for it, and users' keys."""

import pytest
from support.toys import by_prompt

import ratchet as rt
from ratchet.cli.flags import build_parser
from ratchet.cli.inputs import tasks_of

SLOPPY, SOUND = "Guess: 4", "2 + 2 = 4"


def working(reply, about="reply"):
    return True if reply == SOUND else rt.Verdict("refuted", about=about)


@pytest.mark.parametrize("policy", ["rejection", "tree", "iid-cached"])
def test_a_verdict_about_the_reply_leaves_its_answer_open(policy):
    model = rt.TableModel({SLOPPY: 0.7, SOUND: 0.3})
    task = rt.Task("?", verify=working, key="number", answer="4")
    runs = rt.run(model, task, [policy], calls=30, seeds=20)
    assert runs.frame["solved"].all() and runs.frame["verifier_calls"].max() == 2
    assert (runs.frame["gold_exclusions"].sum(), runs.warning) == (0, None)
    assert all(rt.episode(model, task, branches=1, seed=seed).accepted for seed in range(8))


def test_one_answer_with_both_verdicts_gets_a_warning(caplog):
    model = rt.TableModel({SLOPPY: 0.5, SOUND: 0.5})
    task = rt.Task("?", verify=lambda reply: working(reply, "answer"), key="number")
    assert "'4'" in rt.ab(model, [task], arms="iid,rejection").warning
    assert "--refutes reply" in caplog.text
    assert "one verdict an answer" in rt.check(model, task).headline
    assert "one verdict" not in rt.check(model, rt.Task("?", verify=working, key="number")).headline


def test_refutes_reply_on_the_command_line(cli, write, mock_server):
    write("v.py", f"def sound(reply): return reply == {SOUND!r}")
    mock_server.respond = lambda body: SOUND if len(mock_server.requests) > 2 else SLOPPY
    flags = ["--server", mock_server.url, "--model", "m", "--key", "number", "--json"]
    _, found, _ = cli("solve", "?", "--verifier", "v.py:sound", "--refutes", "reply", *flags)
    assert [e["outcome"] for e in found["tasks"][0]["events"]] == [
        "refuted",
        "rejected",
        "accepted",
    ]


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("How many? Answer with an integer.", "1,000"),
        ("How many? Answer with an integer.", "a thousand"),
        ("Is it? Answer yes or no.", "Yes!"),
        ("Which city? Answer in one word.", "New York"),
    ],
)
@pytest.mark.parametrize("channel", ["enforce", "prompt"])
def test_a_requirement_guessed_from_the_prompt_bans_nothing(prompt, reply, channel):
    task = rt.Task(prompt, verify=lambda text: text == reply)
    assert rt.episode(rt.TableModel({"7": 0.9, reply: 0.1}), task, channel=channel).accepted


def test_confirming_asks_the_judge_for_a_second_opinion(cli, mock_server):
    def respond(body):
        judged = [each for each in mock_server.requests if each["model"] == "judge"]
        return "4" if body["model"] == "m" else "No" if len(judged) == 1 else "Yes"

    mock_server.respond = respond
    flags = ["--server", mock_server.url, "--model", "m", "--judge", "judge", "--json"]
    for _ in range(2):  # the second run has both opinions from the store
        _, found, _ = cli("solve", "?", "--confirm", 2, *flags)
        assert [event["outcome"] for event in found["tasks"][0]["events"]] == [
            "refuted",
            "accepted",
        ]
    first, second = (each for each in mock_server.requests if each["model"] == "judge")
    assert first["temperature"] == 0 < second["temperature"] and first["seed"] != second["seed"]


def test_limits_on_a_verifier_are_obeyed_or_refused(cli, write):
    typed = "solve ? --server http://localhost:1 --judge j --concurrency 3 --timeout 7"
    options = build_parser().parse_args(typed.split())
    judge = tasks_of(options)[0].verify
    assert (judge.workers, judge.ask.timeout) == (3, 7)
    write("v.py", "def sound(reply): return True")
    for flags in (["--verifier", "v.py:sound"], ["--judge", "j"]):
        status, _, err = cli("solve", "?", "--timeout", 5, *flags)
        assert status == 64 and "--timeout" in err


def test_a_users_key_may_take_the_task_and_may_fail(caplog):
    def named(reply, task):
        return task.data["names"][int(reply)]

    task = rt.Task("a", key=named, data={"names": "xy"}, verify=lambda reply: reply == "1")
    runs = rt.run(by_prompt({"a": "?091"}), task, ["rejection"])
    assert [event.answer for event in runs.receipts[0].events] == [None, "x", None, "y"]
    assert runs.frame["unanswered"][0] == 2 and "named raised ValueError" in caplog.text


def test_stored_walks_follow_a_key_that_was_edited():
    def key_of(letters):
        def key(reply):
            return reply[:letters]

        key.settled = lambda text: len(text) >= letters
        return key

    model = rt.TableModel({"aax": 0.5, "aby": 0.3, "bbz": 0.2})
    found = [rt.distribution(model, rt.Task("?", key=key_of(n))).answers for n in (1, 2)]
    assert found == [
        pytest.approx({"a": 0.8, "b": 0.2}),
        pytest.approx({"aa": 0.5, "ab": 0.3, "bb": 0.2}),
    ]
    stored = len(model.store.items)
    rt.distribution(model, rt.Task("?", key=key_of(2)))
    assert len(model.store.items) == stored


def test_the_tree_closes_an_option_at_its_letter():
    masses = {" A. " + "x" * 99: 0.5, " B. Paris": 0.2, " B. Paris, of course": 0.3}
    found = rt.distribution(rt.TableModel(masses, max_tokens=6), rt.Task("?", key="choice"))
    assert found.answers == pytest.approx({"A": 0.5, "B": 0.5}) and found.positions < 10
