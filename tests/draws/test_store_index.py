"""A large store opens without being read, and its index never outranks its files."""

import asyncio
import tracemalloc

import pytest

import ratchet as rt
from ratchet.draws.store_files import INDEX, pack, record_in, store_files

TASKS = [rt.Task(f"q{n}") for n in range(40)]


@pytest.fixture
def replies(tmp_path, monkeypatch):
    """Gives some tasks' replies from a store that counts as large, and notes what is drawn."""
    monkeypatch.setattr("ratchet.draws.store.LARGE", 1)

    def of(tasks):
        model = rt.load(lambda p: of.drawn.append(p) or f"{p}!", name="m", store=tmp_path)
        return [receipt.reply for receipt in rt.run(model, tasks, ["vote"], calls=1).receipts]

    of.drawn = []
    of(TASKS)
    of(TASKS[:1])
    of.drawn.clear()
    assert (tmp_path / INDEX).exists()
    return of


def test_a_second_opening_reads_only_the_records_that_it_uses(replies, monkeypatch):
    parsed = []
    monkeypatch.setattr(
        "ratchet.draws.store_files.record_in", lambda x: parsed.append(x) or record_in(x)
    )
    assert (replies(TASKS[7:8]), replies.drawn) == (["q7!"], [])
    assert len(parsed) == 3  # the file's header, the draw, and the note of the function's code


def edit(path, change):
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


CHANGES = {
    "a line is deleted": (lambda lines: [x for x in lines if b"q3!" not in x], ["q3"]),
    "lines change places": (lambda lines: [*lines[:2], *lines[2:20][::-1], *lines[20:]], []),
    "the end is cut off": (lambda lines: [*lines[:-1], lines[-1][:9]], ["q39"]),
    "line ends change": (lambda lines: [x.replace(b"\n", b"\r\n") for x in lines], []),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_files_are_the_truth(replies, tmp_path, change):
    (file,) = store_files(tmp_path)
    last = file.read_text().splitlines()[-1]
    edit(file, CHANGES[change][0])
    assert replies(TASKS) == [f"q{n}!" for n in range(40)]
    lost = [task.prompt for task in TASKS if f'"{task.prompt}!"' in last]
    assert replies.drawn == (lost if change == "the end is cut off" else CHANGES[change][1])


@pytest.mark.parametrize("content", [b"", b"not a database" * 99])
def test_a_damaged_index_is_made_again(replies, tmp_path, content):
    (tmp_path / INDEX).write_bytes(content)
    for _ in range(2):
        assert (len(set(replies(TASKS))), replies.drawn) == (40, [])
    assert (tmp_path / INDEX).read_bytes().startswith(b"SQLite")


def test_packed_and_deleted_files(replies, tmp_path):
    pack([tmp_path], tmp_path)
    assert (replies(TASKS[:2]), replies.drawn) == (["q0!", "q1!"], [])
    store_files(tmp_path)[0].unlink()
    assert (replies(TASKS[:1]), replies.drawn) == (["q0!"], ["q0"])


def test_a_services_memory_is_bounded_and_it_forgets_no_draw(tmp_path, monkeypatch):
    monkeypatch.setattr("ratchet.draws.store.HELD_BYTES", 200_000)
    drawn = []

    async def long(prompt):
        drawn.append(1)
        return prompt * 5000

    async def serve(numbers):
        for n in numbers:
            await rt.asolve(model, rt.Task(f"{n:04}", verify=accept), seed=0)

    async def accept(reply):
        return True

    model = rt.load(long, name="m", store=tmp_path)
    asyncio.run(serve(range(50)))
    tracemalloc.start()
    asyncio.run(serve([*range(50, 500), *range(500)]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(drawn) == 500 and peak < 500 * 20_000 / 5
