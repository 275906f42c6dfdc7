"""A person's verdicts, through a sheet that comes back in any state."""

import asyncio
import csv
import io
import json
import os
import shutil
from itertools import count

import openpyxl
import pytest
from support.places import FIXTURES

import ratchet as rt
from ratchet.verifiers import Review
from ratchet.verifiers import review as review_module

COLUMNS = ["task", "prompt", "reply", "verdict", "feedback"]
TABLES = {
    "A?": {"1": 0.5, "2": 0.3, "3": 0.2},
    "B?": {"1": 0.9, "2": 0.06, "3": 0.04},
    "C?": {"1": 0.7, "2": 0.2, "3": 0.1},
}
GOLDS = {"a": "3", "b": "1", "c": "2"}


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "queue.csv"


def reviewed(sheet, tables=TABLES, **settings):
    review = Review(sheet)
    tasks = [rt.Task(prompt, id=prompt[0].lower(), verify=review) for prompt in tables]
    return rt.run(rt.TableModel(tables.get), tasks, "best-first", **settings)


def rows_in(sheet, delimiter=","):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def as_csv(rows, columns=COLUMNS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def save(sheet, rows):
    sheet.write_bytes(as_csv(rows).encode())


def judged(rows, yes="yes", no="no"):
    return [row | {"verdict": yes if GOLDS[row["task"]] == row["reply"] else no} for row in rows]


def asked(sheet):
    return [row["task"] + row["reply"] for row in rows_in(sheet)]


def statuses(runs):
    return runs.answers["status"].tolist()


def test_three_rounds_ask_nothing_twice_and_change_nothing_that_was_typed(sheet):
    runs = reviewed(sheet)
    assert (statuses(runs), runs.waiting) == (["waiting"] * 3, {str(sheet): 3})
    assert list(rows_in(sheet)[0]) == COLUMNS and not runs.frame["verifier_calls"].any()
    for expected in (["b1", "c1", "a1"], ["c1", "b1", "a1", "c2", "a2"], None):
        assert expected is None or asked(sheet) == expected
        rows = judged(sorted(rows_in(sheet), key=lambda row: (row["reply"], -ord(row["task"]))))
        save(sheet, [row | {"feedback": f"Seen; {row['task']}"} for row in rows])
        typed = sheet.read_bytes()
        runs = reviewed(sheet)
        assert sheet.read_bytes().startswith(typed)
    assert statuses(runs) == ["verified"] * 3 and not runs.waiting and runs.warning is None
    assert runs.answers["answer"].tolist() == list(GOLDS.values())
    assert sorted(asked(sheet)) == ["a1", "a2", "a3", "b1", "c1", "c2"]
    assert runs.receipts[0].events[0].feedback == "Seen; a"


def test_a_half_filled_sheet_moves_only_those_tasks_on(sheet):
    reviewed(sheet)
    before = sheet.read_bytes()
    reviewed(sheet)
    assert sheet.read_bytes() == before
    b, c, a = rows_in(sheet)
    save(sheet, [*judged([b, c]), a | {"feedback": "ask Ops"}])
    assert statuses(reviewed(sheet)) == ["waiting", "verified", "waiting"]
    assert asked(sheet) == ["b1", "c1", "a1", "c2"] and rows_in(sheet)[2]["feedback"] == "ask Ops"


def test_a_total_bounds_the_rows_and_every_verdict_is_used(sheet):
    tables = {f"{name}?": {"1": 1 - n / 20, "2": n / 20} for n, name in enumerate("ABCDEFGH", 1)}
    reviewed(sheet, tables, total_calls=3)
    assert asked(sheet) == ["a1", "b1", "c1"]
    # A's second reply is now certain, and would go before C's, which the person has accepted.
    save(sheet, [row | {"verdict": row["task"] == "c"} for row in rows_in(sheet)])
    runs = reviewed(sheet, tables, total_calls=3)
    assert len(asked(sheet)) == 3 and not runs.waiting and statuses(runs)[2] == "verified"
    reviewed(sheet, tables, total_calls=6)
    assert asked(sheet)[3:] == ["a2", "b2", "d1"]


SAVED = {
    "semicolons": lambda rows: as_csv(judged(rows, "WAHR", "FALSCH"), delimiter=";"),
    "tabs": lambda rows: as_csv(judged(rows, "1", "0"), delimiter="\t", lineterminator="\n"),
    "quoted": lambda rows: "\ufeff" + as_csv(judged(rows, " Yes ", "NO"), quoting=csv.QUOTE_ALL),
    "title": lambda rows: "Round one,,\r\n\r\n" + as_csv(judged(rows, "✓", "✗")) + ",,,,\r\n",
    "no last line end": lambda rows: as_csv(judged(rows, "TRUE", "FALSE")).rstrip(),
    "other columns": lambda rows: as_csv(judged(rows), ["verdict", "by", "reply", "task"]),
    "capitals": lambda rows: as_csv(judged(rows)).replace(
        ",".join(COLUMNS), "Task,Prompt,Reply,Verdict,Feedback"
    ),
    "floats": lambda rows: as_csv([r | {"reply": "1.0"} for r in judged(rows, "1.0", "0.0")]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_sheet_saved_another_way_gives_the_same_verdicts_and_keeps_its_form(sheet, way):
    reviewed(sheet)
    sheet.write_bytes(typed := SAVED[way](rows_in(sheet)).encode())
    assert statuses(reviewed(sheet)) == ["waiting", "verified", "waiting"]
    grown = sheet.read_bytes()
    assert grown.startswith(typed) and len(grown[len(typed) :].strip().splitlines()) == 2
    sheet.with_suffix(".asked.jsonl").unlink()
    if way not in ("other columns", "floats"):  # the sheet alone says it all
        assert [r.verifier_calls for r in reviewed(sheet).receipts] == [1, 1, 1]
        assert sheet.read_bytes() == grown


def test_a_sheet_saved_as_a_workbook_is_read_and_gets_the_new_rows(sheet):
    reviewed(sheet)
    book, copy = openpyxl.Workbook(), sheet.with_suffix(".xlsx")
    book.active.append([*COLUMNS, "tally"])
    for row in judged(rows_in(sheet), True, False):
        book.active.append(
            [row["task"], row["prompt"], int(row["reply"]), row["verdict"], None, "=1+1"]
        )
    book.save(copy)
    os.utime(sheet, (0, 0))
    assert reviewed(sheet).waiting == {str(copy): 2}
    cells = list(openpyxl.load_workbook(copy).active.values)
    assert [(row[0], row[2]) for row in cells[4:]] == [("c", "2"), ("a", "2")]
    assert cells[1][3:] == (True, None, "=1+1") and len(rows_in(sheet)) == 3


AWKWARD = [
    '=HYPERLINK("http://x", "y")', "+1", "-2+3", "@sum", "007", "1/2", "3.50", "12.", "1e5", "TRUE",
    "March 3", "12345678901234567", "'quoted'", 'two\r\nlines, "quoted"; é 漢', "nul\0",
    "x" * 40_000, "x" * 20_000 + "y" + "x" * 19_999,
]  # fmt: skip


@pytest.mark.parametrize("name", ["queue.csv", "queue.tsv", "queue.xlsx"])
def test_a_reply_stays_text_and_is_known_again(tmp_path, name):
    sheet, replies = tmp_path / name, iter(AWKWARD)
    model = rt.load(lambda prompt: next(replies), name="f", store=tmp_path / "store")

    def run():
        review = Review(sheet)
        tasks = [rt.Task(f"=Q{n}", id=f"0{n}", verify=review) for n in range(len(AWKWARD))]
        return rt.run(model, tasks, "rejection")

    run()
    if name.endswith("xlsx"):
        book = openpyxl.load_workbook(sheet)
        for cells in book.active.iter_rows(min_row=2):
            assert {cell.data_type for cell in cells[:3]} == {"s"}
            cells[3].value = "y"
        book.save(sheet)
    else:
        rows = rows_in(sheet, "\t" if name.endswith("tsv") else ",")
        assert [row["reply"] for row in rows[:13]] == [f"'{reply}" for reply in AWKWARD[:13]]
        assert all(row["task"][0] == row["prompt"][0] == "'" for row in rows)
        assert max(len(row["reply"]) for row in rows) < 32_767
        save(
            sheet, [{k: v.removeprefix("'") for k, v in r.items()} | {"verdict": "y"} for r in rows]
        )
    assert run().answers["reply"].tolist() == AWKWARD


def test_a_verdict_outlasts_its_row_and_can_be_corrected(sheet):
    reviewed(sheet)
    rows = judged(rows_in(sheet))
    save(sheet, rows)
    reviewed(sheet)
    save(sheet, [])
    assert statuses(reviewed(sheet))[1] == "verified" and asked(sheet) == ["c2", "a2"]
    save(sheet, [rows[0] | {"verdict": "no"}])
    assert statuses(reviewed(sheet))[1] == "waiting"


def test_a_verdict_is_not_used_for_another_task_with_the_same_id(sheet):
    reviewed(sheet)
    save(sheet, judged(rows_in(sheet)))
    assert statuses(reviewed(sheet, {"B, changed?": TABLES["B?"]})) == ["waiting"]


def test_what_is_typed_during_a_run_is_kept(sheet):
    reviewed(sheet)
    b, c, a = rows_in(sheet)
    save(sheet, [b, *judged([c]), a])

    def typing(search):
        save(sheet, [*judged([b, c]), a | {"feedback": "later"}])

    review = Review(sheet)
    task = rt.Task("C?", id="c", verify=review)
    rt.run(rt.TableModel(TABLES["C?"]), task, [rt.Arm("best-first", parts=[typing])])
    assert [row["verdict"] + row["feedback"] for row in rows_in(sheet)] == [
        "yes",
        "no",
        "later",
        "",
    ]


def solved_one_by_one(review, names):
    model = rt.TableModel({"1": 1})
    return [rt.solve(model, rt.Task(f"{name}?", id=name, verify=review)).status for name in names]


@pytest.mark.parametrize("name", ["queue.csv", "queue.tsv"])
def test_a_loop_of_searches_does_not_read_its_own_rows_again(tmp_path, monkeypatch, name):
    sheet, reads, read_rows = tmp_path / name, [], review_module.read_rows
    monkeypatch.setattr(review_module, "read_rows", lambda *a: reads.append(a) or read_rows(*a))
    assert solved_one_by_one(Review(sheet), "abcdefabcdef") == ["waiting"] * 12
    record = sheet.with_suffix(".asked.jsonl").read_text().splitlines()
    assert [json.loads(line)["task"] for line in record[1:]] == list("abcdef")
    assert (len(reads), len(sheet.read_text("utf-8").splitlines())) == (1, 7)


EDITS = {
    "an earlier row": (lambda rows: [rows[0] | {"verdict": "yes"}, *rows[1:]], "a"),
    "the last row": (lambda rows: [*rows[:-1], rows[-1] | {"verdict": "yes"}], "bc"),
    "the last row deleted": (lambda rows: rows[:-1], ""),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("is_before", [True, False])
def test_an_edit_at_the_moment_that_a_row_is_added_is_seen(sheet, monkeypatch, edit, is_before):
    (change, accepted), append_rows = EDITS[edit], review_module.append_rows

    def save_edit():
        sheet.write_bytes(as_csv(change(rows_in(sheet))).encode("utf-8-sig"))

    def interrupted(*arguments):
        steps = [save_edit, lambda: append_rows(*arguments)]
        for step in steps if is_before else reversed(steps):
            step()

    review = Review(sheet)
    solved_one_by_one(review, "ab")
    with monkeypatch.context() as patch:
        patch.setattr(review_module, "append_rows", interrupted)
        solved_one_by_one(review, "c")
    expected = accepted[:1] if is_before else accepted[-1:]
    found = solved_one_by_one(review, "abc")
    assert found == ["verified" if name == expected else "waiting" for name in "abc"]
    assert sorted(asked(sheet)) == ["a1", "b1", "c1"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [rows[0] | {"verdict": "maybe"}], r"queue.csv:2: 'maybe' is not a verdict"),
        (lambda rows: [rows[0] | {"verdict": v} for v in "yn"], "queue.csv:3: line 2 has the same"),
        (
            lambda rows: [rows[0] | {"reply": "1-Jan", "verdict": "y"}],
            "queue.csv:2: the reply '1-Jan' was '1'",
        ),
    ],
)
def test_a_sheet_that_cannot_be_trusted_is_refused_and_left_alone(sheet, change, message):
    reviewed(sheet)
    save(sheet, change(rows_in(sheet)))
    typed = sheet.read_bytes()
    with pytest.raises(rt.InputError, match=message):
        rt.run(pytest.fail, rt.Task("Q", verify=Review(sheet)), "iid")
    assert sheet.read_bytes() == typed


@pytest.mark.parametrize("content", ["prompt,answer\nQ,1\n", "task,reply\n", "notes"])
def test_another_file_is_never_written_to(sheet, content):
    sheet.write_text(content)
    with pytest.raises(rt.InputError, match="no column is headed"):
        reviewed(sheet)
    assert sheet.read_text() == content


def test_a_model_with_no_store_goes_on_from_the_replies_on_the_sheet(sheet):
    numbers = count()

    def solve():
        return rt.solve(lambda _: str(next(numbers)), rt.Task("Q", verify=Review(sheet)))

    assert solve().stop_reason == solve().stop_reason == "waiting for review"
    for verdict in ("no", "?", "yes"):
        save(sheet, [row | {"verdict": row["verdict"] or verdict} for row in rows_in(sheet)])
        receipt = solve()
    assert (receipt.reply, asked(sheet)) == ("2", ["Q0", "Q1", "Q2"])


def test_arms_share_rows_and_a_vote_waits_to_be_graded(sheet):
    task = rt.Task("B?", id="b", verify=Review(sheet))
    runs = rt.run(rt.TableModel({"1": 1}), task, "iid,rejection,vote", seeds=2)
    assert asked(sheet) == ["b1"] and runs.frame["ungraded"].sum() == 2
    save(sheet, judged(rows_in(sheet)))
    assert rt.run(rt.TableModel({"1": 1}), task, "iid,vote").frame["solved"].all()


def test_a_record_of_format_1_is_read_and_a_newer_one_refused(sheet):
    record = shutil.copy(FIXTURES / "review-v1.jsonl", sheet.with_suffix(".asked.jsonl"))
    assert statuses(reviewed(sheet)) == ["waiting", "verified", "waiting"]
    assert asked(sheet) == ["c2", "a2"]
    record.write_text(json.dumps({"format": "ratchet-review", "version": 2}))
    with pytest.raises(rt.InputError, match="upgrade ratchet"):
        reviewed(sheet)


def test_the_same_command_goes_on_until_its_status_is_0(cli, mock_server, write, sheet):
    mock_server.respond = lambda body: str(len(mock_server.requests))
    write("tasks.csv", "id,prompt,Team\nx,First?,red\ny,Second?,blue\n")
    words = ["solve", "--tasks", "tasks.csv", "--server", mock_server.url, "--model", "m"]
    words += ["--review", "queue.csv", "--csv", "answers.csv"]
    for verdicts, status, requests in (("", 75, 2), ("yn", 75, 3), ("ynn", 75, 4), ("ynny", 0, 4)):
        if verdicts:
            save(sheet, [r | {"verdict": v} for r, v in zip(rows_in(sheet), verdicts, strict=True)])
        assert (cli(*words)[0], len(mock_server.requests)) == (status, requests)
    found = [(r["Team"], r["status"]) for r in rows_in(sheet.with_name("answers.csv"))]
    assert found == [("red", "verified"), ("blue", "verified")]
    assert cli(*words[:-1], "queue.csv")[0] == 64


def test_an_async_search_goes_on_from_the_sheet_though_it_draws_afresh(sheet):
    model = rt.TableModel({str(n): 1 for n in range(1000)})
    task = rt.Task("Q", verify=Review(sheet))
    asyncio.run(rt.asolve(model, task))
    (row,) = rows_in(sheet)
    save(sheet, [row | {"verdict": "yes"}])
    assert asyncio.run(rt.asolve(model, task)).reply == row["reply"]


def test_a_function_may_leave_its_doubts_to_a_person(sheet):
    review = Review(sheet)
    task = rt.Task("C?", id="c", verify=lambda reply, task: reply != "1" and review(reply, task))
    model = rt.TableModel(TABLES["C?"])
    assert statuses(rt.run(model, task, "best-first")) == ["waiting"] and asked(sheet) == ["c2"]
    save(sheet, [row | {"verdict": "perhaps"} for row in rows_in(sheet)])
    with pytest.raises(rt.InputError, match="is not a verdict"):
        rt.run(model, task, "best-first")


def of_rows(prompts, verify):
    return rt.tasks.load([{"prompt": prompt} for prompt in prompts], verify=verify)


def test_a_row_that_is_added_at_the_top_asks_only_about_itself(sheet):
    def run(prompts):
        return rt.run(rt.TableModel(TABLES.get), of_rows(prompts, Review(sheet)), "best-first")

    run(["B?", "C?"])
    save(sheet, [rows_in(sheet)[0] | {"verdict": "yes"}, rows_in(sheet)[1]])
    runs = run(["A?", "B?", "C?"])
    assert statuses(runs) == ["waiting", "verified", "waiting"]
    assert [row["prompt"] for row in rows_in(sheet)] == ["B?", "C?", "A?"]


def test_tasks_with_ids_of_their_own_keep_their_own_verdicts(sheet):
    def run(name):
        tasks = rt.tasks.load([{"id": name, "prompt": "B?"}], verify=Review(sheet))
        return statuses(rt.run(rt.TableModel(TABLES.get), tasks, "best-first"))

    run(7)
    save(sheet, [rows_in(sheet)[0] | {"verdict": "yes"}])
    assert run(7) + run(8) == ["verified", "waiting"]


def test_a_verdict_that_is_deleted_from_its_cell_waits_again(sheet):
    reviewed(sheet)
    for verdict, status in (("yes", "verified"), ("", "waiting")):
        save(sheet, [row | {"verdict": verdict} for row in rows_in(sheet)])
        assert statuses(reviewed(sheet)) == [status] * 3


def test_a_full_disk_leaves_the_sheet_whole(sheet, monkeypatch):
    reviewed(sheet)
    save(sheet, judged(rows_in(sheet)))
    before = sheet.read_bytes()

    def writer(file, **_):
        file.write("half a ro")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(csv, "writer", writer)
    with pytest.raises(OSError, match="no rows were added"):
        reviewed(sheet)
    assert sheet.read_bytes() == before and len(list(sheet.parent.iterdir())) == 2
