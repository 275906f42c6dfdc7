import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from studies.recurrence import recurrence
from support.places import FIXTURES, SMALL

import ratchet as rt
from ratchet.draws.store_files import pack, store_files
from ratchet.runtime.jobs import gather, run

TASK = rt.Task("Pick.", answer="3")


def texts(model, n):
    return [
        draw.text for draw in run(gather(model.draw(model.query(TASK), 0, i) for i in range(n)))
    ]


def test_only_what_is_missing_is_drawn(mock_server, tmp_path):
    def draw(n, **settings):
        mock_server.requests.clear()
        return texts(rt.load("m", server=mock_server.url, store=tmp_path, **settings), n), len(
            mock_server.requests
        )

    first, _ = draw(3)
    assert draw(3) == (first, 0)
    more, asked = draw(5)
    assert (more[:3], asked) == (first, 2)
    for setting in (
        {"temperature": 1},
        {"top_p": 0.9},
        {"max_tokens": 5},
        {"system": "Hi"},
        {"stop": "."},
    ):
        assert draw(3, **setting)[1] == 3
    assert draw(3, temperature=1.0)[1] == 0
    pack([tmp_path], tmp_path)
    assert (draw(5), len(store_files(tmp_path))) == ((more, 0), 2)


def test_a_run_killed_mid_write_resumes_with_nothing_lost(mock_server, tmp_path):
    mock_server.respond = lambda body: time.sleep(0.01) or str(body["seed"])
    program = (
        f"import ratchet as rt; rt.peakedness(rt.load('m', server={mock_server.url!r}, "
        f"store={str(tmp_path)!r}, concurrency=1), rt.Task('Pick.'), draws=200)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        while len(mock_server.requests) < 20 and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGKILL)
    (file,) = store_files(tmp_path)
    file.write_bytes(file.read_bytes()[:-9])  # as if the kill had landed inside a write
    saved = file.read_bytes().count(b"\n") - 2
    time.sleep(0.1)
    mock_server.requests.clear()
    resumed = texts(rt.load("m", server=mock_server.url, store=tmp_path), 200)
    assert (5 < saved < 200, len(mock_server.requests)) == (True, 200 - saved)
    assert resumed == texts(rt.load("m", server=mock_server.url), 200)


def test_format_1_opens_whole_and_loads_no_model(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ratchet.models.local.model.download", lambda *_: pytest.fail("went to the hub")
    )
    model = rt.load(SMALL, store=shutil.copytree(FIXTURES / "store-v1", tmp_path / "store"))
    task = rt.Task(
        "What is 47 * 6? Reply with only the number.",
        prefill="47 * 6 = ",
        answer="282",
        key="leading-number",
        max_tokens=6,
    )
    assert rt.peakedness(model, task, draws=8).tasks[0].counts == {
        "312": 4,
        "304": 1,
        "294": 1,
        "270": 1,
        "302": 1,
    }
    assert [event.answer for event in rt.solve(model, task, calls=3).events] == [
        "304",
        "294",
        "270",
    ]
    assert rt.distribution(model, task, mass=0.5).answers == pytest.approx(
        {
            "312": 0.1532,
            "304": 0.1161,
            "294": 0.0696,
            "270": 0.0693,
            "308": 0.0637,
            "288": 0.0342,
            "274": 0.0193,
            "302": 0.0186,
            "272": 0.0149,
        },
        abs=1e-4,
    )
    assert [
        row["cosine"] for row in recurrence(model, [task], passes=2)["passes"]
    ] == pytest.approx([0.7832, 0.9532], abs=1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format":"ratchet-draws","version":99}\n', r":1: store format 99.*upgrade"),
        ('{"task": 1}\n', r":1: not a file of ratchet draws"),
    ],
)
def test_a_store_that_cannot_be_read_says_where(write, tmp_path, content, message):
    write("draws-x.jsonl", content)
    with pytest.raises(rt.InputError, match=message):
        rt.load(SMALL, store=tmp_path)


@pytest.mark.parametrize("damage", [b"garbage\n", b"\xff\0\n", b'{"query": 1}\n'])
@pytest.mark.parametrize(("line", "lost"), [(2, 0), (4, 1)])
def test_a_damaged_line_is_named_and_costs_no_other_draw(
    mock_server, tmp_path, caplog, damage, line, lost
):
    drawn = texts(rt.load("m", server=mock_server.url, store=tmp_path), 4)
    (file,) = store_files(tmp_path)
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([*lines[: line - 1], damage, *lines[line:]]))
    assert texts(rt.load("m", server=mock_server.url, store=tmp_path), 4) == drawn
    assert len(mock_server.requests) == 4 + lost and f"{file}:{line}: damaged" in caplog.text


def test_the_first_writer_wins_whatever_the_files_times(mock_server, tmp_path):
    writers = [rt.load("m", server=mock_server.url, store=tmp_path) for _ in range(2)]
    assert all(writer.store.items == {} for writer in writers)
    for writer, reply in zip(writers, "ab", strict=True):
        mock_server.respond = lambda body, reply=reply: reply
        assert texts(writer, 1) == [reply]
    for file in store_files(tmp_path):
        os.utime(file, (0, 0))
        assert texts(rt.load("m", server=mock_server.url, store=tmp_path), 1) == ["a"]
        file.touch()


def test_content_in_parts_is_stored_as_text(mock_server, tmp_path):
    parts = [{"type": "thinking", "thinking": []}, *({"type": "text", "text": x} for x in "42")]
    mock_server.respond = lambda body: parts
    assert texts(rt.load("m", server=mock_server.url, store=tmp_path), 1) == ["42"]
    mock_server.respond = lambda body: {"not": "text"}
    assert texts(rt.load("m", server=mock_server.url, store=tmp_path), 2)[0] == "42"
    (file,) = store_files(tmp_path)
    assert file.read_text().count('"text":') == 1
    file.write_text(file.read_text().replace('"42"', json.dumps(parts)))
    assert texts(rt.load("m", server=mock_server.url, store=tmp_path), 1) == ["42"]


def served(fixture, server, tmp_path):
    """A copy of a stored server's draws, as if they had come from this one."""
    (file,) = store_files(FIXTURES / fixture)
    text = file.read_text().replace("http://localhost:8080/v1", server.url)
    (tmp_path / file.name).write_text(text)
    return rt.load("m", server=server.url, store=tmp_path)


def test_a_servers_format_1_store_opens_and_its_prefills_stay_pasted(mock_server, tmp_path):
    mock_server.owner = "vllm"
    model = served("store-v1-server", mock_server, tmp_path)
    for task in (TASK, rt.Task("Pick.", prefill="It is", answer="3")):
        assert [event.text for event in rt.solve(model, task).events] == ["1", "2", "3"]
    assert mock_server.requests == []
    rt.solve(model, task, calls=1, seed=1)
    assert mock_server.requests[0]["messages"] == [{"role": "user", "content": "Pick.\nIt is"}]


def test_format_2_opens_whole(mock_server, tmp_path):
    model = served("store-v2", mock_server, tmp_path)
    turns = [("system", "Be brief."), ("user", "Pick."), ("assistant", "It is ")]
    task = rt.Task(messages=[{"role": role, "content": said} for role, said in turns])
    receipt = rt.solve(model, task, policy="vote", calls=2)
    assert [(e.text, e.reasoning) for e in receipt.events] == [("1", "Odd."), ("2", "Even")]
    assert (receipt.prompt_tokens, receipt.reply_tokens, receipt.reasoning_tokens) == (10, 4, 6)
    assert (model.describe()["prefill"], mock_server.requests) == ("continued", [])
