import json

import pytest

import ratchet as rt


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


CHAT = chat(("system", "1"), ("user", "2"), ("assistant", "3"), ("user", "4"))
TASK = rt.Task(messages=CHAT, answer="9")


def test_a_server_gets_the_turns_and_feedback_goes_in_the_last(mock_server):
    rt.solve(rt.load("m", server=mock_server.url), TASK, policy="prompt", calls=2)
    first, last = mock_server.requests[0]["messages"], mock_server.requests[-1]["messages"]
    assert first == CHAT
    assert last[:3] == CHAT[:3] and last[3]["content"].startswith("4\n")


def test_the_models_system_prompt_joins_the_conversations(mock_server):
    rt.solve(rt.load("m", server=mock_server.url, system="0"), TASK, calls=1)
    assert mock_server.requests[0]["messages"] == [*chat(("system", "0\n\n1")), *CHAT[1:]]


def test_a_function_gets_messages_or_a_transcript():
    seen = []
    rt.solve(lambda messages: seen.append(messages) or "9", TASK)
    rt.solve(lambda prompt: seen.append(prompt) or "9", TASK)
    assert seen == [CHAT, "System: 1\n\nUser: 2\n\nAssistant: 3\n\nUser: 4\n\nAssistant:"]


def test_a_local_model_gets_them_through_its_template(folder):
    model = rt.load(folder)
    task = rt.Task(messages=[*CHAT, *chat(("assistant", "5"))])
    assert model.render(model.query(task)).text == "<s> 1 2 3 4 a 5"


def test_conversations_that_end_alike_share_no_draws(mock_server, tmp_path):
    mock_server.respond = lambda body: body["messages"][0]["content"]
    tasks = [rt.Task(messages=chat(("system", x), ("user", "?")), answer=x) for x in "12"]
    for _ in range(2):
        runs = rt.run(rt.load("m", server=mock_server.url, store=tmp_path), tasks, ["iid"])
        assert (runs.frame["solved"].tolist(), len(mock_server.requests)) == ([True, True], 2)


def test_one_user_message_is_a_plain_prompt(mock_server):
    model = rt.load("m", server=mock_server.url)
    assert model.query(rt.Task(messages=chat(("user", "?")))).id == model.query(rt.Task("?")).id


def test_a_judge_is_shown_the_whole_conversation():
    seen = []
    judge = rt.verifiers.Judge(lambda question: seen.append(question) or "yes")
    assert rt.Task(messages=CHAT, verify=judge).verdict("9")
    assert "User: 2\n\nAssistant: 3\n\nUser: 4" in seen[0]


SHARE_GPT = [
    {"from": role, "value": str(n)} for n, role in enumerate(["system", "human", "gpt", "human"], 1)
]
IN_PARTS = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]
QUOTED = '"' + json.dumps(CHAT).replace('"', '""') + '"'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", [{"messages": CHAT, "answer": 9}]),
        ("t.jsonl", [{"prompt": CHAT, "answer": 9}]),
        ("t.jsonl", [{"conversations": SHARE_GPT, "answer": 9}]),
        ("t.jsonl", [{"messages": IN_PARTS, "answer": 9}]),
        ("t.jsonl", [{"messages": CHAT[:3], "question": "4", "answer": 9}]),
        ("t.jsonl", [{"messages": [*CHAT, *chat(("assistant", "So \\boxed{9}."))]}]),
        ("t.csv", f"Messages;Answer\n{QUOTED};9\n"),
        ("t.csv", f'messages,answer\n"{CHAT!r}",9\n'),
    ],
)
def test_files_as_people_have_them(write, name, content):
    (task,) = rt.tasks.load(write(name, content))
    assert ([turn.plain for turn in task.turns], task.gold, task.prefill) == (CHAT, "9", "")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (chat(("tool", "1"), ("user", "2")), "message 1 is a tool's result"),
        ([{"role": "user"}], "message 1 has no content"),
        (chat(("user", [{"type": "image_url"}])), "image_url"),
        (chat(("system", "1")), "no last user message"),
        (None, "fill in messages"),
        ("[{broken", "must be a list"),
    ],
)
def test_a_bad_conversation_names_its_line(write, messages, cause):
    rows = [{"messages": each, "answer": 9} for each in (CHAT, messages)]
    with pytest.raises(rt.InputError, match=f"t.jsonl:2: .*{cause}"):
        rt.tasks.load(write("t.jsonl", rows))
