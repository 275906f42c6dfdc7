import time

import pytest
from support.places import free_port

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")
SECRET = "sk-test-0123456789"


def test_every_setting_is_sent_with_a_seed_of_its_own(mock_server):
    model = rt.load("m", server=mock_server.url, system="Be brief.", stop=["\n"])
    receipt = rt.solve(model, TASK, policy="iid", calls=5)
    sent = mock_server.requests
    assert (len({body["seed"] for body in sent}), receipt.model_tokens) == (5, 55)
    expected = {
        "n": 1,
        "temperature": 0.7,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "max_tokens": 256,
        "stop": ["\n"],
    }
    assert expected.items() <= sent[0].items()
    assert [turn["role"] for turn in sent[0]["messages"]] == ["system", "user"]
    assert "not as enforced" in model.describe()["settings"]


def test_retries_and_empty_replies_cost_no_calls(mock_server):
    replies = iter([(429, "slow down"), (503, "busy"), "late", "", None, "99"])
    mock_server.respond = lambda _: time.sleep(1) if (said := next(replies)) == "late" else said
    receipt = rt.solve(rt.load("m", server=mock_server.url, timeout=0.4), TASK, calls=1)
    assert [event.outcome for event in receipt.events] == ["unanswered", "unanswered", "accepted"]


def test_concurrency_is_bounded_and_arms_share_requests(mock_server):
    busy, most = [], []

    def respond(body):
        busy.append(1)
        most.append(len(busy))
        time.sleep(0.02)
        busy.pop()
        return str(body["seed"] % 3)

    mock_server.respond = respond
    tasks = [rt.Task(f"q{i}", answer="9") for i in range(8)]
    rt.ab(
        rt.load("m", server=mock_server.url, concurrency=3),
        tasks,
        calls=2,
        seeds=1,
        arms="iid,iid-cached,vote",
    )
    assert (1 < max(most) <= 3, len(most)) == (True, 16)


def test_a_neutral_field_that_is_refused_is_dropped_but_a_chosen_one_is_not(mock_server):
    mock_server.respond = lambda body: (
        (400, "Unknown parameter: top_k") if "top_k" in body else "99"
    )
    model = rt.load("m", server=mock_server.url)
    assert rt.solve(model, TASK).accepted
    assert model.describe()["refused"] == ["top_k"]
    with pytest.raises(rt.RunError, match="top_k"):
        rt.solve(rt.load("m", server=mock_server.url, top_k=5), TASK)


def test_failed_tasks_stay_in_the_denominator(mock_server):
    mock_server.respond = lambda body: (
        (400, "context length") if body["messages"][0]["content"] < "2" else "1"
    )
    tasks = [rt.Task(str(i), answer="1" if i < 8 else "2") for i in range(10)]
    arm = rt.ab(rt.load("m", server=mock_server.url), tasks, arms="iid", seeds=1).arms["iid"]
    assert (arm["rate"], arm["errors"]) == (0.6, 2)


@pytest.mark.parametrize("status", [200, 401, 404])
def test_the_key_is_sent_and_never_kept(cli, mock_server, monkeypatch, tmp_path, status):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    mock_server.respond = lambda body: "1" if status == 200 else (status, f"bad key {SECRET}")
    code, out, err = cli(
        "peakedness",
        "--server",
        mock_server.url,
        "--model",
        "m",
        "--limit",
        1,
        "--draws",
        2,
        "--html",
        "r.html",
        "--api-key-env",
        "OPENAI_API_KEY",
    )
    assert (code, mock_server.requests[0]["authorization"]) == (
        0 if status == 200 else 70,
        f"Bearer {SECRET}",
    )
    assert SECRET not in out + err + "".join(
        f.read_text() for f in tmp_path.rglob("*") if f.is_file()
    )


def test_a_server_that_does_not_sample_is_called_out_first(mock_server, caplog):
    mock_server.respond = lambda body: "7"
    model = rt.load("m", server=mock_server.url)
    page = str(rt.peakedness(model, TASK, draws=4).show("summary"))
    assert "may not be sampling" in caplog.text
    assert page.index("may not be sampling") < page.index("Two draws on a task")
    assert "sampling" in rt.check(model, TASK).headline


def test_a_tree_policy_names_rejection(cli, mock_server):
    status, _, err = cli("ab", "--server", mock_server.url, "--model", "m", "--arms", "iid,tree")
    assert (status, "rejection" in err, mock_server.requests) == (64, True, [])


def test_a_server_that_is_down_is_a_failed_run(cli, pauses):
    status, _, err = cli("solve", "--server", f"http://127.0.0.1:{free_port()}", "--model", "m")
    assert (status, "Check that it is running" in err) == (70, True)


def test_a_repeated_prefill_is_not_taken_for_the_answer(mock_server):
    (task,) = rt.tasks.multiplication((2, 1), 1)
    mock_server.respond = lambda body: f"{task.prefill}{task.answer}."
    assert rt.solve(rt.load("m", server=mock_server.url), task, calls=1).accepted
    assert mock_server.requests[0]["max_tokens"] > task.max_tokens


def test_a_judge_on_a_server(mock_server):
    mock_server.respond = lambda body: {"1": "No.", "2": "Hmm", "3": "**Yes**"}[
        body["messages"][0]["content"].split("answer:\n")[1][0]
    ]
    task = rt.Task("?", verify=rt.verifiers.Judge(rt.load("judge", server=mock_server.url)))
    assert [task.verdict(reply).outcome for reply in "123"] == ["refuted", "undecided", "accepted"]


def test_a_name_is_for_a_function_alone(mock_server):
    with pytest.raises(rt.InputError, match="name and same_model are for a function"):
        rt.load("m", name="other", server=mock_server.url)
