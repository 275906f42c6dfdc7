import gzip
import json

import pytest

import ratchet as rt
from ratchet import records

EXPECTED = [("007", "Größe, in cm?", "12345678901234567890"), ("1.10", 'Say "hi"\nagain', "3.5")]
CSV = 'id,prompt,answer\n007,"Größe, in cm?",12345678901234567890\n1.10,"Say ""hi""\nagain",3.5\n'
JSONL = '{"id": "007", "prompt": "Größe, in cm?", "answer": 12345678901234567890}\n'
JSONL += '{"id": 1.10, "prompt": "Say \\"hi\\"\\nagain", "answer": "3.5"}\n'
SAVED = {
    "clean.csv": CSV,
    "clean.jsonl": JSONL,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "windows.jsonl": "\ufeff" + JSONL.replace("}\n", "}\r\n\r\n"),
    "titled.csv": "My tasks, December\n,,\n"
    + CSV.replace("id,prompt,answer", "ID, Question ,ANSWER")
    + ",,\n\n",
    "titled.jsonl": "My tasks\n" + JSONL.replace('"prompt"', '"Problem"'),
    "european.csv": (
        'sep=;\nid;objective;answer\n007;Größe, in cm?;12345678901234567890\n1.10;"Say '
        '""hi""\nagain";3,5\n'
    ),
    "tabs.txt": (
        'id\tprompt\tanswer\n007\tGröße, in cm?\t12345678901234567890\n1.10\t"Say '
        '""hi""\nagain"\t3.5'
    ),
    "array.json": "[\n" + JSONL.replace("}\n{", "},\n{") + "]",
    "zipped.csv.gz": gzip.compress(CSV.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(write, name):
    tasks = rt.tasks.load(write(name, SAVED[name]))
    assert [(task.id, task.prompt, task.answer) for task in tasks] == EXPECTED
    assert tasks[1].verdict("It is 3.50 cm")


def test_gold_answers_of_mixed_kinds(write):
    table = "```csv\nprompt,answer\na,12 345\nb,２８２\nc,The Nile\n```\n"
    tasks = rt.tasks.load(write("t.csv", table))
    assert [task.gold for task in tasks] == ["12345", "282", "the nile"]
    assert tasks[0].verdict("About 12,345 in all.")


def test_a_single_column_keeps_its_commas_and_a_prefill_its_space(write):
    assert rt.tasks.load(write("a.csv", "Prompt\nOne, two; three\n"))[0].prompt == "One, two; three"
    assert rt.tasks.load(write("b.csv", "prompt,prefill\nSum?,1 + 1 = \n"))[0].prefill == "1 + 1 = "


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", " \n\n", "t.jsonl: the file is empty"),
        ("t.csv", "prompt,answer\n", "t.csv: there are no tasks in it"),
        ("t.jsonl", '{"prompt": "a"}\n{"prompt": \n', "t.jsonl:2: not valid JSON"),
        ("t.jsonl", '{"prompt": "a"}\n[1]\n', "t.jsonl:2: expected a JSON object"),
        ("t.jsonl", '{"words": "a"}\n', "t.jsonl:1: no prompt"),
        ("t.jsonl", '{"prompt": ["a"]}\n', "t.jsonl:1: prompt must be text"),
        (
            "t.jsonl",
            '{"prompt": "a", "x": ' + "[" * 100_000 + "}",
            "t.jsonl:1: the JSON is nested too deeply",
        ),
        ("t.csv", "id,prompt\n1,a\n\n1,b\n", "t.csv:4: duplicate id '1', first used at line 2"),
        ("t.csv", "prompt,answer\nOne, two?,3\n", "t.csv:2: 3 cells under 2 headings"),
        ("t.csv", 'prompt,answer\n"open,3\nnext,4\n', "t.csv:2: not valid CSV"),
        ("t.csv", "prompt;answer\nHow many?;1.234\n", "t.csv:2: 1.234 is ambiguous"),
        ("t.csv", "prompt,answer\na,#DIV/0!\n", "t.csv:2: the answer #DIV/0! is a failed"),
        ("t.csv", "a,b\n1,2\n", "t.csv:1: neither a JSON object nor a CSV header"),
        ("t.csv", "prompt\nok\ncafé\n".encode("cp1252"), "t.csv:3: not UTF-8"),
        ("t.csv.gz", b"prompt\n", "t.csv.gz: Not a gzipped file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_one_line_and_status_64(cli, write, name, content, message):
    write(name, content)
    status, out, err = cli("ab", "--tasks", name)
    assert (status, out, err.count("\n")) == (64, "", 1)
    assert message in err


def test_a_line_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(records.reading, "MAX_LINE", 1000)
    with pytest.raises(rt.InputError, match=r":2: a line is over"):
        rt.tasks.load(write("t.jsonl.gz", gzip.compress(b'{"prompt": "a"}\n' + b"x" * 10**6)))


@pytest.mark.parametrize(
    "family", ["multiplication:2x1", "factoring:4", "target:4", "word-problems", "functions"]
)
def test_families(family):
    tasks, pilot = (rt.tasks.load(family, 12, run_code=True, pilot=p) for p in (False, True))
    assert len({task.prompt for task in tasks + pilot}) == 24
    assert [t.id for t in rt.tasks.load(family, 5, run_code=True)] == [t.id for t in tasks[:5]]
    for task in tasks:
        assert task.verdict(task.data.get("solution", task.answer)) and task.truth(task.answer)
        assert (
            task.verdict("    return None" if family == "functions" else "1").outcome == "refuted"
        )


def test_any_right_expression_or_factor_is_right():
    task = next(t for t in rt.tasks.target(2, 100) if t.id == "12 from 3, 4")
    assert [
        bool(task.truth(r)) for r in ("4 × 3", "(3*4)", "12", "3 * 4 * 1", "3 ** 4", "3/(4-4)")
    ] == [1, 1, 0, 0, 0, 0]
    task = next(t for t in rt.tasks.load("factoring:3", 200) if t.id == "factor-221")
    assert [bool(task.truth(r)) for r in ("13", "17.", "221", "0", "-13")] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("family", ["multiplication:2x1", "factoring:3"])
def test_a_familys_verifier_reads_replies_with_the_chosen_key(family):
    (task,) = rt.tasks.load(family, 1, key="number")
    assert task.verdict(f"In 1 step: {task.answer}")


def test_asking_for_more_tasks_than_exist_is_refused():
    with pytest.raises(rt.InputError, match="distinct tasks"):
        rt.tasks.multiplication((1, 1), 100)


def test_gsm8k_and_math500_load_as_published(public):
    gsm8k = rt.tasks.load(public / "data/gsm8k/test.jsonl")
    assert (len(gsm8k), gsm8k[0].gold, gsm8k[0].key) == (1319, "18", rt.answers.number)
    path = public / "data/math500/test.jsonl"
    solutions = [json.loads(line)["solution"] for line in path.read_text().splitlines()]
    assert (
        sum(bool(t.verdict(s)) for t, s in zip(rt.tasks.load(path), solutions, strict=True)) >= 495
    )
