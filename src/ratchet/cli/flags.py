"""Groups of flags that several commands share, and the types of their values."""

import argparse
import json
from typing import Any

from ratchet.search.limits import LIMITS

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
STORE = ".ratchet"


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def share(text: str) -> float:
    """As 0.05, or as 5%."""
    number, sign, _ = text.strip().partition("%")
    try:
        return float(number) / (100 if sign else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a share, as 0.05 or 5%, not {text!r}") from None


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",") if part.strip()]


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("must be a JSON object")
    return value


def add(parser: Any, usage: str, meaning: str = "", **options: Any) -> None:
    """Declare a flag as `--help` shows it, such as "--top-p P". Its help ends with any default."""
    flag, _, value = usage.partition(" ")
    if value:
        options["metavar"] = value
    if options.get("default") not in (None, []):
        meaning += f" (default {options['default']})"
    parser.add_argument(flag, help=meaning.strip(), **options)


def add_count(parser: Any, flag: str, default: int | None, meaning: str) -> None:
    add(parser, f"{flag} N", meaning, type=count, default=default)


def add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    add(group, "--model NAME", f"a hub name, a folder, or a server's model (default {MODEL})")
    add(group, "--revision", "a branch, tag or commit on the hub")
    add(group, "--system TEXT", "the system prompt")
    add(group, "--chat-template FILE", "a Jinja template, or 'none' for plain completion")
    add(group, "--temperature T", "(default 0.7)", type=float)
    add(group, "--top-p P", type=float, default=1.0)
    add(group, "--top-k K", type=int, default=0)
    add(group, "--min-p P", type=float, default=0.0)
    add_count(group, "--max-tokens", None, "the limit on a reply (default: raised as replies need)")
    add(group, "--stop TEXT", "ends a reply; \\n is a new line; may be repeated", action="append")
    add(group, "--no-thinking", "ask the model not to think", dest="thinking", action="store_false")
    add(
        group,
        "--prices IN,OUT",
        "of a million tokens; or input=3,output=15,cached=0.3,cache_write=3.75",
    )
    add(group, "--seed", type=int, default=0)
    add(group, "--store DIR", "where draws are kept", default=STORE)
    add(group, "--no-store", "keep no draws", dest="store", action="store_const", const=None)
    add_server(parser)


def add_cascade(parser: argparse.ArgumentParser, entry: str) -> None:
    group = parser.add_argument_group("a cascade: draw i comes from entry i, and the last repeats")
    add(
        group,
        "--cascade 'A,B [FLAGS]'",
        f"{entry}; may be repeated, so that each has flags of its own",
        action="append",
    )
    add(group, "--cycle", "the entries take turns instead", action="store_true")


def add_server(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    add(group, "--server URL", "an OpenAI-compatible endpoint")
    add(
        group,
        "--api-key-env NAME",
        "the variable with its key; only OpenAI gets OPENAI_API_KEY unless it is named",
    )
    add(
        group,
        "--header 'NAME: VALUE'",
        "$VARIABLE in it is read from the environment; may be repeated",
        action="append",
    )
    add(group, "--extra-body JSON", "more request fields", type=json_object)
    add(group, "--request-timeout S", "(default 120, and more for long replies)", type=float)
    add(
        group,
        "--continue-prefill",
        "whether it continues a last assistant message (default: by the kind of server)",
        action=argparse.BooleanOptionalAction,
    )
    add_count(group, "--concurrency", 8, "requests at once")


def add_tasks(
    parser: argparse.ArgumentParser,
    default: str | None = "multiplication:3x1",
    limit: int | None = None,
) -> None:
    group = parser.add_argument_group("tasks")
    with_total = ", or 100 with a total of calls" * (limit == 1)
    add(
        group,
        "--tasks SOURCE",
        "a file, or a family: multiplication:3x1, factoring:3, target:3, word-problems, functions",
        default=default,
    )
    add_count(
        group,
        "--limit",
        None,
        f"use the first N tasks (default: all of a file, {limit or 100} of a family{with_total})",
    )
    parser.set_defaults(family_limit=limit, prompt=None)
    add(
        group,
        "--key",
        "what one answer is: exact, text, phrase, sentence, boolean, number, leading-number, "
        "choice, math, code, json, regex:PATTERN or file.py:function (default: your "
        "verifier refutes the exact reply, and the gold answers choose a key for grading and "
        "votes)",
    )
    add(group, "--template TEXT", 'makes the prompt from columns: "{body}\\n{question}"')
    group.add_argument(
        "--columns" if default else "--task-columns",
        dest="task_columns",
        metavar="ROLE=NAME,…",
        help="names the task file's columns: prompt=q,answer=a",
    )
    add(group, "--decimal", "says what a gold answer such as 1.234 is", choices=["point", "comma"])
    add(group, "--schema FILE", "that replies must fit: a JSON Schema, or file.py:Model")
    add(group, "--tools FILE", "that the model may call: a JSON list, or file.py:name")
    add(group, "--prefill TEXT", "starts every reply")
    checks = group.add_mutually_exclusive_group()
    add(checks, "--verifier REF", "module:function or file.py:function")
    add(checks, "--verifier-command CMD", "gets the reply on stdin; status 0 accepts, 1 refutes")
    add(checks, "--judge MODEL", "a model that says yes or no (on --server, if given)")
    add(
        group,
        "--review SHEET",
        "a person gives verdicts in this .csv or .xlsx file; with --sure, where it abstains",
    )
    for flag, meaning in (
        ("--false-refute", "the share of right replies that the verifier refutes; see `check`"),
        ("--false-accept", "the share of wrong replies that it accepts"),
        ("--steady", "the share of answers on which it never changes its mind"),
    ):
        group.add_argument(flag, type=share, metavar="P", help=meaning)
    add(
        group,
        "--costly NAME",
        "ask the verifier once for a reply, and store its verdicts under this name",
    )
    add(group, "--verifier-price MONEY", "of one call of a --costly verifier", type=float)
    add(
        group,
        "--same-verifier",
        "keep its verdicts, though its code has changed",
        action="store_true",
    )
    add(group, "--reward REF", "file.py:function that scores a reply")
    add(group, "--step REF", "file.py:function that checks a partial reply")
    add(group, "--judge-server URL", "the judge's own server")
    add(group, "--judge-api-key-env NAME", "the variable with its key")
    add(group, "--judge-prices IN,OUT", "as --prices, for the judge")
    add(
        group,
        "--refutes",
        "reply: the verifier judges the working, so a refuted reply's answer stays open",
        choices=["answer", "reply"],
        default="answer",
    )
    add(
        group,
        "--run-code",
        "allow tasks' tests to run model-written code, which is confined",
        action="store_true",
    )
    add(
        group,
        "--sandbox",
        "confine what checks replies (default: tasks' tests, and not a verifier command)",
        action=argparse.BooleanOptionalAction,
    )
    for access in ("read", "write"):
        group.add_argument(
            f"--allow-{access}",
            action="append",
            default=[],
            metavar="PATH",
            help=f"a folder or file that confined code may {access}; may be repeated",
        )
    add_count(
        group,
        "--workers",
        None,
        "verifier calls at once (default: 1 for a function, every core otherwise)",
    )
    add(
        group,
        "--timeout S",
        "seconds for a verifier command (30), tests (10) or a judge on a server (120)",
        type=float,
    )


def add_limit(parser: argparse.ArgumentParser, name: str) -> None:
    if name == "seconds":
        add(parser, "--seconds S", LIMITS[name], type=float)
    elif name == "sure":
        add(parser, "--sure P|FILE", LIMITS[name])
    else:
        add_count(parser, f"--{name}", None, LIMITS[name])


def add_limits(parser: argparse.ArgumentParser) -> None:
    group: Any = parser.add_argument_group("the limits of each search")
    for name in LIMITS:
        add_limit(group, name)


def add_log(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("log")
    add(group, "--order", choices=["shuffled", "logged"], default="shuffled")
    add(
        group,
        "--columns ROLE=NAME,…",
        "names the log's columns: task, prompt, text, correct, reward, answer, finish, "
        "tokens, model",
    )
    add(
        group,
        "--log-model NAME",
        "takes this model's samples; repeat it to pool several",
        action="append",
    )
    add(group, "--name", "of the log's model (default: as logged, or the file's)")
    add(group, "--filter NAME", "one of lm-eval's (default: its first)")
    add(group, "--verdicts FILE", "maps tasks to verdicts, if the log maps them to replies")
    add(group, "--group REGEX", "finds the task in a logged id")
    add(group, "--inputs FILE", "a log of written tests, whose calls programs are run on")


def add_prices(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("prices, all in money or all in seconds")
    price: dict[str, Any] = {"type": float, "metavar": "X"}
    group.add_argument(
        "--call-price", help="of a verifier call (default: the verifier's own price)", **price
    )
    add(
        group,
        "--draw-price X",
        "of a draw, or X,X for each model (default: by its tokens and --prices)",
        type=numbers,
    )
    for name, what in (("reward", "reward call"), ("step", "step check"), ("run", "program run")):
        group.add_argument(f"--{name}-price", default=0.0, help=f"of a {what} (default 0)", **price)
    group.add_argument("--worth", help="of a solved task: choose by net gain, not by cost", **price)


def add_total_calls(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("one budget of verifier calls for all tasks")
    add_count(
        group,
        "--total-calls",
        None,
        "most go where they are likeliest to solve a task",
    )
    add(
        group,
        "--stakes ID=N,…",
        "what solving some tasks is worth, the others being 1; or a file of task and stake",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    """For a command whose result is a set of runs."""
    add(
        parser,
        "--policy",
        "best-first, commonest, tree, rejection, iid, iid-cached, prompt, refine, "
        "stepwise, reward-first, surest, vote, adaptive-vote, field-vote, best, "
        "weighted-vote or "
        "file.py:function (default tree, or best-first with --total-calls or --review; "
        "rejection on a server; surest with error rates; adaptive-vote with only --sure)",
    )
    add_limits(parser)
    add_total_calls(parser)
    group = parser.add_argument_group(
        "the whole run; stored draws count, so a larger total goes further"
    )
    add_count(group, "--total-tokens", None, "the most tokens in all")
    add(group, "--total-seconds S", type=float)
    add(group, "--total-cost MONEY", "needs --prices", type=float)
    add_run_files(parser)


def add_run_files(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("runs and training data")
    add(group, "--save FILE", "write the runs, for compare or read_runs")
    add(group, "--sft FILE", "write the accepted replies")
    add(group, "--pairs FILE", "write accepted against refuted replies")
    add(
        group,
        "--reasoning",
        "put a model's reasoning in those, in <think> tags",
        action="store_true",
    )


def add_other_side(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("B, which has A's model and settings but for these")
    add(group, "--b-model NAME")
    add(group, "--b-server URL", "or 'none' for a local model")
    add(group, "--b-api-key-env NAME")
    add(group, "--b-extra-body JSON", type=json_object)
    add(group, "--b-prices IN,OUT")
    add(group, "--b-system TEXT")
    add(group, "--b-temperature T", type=float)
    add(group, "--b-policy POLICY")
    add(group, "--b-prompt TEXT", "{prompt} stands for the task's own")
    add(parser, "--a-prompt TEXT", "A's prompt, as --b-prompt is B's")


def add_gate(parser: argparse.ArgumentParser, can_stop: bool = False) -> None:
    group = parser.add_argument_group("a regression gate, on A as the change and B as what was")
    add(
        group,
        "--no-worse P",
        "status 0 if A's losing more than this share is ruled out, 1 if it is shown, else 2",
        type=share,
    )
    if can_stop:
        add(group, "--stop-early", "end as soon as that is clear", action="store_true")


def add_treatment(parser: argparse.ArgumentParser) -> None:
    add(
        parser,
        "--treatment ARM",
        "carries the verdict (default: your own policy, or else tree or rejection)",
    )
