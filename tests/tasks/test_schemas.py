import datetime
import json
import uuid
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel, Field, field_validator
from support.chat_server import asked, error
from support.toys import script

import ratchet as rt


class Person(BaseModel):
    name: str = Field(description="As it is signed")
    age: int = Field(ge=0)


ANN, SCHEMA = '{"name": "Ann", "age": 3}', Person.model_json_schema()
both = pytest.mark.parametrize("schema", [Person, SCHEMA], ids=["pydantic", "jsonschema"])


@both
def test_an_invalid_reply_costs_no_call_and_nor_does_another_layout(schema):
    seen = []
    task = rt.Task("Who?", schema=schema, verify=lambda reply: seen.append(reply) or "4" in reply)
    replies = ['{"name": "Ann"}', "Ann", f"So:\n```json\n{ANN}\n```", '{"age":3,"name":"Ann"}']
    receipt = rt.solve(script(*replies, ANN.replace("3", "4")), task)
    assert seen == [ANN, ANN.replace("3", "4")] and receipt.verifier_calls == 2
    assert "age" in receipt.events[0].feedback and receipt.status == "verified"
    wanted = {"name": "Ann", "age": 4}
    assert receipt.value == (Person(**wanted) if schema is Person else wanted)


@both
def test_refine_sends_the_validators_message_back(schema):
    model = script('{"name": "Ann", "age": -1}', ANN)
    receipt = rt.solve(model, rt.Task("Who?", schema=schema, answer=ANN), policy="refine", calls=1)
    first, second = model.prompts
    assert receipt.accepted and second.startswith(f"User: {first}")
    assert "That is not valid: age: " in second and second.count("in this form") == 1


def test_repairs_are_bounded():
    prompts = []
    model = rt.TableModel(lambda prompt: prompts.append(prompt) or {"{}": 1})
    receipt = rt.solve(model, rt.Task("Who?", schema=Person), policy="refine")
    assert receipt.value is None and prompts[-1].count("That is not valid") == 6


def test_with_no_verifier_the_first_valid_reply_is_chosen_and_not_verified():
    receipt = rt.solve(script("no", ANN), rt.Task("Who?", schema=Person))
    assert (receipt.value.age, receipt.status, receipt.verifier_calls) == (3, "chosen", 0)
    assert receipt.chance == pytest.approx(1 / 3)


def test_a_run_of_invalid_replies_ends_with_the_validators_message():
    with pytest.raises(rt.RunError, match="age: Field required"):
        rt.run(lambda prompt: '{"name": "Ann"}', rt.Task("Who?", schema=Person), "vote")


def test_the_prompt_has_an_outline_with_every_constraint():
    class Team(BaseModel):
        kind: Literal["a", "b"]
        since: datetime.date | None = None
        people: list[Person] = Field(max_length=3)

    assert rt.Task("?", schema=Team).form.instruction.splitlines()[-1] == (
        '{"kind": "a" or "b", "since" (optional): string (format "YYYY-MM-DD") or null (default '
        'null), "people": [{"name": string (As it is signed), "age": integer (minimum 0)}, ...] '
        "(maxItems 3)}"
    )


def test_a_schema_that_refers_to_itself_is_shown_whole():
    class Node(BaseModel):
        children: list["Node"]

    model = script('{"children": [{"children": []}]}')
    assert rt.solve(model, rt.Task("?", schema=Node)).value.children == [Node(children=[])]
    assert json.dumps(Node.model_json_schema()) in model.prompts[0]


def test_grading_is_by_value():
    class Bill(BaseModel):
        total: float
        note: str | None = None
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    task = rt.Task("?", schema=Bill, answer={"total": 12, "note": None})
    assert task.truth('{"total": 12.00, "ignored": 1}') and not task.truth('{"total": 12.5}')
    plain = rt.Task("?", key="json", answer={"on": True, "n": 1})
    assert plain.truth('{"n": 1.0, "on": true}') and not plain.truth('{"n": 1, "on": 1}')


def test_keys_that_pydantic_ignores_split_no_vote_and_an_alias_is_kept():
    class Aliased(BaseModel):
        name: str = Field(validation_alias="Name")

    replies = '{"name": "Bo", "age": 1}', ANN.replace("{", '{"$id": 1, '), ANN
    assert (
        rt.solve(script(*replies), rt.Task("?", schema=Person), policy="vote", calls=3).value.age
        == 3
    )
    assert (
        rt.solve(script('{"Name": "Bo", "x": 1}'), rt.Task("?", schema=Aliased)).value.name == "Bo"
    )


def test_a_models_own_validator_decides_even_if_it_crashes():
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert 1 / n and n % 2 == 0, "it is odd"
            return n

    receipt = rt.solve(script('{"n": 0}', '{"n": 1}', '{"n": 2}'), rt.Task("?", schema=Even))
    assert "ZeroDivisionError" in receipt.events[0].feedback and receipt.value.n == 2
    assert "it is odd" in receipt.events[1].feedback


def test_a_prefill_may_open_the_object():
    task = rt.Task("?", schema=Person, prefill='{"name":', answer=ANN)
    assert rt.solve(rt.TableModel({' "Ann", "age": 3}': 1}), task).value.name == "Ann"


def test_a_list_or_a_word_can_be_the_answer():
    assert rt.solve(script(f"[{ANN}]"), rt.Task("?", schema=list[Person])).value[0].age == 3
    assert rt.solve(script('"c"', '"b"'), rt.Task("?", schema={"enum": ["a", "b"]})).value == "b"


@pytest.mark.parametrize(
    "schema, cause",
    [
        ({"type": "dict"}, "not a valid JSON Schema: type"),
        ({"name": "string"}, "is no JSON Schema"),
        ({"properties": {"a": {"$ref": "#/$defs/A"}}}, "does not hold its .ref"),
        ("absent.json", "absent.json: No such file"),
        (42, "a pydantic model or a JSON Schema"),
    ],
)
def test_a_bad_schema_is_refused_at_once(schema, cause):
    with pytest.raises(rt.InputError, match=cause):
        rt.Task("?", schema=schema)


def test_a_reference_is_never_fetched(mock_server):
    with pytest.raises(rt.InputError, match="nothing is fetched"):
        rt.Task("?", schema={"$ref": f"{mock_server.url}/schema.json"})
    assert not mock_server.get_headers


def test_a_server_gets_the_schema_and_each_schema_has_its_own_draws(mock_server, tmp_path):
    mock_server.respond = lambda body: ANN
    model = rt.load("m", server=mock_server.url, store=tmp_path)
    for schema in (Person, Person, SCHEMA | {"title": "Another"}):
        assert rt.solve(model, rt.Task("Who?", schema=schema)).answer
    first, _ = mock_server.requests
    sent = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    assert first["response_format"] == sent and "As it is signed" in asked(first)


def test_a_schema_that_a_server_refuses_is_asked_for_in_the_prompt_alone(mock_server):
    def respond(body):
        is_refused = "Odd" in json.dumps(body.get("response_format"))
        return error(400, "JSON schema conversion failed") if is_refused else ANN

    mock_server.respond, model = respond, rt.load("m", server=mock_server.url)
    for schema in (SCHEMA | {"title": "Odd"}, SCHEMA):
        assert rt.solve(model, rt.Task("Who?", schema=schema)).value["age"] == 3
    enforced = ["response_format" in body for body in mock_server.requests]
    assert enforced == [True, True, False, True]


def test_a_function_may_take_the_schema():
    def model(prompt, schema):
        return ANN if schema == SCHEMA else "?"

    assert rt.solve(model, rt.Task("Who?", schema=Person)).value.age == 3


def test_a_file_gives_the_same_tasks_as_json_lines_and_as_a_table(write):
    gold = {"name": "Ann", "age": 3, "text": "#### 5"}
    row = {"Prompt": "Who?", "Schema": SCHEMA, "Answer": gold}
    as_json = {name: x if isinstance(x, str) else json.dumps(x) for name, x in row.items()}
    sources = [write("t.jsonl", [row]), pd.DataFrame([row])]
    for name, cells in (("json.csv", as_json), ("python.csv", row)):
        sources.append(write(name, pd.DataFrame([cells]).to_csv(index=False, sep=";")))
    for source in sources:
        (task,) = rt.tasks.load(source)
        assert (task.prompt, task.schema, json.loads(task.gold)) == ("Who?", SCHEMA, gold)


def test_a_column_of_database_tables_is_no_schema_and_a_cell_names_no_file(write):
    rows = [{"prompt": "Q", "answer": "1", "schema": "CREATE TABLE t(a)", "tools": "saw, axe"}]
    assert rt.tasks.load(rows)[0].form is None
    with pytest.raises(rt.InputError, match="row 1: in the column schema, not valid JSON"):
        rt.tasks.load([{"prompt": "Q", "schema": "os:getcwd"}], columns="schema=schema")


@pytest.mark.parametrize(
    "row, cause",
    [
        ({"schema": '{"type": "object",'}, "in the column schema, not valid JSON"),
        ({"schema": {"properties": 3}}, "not a valid JSON Schema"),
        ({"answer": {"name": "Ann"}}, "its gold answer is not valid: age: Field required"),
        ({"answer": '{"name": "Ann", "age": 3'}, "its gold answer is not valid: .* not valid JSON"),
    ],
)
def test_a_bad_row_is_named(write, row, cause):
    path = write("t.jsonl", [{"prompt": "Q", "answer": ANN}, {"prompt": "R"} | row])
    with pytest.raises(rt.InputError, match=f"t.jsonl:2: .*{cause}"):
        rt.tasks.load(path, schema=Person)


def test_saved_runs_keep_values_and_fields_and_export_the_json_alone(tmp_path):
    task = rt.Task("Who?", schema=Person, answer=Person(name="Ann", age=3))
    runs = rt.run(lambda prompt: f"Sure: {ANN}", task, "iid,field-vote", calls=2)
    runs.save(tmp_path / "runs.jsonl")
    again = rt.read_runs(tmp_path / "runs.jsonl")
    assert again.receipts == runs.receipts and again.by_field.equals(runs.by_field)
    assert [r.value for r in again.receipts] == list(runs.answers["value"]) == [json.loads(ANN)] * 2
    again.export("sft", tmp_path / "sft.jsonl")
    user, reply = json.loads((tmp_path / "sft.jsonl").read_text())["messages"]
    assert (user["content"], reply["content"]) == (f"Who?{task.form.instruction}", ANN)


def test_the_command_line_takes_a_schema_and_writes_values(cli, write, mock_server):
    mock_server.respond = lambda body: ANN
    write("schema.json", json.dumps(SCHEMA, indent=2))
    write("t.jsonl", [{"prompt": "Who?", "answer": {"name": "Ann", "age": 4}}])
    model = "--model", "m", "--server", mock_server.url, "--schema", "schema.json"
    status, found, _ = cli("solve", "Who?", *model, "--json")
    assert status == 0 and found["tasks"][0]["value"] == json.loads(ANN)
    _, out, _ = cli(
        "solve", "--tasks", "t.jsonl", *model, "--policy", "field-vote", "--csv", "a.csv"
    )
    assert "Accuracy by field" in out and pd.read_csv("a.csv")["value"][0] == ANN


def test_check_says_why_replies_are_not_valid_and_asks_for_no_verifier():
    found = rt.check(rt.TableModel({ANN: 1, '{"name": "Ann"}': 1}), rt.Task("?", schema=Person))
    (problem,) = found.frame.query("status == 'problem'")["detail"]
    assert "age: Field required" in problem


@pytest.mark.parametrize("role", ["schema", "tools"])
def test_a_file_that_is_not_valid_is_named(role, write):
    path = write("mine.json", '{"type": "OBJECT"}')
    with pytest.raises(rt.InputError, match=r"mine\.json: (not a valid JSON Schema|tool 1)"):
        rt.tasks.load([{"prompt": "?"}], **{role: path})
