"""What servers do beyond the protocol. The mocks follow each provider's source or docs."""

import json
import socket
import threading
import time

import pytest
from support.chat_server import asked, completion, error

import ratchet as rt
from ratchet.draws.store import Store

TASK = rt.Task("Pick.", answer="99")
BEGUN = rt.Task("Pick.", prefill="It is ", answer="99")
SHOWN = "put in the user's message"


def everything(server, respond):
    server.respond = server.on_trial = respond


def start_in(body):
    return asked(body) if body["messages"][-1]["role"] == "assistant" else ""


def chatty(continues, counts, echoes=False):
    """It has one reply to each prompt, and a template that continues it or starts afresh."""

    def respond(body):
        whole = "It is 99" if "Pick" in body["messages"][0]["content"] else "Red and green and blue"
        start = start_in(body)
        rest = whole.removeprefix(start) if whole.startswith(start) else "ebra"
        said = start * echoes + rest if continues else whole
        turn = len(start.split()) + (0 if continues or not start else 5)
        return completion(said, prompt=10 + turn * counts)

    return respond


@pytest.mark.parametrize("owner", [None, "library", "vllm"])
@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize(("continues", "echoes"), [(True, True), (True, False), (False, False)])
def test_a_prefill_is_tried_whatever_the_kind(mock_server, owner, counts, continues, echoes):
    mock_server.owner = owner
    everything(mock_server, chatty(continues, counts, echoes))
    model = rt.load("m", server=mock_server.url)
    assert rt.solve(model, BEGUN, calls=1).reply.strip() == "99"
    assert model.describe()["prefill"] == ("continued" if continues else SHOWN)


def test_an_echo_that_is_spaced_otherwise_is_removed(mock_server):
    mock_server.respond = lambda body: "6*9=54"
    task = rt.Task("6 * 9?", prefill="6 * 9 = ", answer="54", key="leading-number")
    assert rt.solve(rt.load("m", server=mock_server.url), task).reply == "54"


def test_the_trial_is_made_once_for_a_store_and_is_in_the_cost(mock_server, tmp_path):
    everything(mock_server, chatty(continues=True, counts=True))
    costs = []
    for seed in (0, 10):
        model = rt.load("m", server=mock_server.url, store=tmp_path, prices=(1e6, 1e6))
        costs.append(rt.run(model, BEGUN, "iid", seeds=4, seed=seed).frame["cost"].sum())
    assert len(mock_server.trials) == 2
    assert costs == [4 * 14 + 12 + 13, 4 * 14]


def test_a_store_that_took_a_prefill_for_continued_says_that_it_is_not(
    mock_server, tmp_path, caplog
):
    everything(mock_server, chatty(continues=False, counts=True))
    Store(tmp_path, rt.load("m", server=mock_server.url).identity).note("continues", True)
    model = rt.load("m", server=mock_server.url, store=tmp_path)
    assert rt.solve(model, BEGUN, calls=1).reply.strip() == "99"
    assert "does not continue" in model.describe()["prefill"] and "new store" in caplog.text


@pytest.mark.parametrize("can_be_off", [True, False])
def test_a_reasoning_parser_does_not_swallow_a_continued_reply(mock_server, can_be_off):
    def respond(body):
        is_off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        return completion("99" if is_off and can_be_off else {"content": None, "reasoning": "99"})

    mock_server.owner, mock_server.respond = "vllm", respond
    receipt = rt.solve(rt.load("m", server=mock_server.url), BEGUN, calls=1)
    assert (receipt.reply, receipt.reasoning_tokens) == ("99", 0)
    assert mock_server.requests[0]["chat_template_kwargs"]["enable_thinking"] is False


def test_a_server_that_refuses_a_space_after_a_prefill_gets_none(mock_server):
    refusal = error(400, "final assistant content cannot end with trailing whitespace")
    mock_server.owner = "vllm"
    mock_server.respond = lambda body: refusal if asked(body).endswith(" ") else " 99"
    assert rt.solve(rt.load("m", server=mock_server.url), BEGUN, calls=1).accepted


def limit_of(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def with_usage(text, finish, **usage):
    choice = {"finish_reason": finish, "message": {"content": text}}
    return 200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10, **usage}}).encode()


def gemini(body):
    if limit_of(body) < 1000:
        return with_usage("", "length", completion_tokens=0, total_tokens=10 + limit_of(body))
    return with_usage("99", "stop", completion_tokens=2, total_tokens=912)


def anthropic(body):
    thought = min(900, limit_of(body))
    done = thought == 900
    usage = {"output_tokens": thought + 2 * done}
    usage["output_tokens_details"] = {"thinking_tokens": thought}
    return with_usage("99" * done, "stop" if done else "length", **usage)


def openai(body):
    if limit_of(body) < 1000:
        return error(400, "Could not finish because max_tokens or model output limit was reached.")
    return completion("99", reasoning=900)


@pytest.mark.parametrize("respond", [gemini, anthropic, openai])
def test_hidden_thinking_is_seen_and_counted(mock_server, respond):
    mock_server.respond = respond
    receipt = rt.solve(rt.load("m", server=mock_server.url), TASK)
    assert (receipt.reply, receipt.reasoning_tokens, receipt.reply_tokens) == ("99", 900, 2)
    assert len(mock_server.requests) == 2


@pytest.mark.parametrize("stop", [(), ("\n",)])
def test_reasoning_that_the_template_opened_is_seen(mock_server, stop):
    def respond(body):
        line = "Let me see, it may well be 98."
        if "stop" in body or limit_of(body) < 1000:
            return completion(line, finish="stop" if "stop" in body else "length")
        return completion(f"{line}\nNo.</think>\n\n99")

    everything(mock_server, respond)
    task = rt.Task("Pick.", answer="99", stop=stop)
    (event,) = rt.solve(rt.load("m", server=mock_server.url), task).events
    assert (event.text, event.reasoning[-3:], len(mock_server.trials)) == ("99", "No.", 1)


def test_a_model_that_only_runs_long_is_tried_once_and_gets_no_room_to_think(mock_server):
    mock_server.respond = lambda body: completion("So", finish="length")
    task = rt.Task("Pick.", answer="99", max_tokens=256)
    rt.solve(rt.load("m", server=mock_server.url), task, generations=4)
    assert ({*map(limit_of, mock_server.requests)}, len(mock_server.trials)) == ({256}, 1)


@pytest.mark.parametrize(
    ("refusal", "least"),
    [
        (error(400, "max_tokens=8448 cannot be greater than max_model_len=4096."), 4000),
        (error(400, "This model's maximum context length is 4096 tokens. However, you…"), 4000),
        (error(413, "Request too large on tokens per minute (TPM): Limit 4096, Requested…"), 4000),
        (error(400, "max_completion_tokens is too large: 8448."), 2000),
    ],
)
def test_the_room_to_think_shrinks_to_fit(mock_server, refusal, least):
    mock_server.respond = lambda body: refusal if limit_of(body) + 10 > 4096 else gemini(body)
    assert rt.solve(rt.load("m", server=mock_server.url), TASK).accepted
    assert limit_of(mock_server.requests[-1]) > least


@pytest.mark.parametrize("param", [None, "temperature"])
def test_of_two_settings_that_clash_the_neutral_one_goes(mock_server, caplog, param):
    refusal = error(400, "`temperature` and `top_p` cannot both be specified", param)
    mock_server.respond = lambda body: refusal if {"temperature", "top_p"} <= {*body} else "99"
    assert rt.solve(rt.load("m", server=mock_server.url), TASK).accepted
    assert (mock_server.requests[-1]["temperature"], caplog.text) == (0.7, "")


@pytest.mark.parametrize(("words", "errors"), [(2048, 1), (3000, 1), (2000, 0)])
def test_a_prompt_that_is_cut_to_a_round_size_is_seen_on_any_server(mock_server, words, errors):
    everything(
        mock_server, lambda body: completion("99", prompt=min(2048, len(asked(body).split())))
    )
    receipt = rt.solve(rt.load("m", server=mock_server.url), rt.Task("so " * words, answer="99"))
    assert receipt.count("error") == errors


def test_a_long_conversation_is_tried_once_for_being_cut(mock_server):
    def respond(body):
        return completion(str(body["seed"]), prompt=len(str(body["messages"]).split()))

    mock_server.owner, mock_server.respond = "library", respond
    chat = [{"role": role, "content": "so " * 200} for role in ("user", "assistant", "user")]
    model = rt.load("m", server=mock_server.url)
    rt.solve(model, rt.Task(messages=chat, answer="0"), policy="iid", calls=5)
    assert len(mock_server.requests) == 5 + 1


def test_a_tool_call_is_the_reply(mock_server):
    def respond(body):
        call = {"id": str(body["seed"]), "function": {"name": "add", "arguments": '{"a": 1}'}}
        return completion({"content": None, "tool_calls": [call]}, finish="tool_calls")

    mock_server.respond = respond
    task = rt.Task("Add.", verify=lambda reply: json.loads(reply)["arguments"] == {"a": 1})
    receipt = rt.solve(rt.load("m", server=mock_server.url), task)
    assert receipt.accepted and receipt.reply == '{"name": "add", "arguments": {"a": 1}}'


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("content_filter: RECITATION", "content_filter"),
        ("SPII", "content_filter"),
        ("insufficient_system_resource", "abort"),
        ("aborted", "abort"),
        ("never heard of", "abort"),
        ("end_turn", "accepted"),
        ("eos", "accepted"),
        (None, "accepted"),
    ],
)
def test_only_a_known_normal_end_is_complete(mock_server, reason, outcome):
    mock_server.respond = lambda body: completion("99", finish=reason)
    receipt = rt.solve(rt.load("m", server=mock_server.url), TASK, generations=1)
    assert [event.outcome for event in receipt.events] == [outcome]


def test_a_timeout_bounds_a_server_that_drips_and_names_its_flag(pauses):
    posts = []

    def drip(connection):
        with connection, pytest.raises(OSError):
            if connection.recv(4096).startswith(b"GET"):
                connection.sendall(b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n")
                raise OSError
            posts.append(connection)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
            while True:
                connection.sendall(b" ")
                time.sleep(0.05)

    def serve(listener):
        with pytest.raises(OSError):
            while True:
                threading.Thread(target=drip, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        model = rt.load("m", server=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=1)
        with pytest.raises(rt.RunError, match=r"timed out.*--request-timeout"):
            rt.solve(model, TASK)
        listener.shutdown(socket.SHUT_RDWR)
    assert 1 <= len(posts) <= 2 + 3  # the request, and then the probe


def test_a_server_that_is_loading_is_asked_again_what_it_is(mock_server, tmp_path):
    mock_server.owner, mock_server.listing_failures = "llamacpp", [503] * 3
    mock_server.respond = lambda body: "It is 99"
    model = rt.load("m", server=mock_server.url, store=tmp_path)
    assert rt.solve(model, BEGUN, calls=1).accepted
    assert (model.describe()["kind"], model.describe()["prefill"]) == ("llama.cpp", "continued")


def test_azures_old_address_points_to_the_new():
    old = "https://me.example/openai/deployments/m/chat/completions?api-version=2024-10-21"
    with pytest.raises(rt.InputError, match=r"https://me.example/openai/v1/"):
        rt.load("m", server=old)


def test_a_download_that_keeps_dropping_is_explained(monkeypatch):
    class RemoteProtocolError(Exception):
        pass

    def dropping(*_, **__):
        raise RemoteProtocolError("peer closed connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", dropping)
    with pytest.raises(rt.RunError, match=r"some/model: its download broke off.*run again"):
        rt.load("some/model")


def judged_by(server, **how):
    return rt.Task("3 + 4?", verify=rt.verifiers.Judge(rt.load("judge", server=server.url, **how)))


def test_a_judge_has_room_to_reason_and_decides_nothing_when_cut_off(mock_server):
    mock_server.respond = lambda body: completion("Yes, 3 and 4 are…", finish="length")
    assert judged_by(mock_server).verdict("8").outcome == "undecided"
    assert limit_of(mock_server.requests[0]) == 1024
    assert '"Verdict: yes" or "Verdict: no"' in asked(mock_server.requests[0])


@pytest.mark.parametrize("limit", [None, 16])
def test_a_judges_stored_reply_to_the_one_word_question_is_not_bought_again(
    mock_server, tmp_path, limit
):
    mock_server.respond = lambda body: "No."
    model = rt.load("judge", server=mock_server.url, store=tmp_path, max_tokens=limit)
    case = "Question:\n3 + 4?\n\nProposed answer:\n8\n\nIs the proposed answer correct?"
    model(f"{case} Reply with yes or no.")
    assert judged_by(mock_server, store=tmp_path).verdict("8").outcome == "refuted"
    assert len(mock_server.requests) == 1
