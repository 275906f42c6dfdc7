import csv
import inspect
import re
import subprocess
import sys
from typing import get_type_hints

import pytest

import ratchet as rt
from ratchet.cli import main
from ratchet.cli.flags import COMMANDS, build_parser, flag_of
from ratchet.cli.inputs import arguments_for


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ab --calls 0", "--calls: must be a whole number of at least 1"),
        ("ab --model ./nowhere", "no such folder"),
        ("ab --model .", "no config.json"),
        ("ab --tasks nothing.csv", "no such file, and no such family"),
        ("ab --tasks multiplication:3", "two digit counts"),
        ("ab --temperature -1", "temperature must be"),
        ("ab --key colour", "unknown key"),
        ("ab --verifier nowhere.py:f", "nowhere.py: no such file"),
        ("ab --verifier json:nothing", "json has no 'nothing'"),
        ("ab --server localhost --model m", "must be a URL"),
        ("ablate --conditions soul", "ratchet report ablation"),
        ("replay log.csv --csv log.csv", "a folder or an input"),
        ("", "COMMAND"),
    ],
)
def test_bad_usage_gets_one_line_and_status_64(cli, words, message):
    status, out, err = cli(*words.split())
    assert (status, out, err.count("\n")) == (64, "", 1)
    assert message in err


@pytest.mark.model
def test_a_model_that_the_hub_lacks(cli):
    status, _, err = cli(
        "solve", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--revision", "no-such-branch"
    )
    assert (status, err.count("\n"), "check the name" in err) == (64, 1, True)


def test_help_has_examples_and_imports_nothing_heavy():
    program = (
        "import sys\nfrom ratchet.cli import main\ntry: main(['ab', '--help'])\nfinally: "
        "print({'numpy', 'pandas', 'mlx', 'ratchet.tasks'} & set(sys.modules))"
    )
    out = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "example:\n  ratchet ab" in out and out.endswith("set()\n")


def test_every_public_name_loads():
    assert all(getattr(rt, name) for name in rt.__all__)


def test_a_reply_stays_text_in_csv_and_in_the_terminal(cli, mock_server, write, tmp_path):
    mock_server.respond = lambda body: "=1+1\x1b[2J"
    write("checks.py", "def fine(reply):\n    print('noise')\n    return True\n")
    words = (
        "solve",
        "Sum?",
        "--server",
        mock_server.url,
        "--model",
        "m",
        "--verifier",
        "checks.py:fine",
    )
    assert "\x1b" not in cli(*words, "--csv", "out.csv")[1]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["reply"].startswith("'=1+1")
    assert cli(*words, "--json")[1]["tasks"][0]["stop_reason"] == "accepted"  # despite the print


@pytest.mark.parametrize(
    "command", ["check", "peakedness", "distribution", "forecast", "ab", "replay", "advise"]
)
def test_a_flags_default_is_that_of_its_argument(command):
    options = build_parser().parse_args([command])
    for function in getattr(rt, command), rt.load, rt.tasks.load, rt.read_log:
        parameters = inspect.signature(function).parameters
        for name, default in arguments_for(function, options).items():
            assert name in ("store", "tasks") or default == parameters[name].default, name


def test_every_flag_is_in_its_commands_help(capsys):
    for command in COMMANDS:
        with pytest.raises(SystemExit):
            main([command.__name__.lower(), "--help"])
        shown = capsys.readouterr().out
        for name, kind in get_type_hints(command, include_extras=True).items():
            assert flag_of(name) in shown or "nargs" in str(kind), name
        assert "example:" in shown and not re.search(r"\$(MODEL|[a-z])", shown)
