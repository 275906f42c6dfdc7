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


def add_count(parser: Any, flag: str, default: int | None, meaning: str) -> None:
    parser.add_argument(
        flag,
        type=count,
        default=default,
        metavar="N",
        help=meaning + f" (default {default})" * bool(default),
    )


def add_model(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    default = None if optional else MODEL
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        metavar="NAME",
        help=f"a hub name, a folder, or a server's model (default {default})",
    )
    parser.set_defaults(default_model=default)
    group.add_argument("--revision", help="a branch, tag or commit on the hub")
    group.add_argument("--system", metavar="TEXT", help="the system prompt")
    group.add_argument(
        "--chat-template", metavar="FILE", help="a Jinja template, or 'none' for plain completion"
    )
    group.add_argument("--temperature", type=float, metavar="T", help="(default 0.7)")
    group.add_argument("--top-p", type=float, default=1.0, metavar="P")
    group.add_argument("--top-k", type=int, default=0, metavar="K")
    group.add_argument("--min-p", type=float, default=0.0, metavar="P")
    add_count(group, "--max-tokens", None, "the limit on a reply (default: raised as replies need)")
    group.add_argument(
        "--stop",
        action="append",
        metavar="TEXT",
        help="ends a reply; \\n is a new line; may be repeated",
    )
    group.add_argument(
        "--no-thinking", dest="thinking", action="store_false", help="ask the model not to think"
    )
    group.add_argument(
        "--prices", type=numbers, metavar="IN,OUT", help="of a million prompt and reply tokens"
    )
    group.add_argument("--seed", type=int, default=0, help="(default 0)")
    group.add_argument(
        "--store", default=STORE, metavar="DIR", help=f"where draws are kept (default {STORE})"
    )
    group.add_argument(
        "--no-store", dest="store", action="store_const", const=None, help="keep no draws"
    )
    add_server(parser)


def add_cascade(parser: argparse.ArgumentParser, entry: str) -> None:
    group = parser.add_argument_group("a cascade: draw i comes from entry i, and the last repeats")
    group.add_argument(
        "--cascade",
        action="append",
        metavar="'A,B [FLAGS]'",
        help=f"{entry}; may be repeated, so that each has flags of its own",
    )
    group.add_argument("--cycle", action="store_true", help="the entries take turns instead")


def add_server(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    group.add_argument("--server", metavar="URL", help="an OpenAI-compatible endpoint")
    group.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the variable with its key; only OpenAI gets OPENAI_API_KEY unless it is named",
    )
    group.add_argument(
        "--header",
        action="append",
        metavar="'NAME: VALUE'",
        help="$VARIABLE in it is read from the environment; may be repeated",
    )
    group.add_argument("--extra-body", type=json_object, metavar="JSON", help="more request fields")
    group.add_argument(
        "--request-timeout",
        type=float,
        metavar="S",
        help="(default 120, and more for long replies)",
    )
    group.add_argument(
        "--continue-prefill",
        action=argparse.BooleanOptionalAction,
        help="whether it continues a last assistant message (default: by the kind of server)",
    )
    add_count(group, "--concurrency", 8, "requests at once")


def add_tasks(
    parser: argparse.ArgumentParser,
    default: str | None = "multiplication:3x1",
    limit: int | None = None,
) -> None:
    group = parser.add_argument_group("tasks")
    with_total = ", or 100 with a total of calls" * (limit == 1)
    group.add_argument(
        "--tasks",
        default=default,
        metavar="SOURCE",
        help=(
            "a file, or a family: multiplication:3x1, factoring:3, target:3, word-problems, "
            f"functions (default {default})"
        ),
    )
    add_count(
        group,
        "--limit",
        None,
        f"use the first N tasks (default: all of a file, {limit or 100} of a family{with_total})",
    )
    parser.set_defaults(family_limit=limit, prompt=None)
    group.add_argument(
        "--key",
        help=(
            "what one answer is: exact, text, phrase, sentence, boolean, number, leading-number, "
            "choice, math, code, json, regex:PATTERN or file.py:function (default: your "
            "verifier refutes the exact reply, and the gold answers choose a key for grading and "
            "votes)"
        ),
    )
    group.add_argument(
        "--template", metavar="TEXT", help='makes the prompt from columns: "{body}\\n{question}"'
    )
    group.add_argument(
        "--columns" if default else "--task-columns",
        dest="task_columns",
        metavar="ROLE=NAME,…",
        help="names the task file's columns: prompt=q,answer=a",
    )
    group.add_argument(
        "--decimal", choices=["point", "comma"], help="says what a gold answer such as 1.234 is"
    )
    group.add_argument(
        "--schema", metavar="FILE", help="that replies must fit: a JSON Schema, or file.py:Model"
    )
    group.add_argument(
        "--tools", metavar="FILE", help="that the model may call: a JSON list, or file.py:name"
    )
    group.add_argument("--prefill", metavar="TEXT", help="starts every reply")
    checks = group.add_mutually_exclusive_group()
    checks.add_argument("--verifier", metavar="REF", help="module:function or file.py:function")
    checks.add_argument(
        "--verifier-command",
        metavar="CMD",
        help="gets the reply on stdin; status 0 accepts, 1 refutes",
    )
    checks.add_argument(
        "--judge", metavar="MODEL", help="a model that says yes or no (on --server, if given)"
    )
    group.add_argument(
        "--review",
        metavar="SHEET",
        help="a person gives verdicts in this .csv or .xlsx file; with --sure, where it abstains",
    )
    for flag, meaning in (
        ("--false-refute", "the share of right replies that the verifier refutes; see `check`"),
        ("--false-accept", "the share of wrong replies that it accepts"),
        ("--steady", "the share of answers on which it never changes its mind"),
    ):
        group.add_argument(flag, type=share, metavar="P", help=meaning)
    group.add_argument(
        "--costly",
        metavar="NAME",
        help="ask the verifier once for a reply, and store its verdicts under this name",
    )
    group.add_argument(
        "--verifier-price", type=float, metavar="MONEY", help="of one call of a --costly verifier"
    )
    group.add_argument(
        "--same-verifier",
        action="store_true",
        help="keep its verdicts, though its code has changed",
    )
    group.add_argument("--reward", metavar="REF", help="file.py:function that scores a reply")
    group.add_argument("--step", metavar="REF", help="file.py:function that checks a partial reply")
    group.add_argument("--judge-server", metavar="URL", help="the judge's own server")
    group.add_argument("--judge-api-key-env", metavar="NAME", help="the variable with its key")
    group.add_argument(
        "--judge-prices", type=numbers, metavar="IN,OUT", help="as --prices, for the judge"
    )
    group.add_argument(
        "--refutes",
        choices=["answer", "reply"],
        default="answer",
        help="reply: the verifier judges the working, so a refuted reply's answer stays open",
    )
    group.add_argument(
        "--run-code",
        action="store_true",
        help="allow tasks' tests to run model-written code, which is confined",
    )
    group.add_argument(
        "--sandbox",
        action=argparse.BooleanOptionalAction,
        help="confine what checks replies (default: tasks' tests, and not a verifier command)",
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
    group.add_argument(
        "--timeout",
        type=float,
        metavar="S",
        help="seconds for a verifier command (30), tests (10) or a judge on a server (120)",
    )


def add_limit(parser: argparse.ArgumentParser, name: str) -> None:
    if name == "seconds":
        parser.add_argument("--seconds", type=float, metavar="S", help=LIMITS[name])
    elif name == "sure":
        parser.add_argument("--sure", metavar="P|FILE", help=LIMITS[name])
    else:
        add_count(parser, f"--{name}", None, LIMITS[name])


def add_limits(parser: argparse.ArgumentParser) -> None:
    group: Any = parser.add_argument_group("the limits of each search")
    for name in LIMITS:
        add_limit(group, name)


def add_log(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("log")
    group.add_argument(
        "--order", choices=["shuffled", "logged"], default="shuffled", help="(default shuffled)"
    )
    group.add_argument(
        "--columns",
        metavar="ROLE=NAME,…",
        help="names the log's columns: task, prompt, text, correct, reward, answer, finish, "
        "tokens, model",
    )
    group.add_argument(
        "--log-model",
        action="append",
        metavar="NAME",
        help="takes this model's samples; repeat it to pool several",
    )
    group.add_argument("--name", help="of the log's model (default: as logged, or the file's)")
    group.add_argument("--filter", metavar="NAME", help="one of lm-eval's (default: its first)")
    group.add_argument(
        "--verdicts", metavar="FILE", help="maps tasks to verdicts, if the log maps them to replies"
    )
    group.add_argument("--group", metavar="REGEX", help="finds the task in a logged id")
    group.add_argument(
        "--inputs", metavar="FILE", help="a log of written tests, whose calls programs are run on"
    )


def add_prices(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("prices, all in money or all in seconds")
    price: dict[str, Any] = {"type": float, "metavar": "X"}
    group.add_argument(
        "--call-price", help="of a verifier call (default: the verifier's own price)", **price
    )
    group.add_argument(
        "--draw-price",
        type=numbers,
        metavar="X",
        help="of a draw, or X,X for each model (default: by its tokens and --prices)",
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
    group.add_argument(
        "--stakes",
        metavar="ID=N,…",
        help="what solving some tasks is worth, the others being 1; or a file of task and stake",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    """For a command whose result is a set of runs."""
    parser.add_argument(
        "--policy",
        help=(
            "best-first, commonest, tree, rejection, likeliest, iid, iid-cached, prompt, refine, "
            "stepwise, reward-first, surest, vote, adaptive-vote, field-vote, best, "
            "weighted-vote or "
            "file.py:function (default tree, or best-first with --total-calls or --review; "
            "rejection on a server; surest with error rates; adaptive-vote with only --sure)"
        ),
    )
    add_limits(parser)
    add_total_calls(parser)
    group = parser.add_argument_group(
        "the whole run; stored draws count, so a larger total goes further"
    )
    add_count(group, "--total-tokens", None, "the most tokens in all")
    group.add_argument("--total-seconds", type=float, metavar="S")
    group.add_argument("--total-cost", type=float, metavar="MONEY", help="needs --prices")
    add_run_files(parser)


def add_run_files(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("runs and training data")
    group.add_argument("--save", metavar="FILE", help="write the runs, for compare or read_runs")
    group.add_argument("--sft", metavar="FILE", help="write the accepted replies")
    group.add_argument("--pairs", metavar="FILE", help="write accepted against refuted replies")
    group.add_argument(
        "--reasoning", action="store_true", help="put a model's reasoning in those, in <think> tags"
    )


def add_other_side(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("B, which has A's model and settings but for these")
    group.add_argument("--b-model", metavar="NAME")
    group.add_argument("--b-server", metavar="URL", help="or 'none' for a local model")
    group.add_argument("--b-api-key-env", metavar="NAME")
    group.add_argument("--b-extra-body", type=json_object, metavar="JSON")
    group.add_argument("--b-prices", type=numbers, metavar="IN,OUT")
    group.add_argument("--b-system", metavar="TEXT")
    group.add_argument("--b-temperature", type=float, metavar="T")
    group.add_argument("--b-policy", metavar="POLICY")
    group.add_argument("--b-prompt", metavar="TEXT", help="{prompt} stands for the task's own")
    parser.add_argument("--a-prompt", metavar="TEXT", help="A's prompt, as --b-prompt is B's")


def add_gate(parser: argparse.ArgumentParser, can_stop: bool = False) -> None:
    group = parser.add_argument_group("a regression gate, on A as the change and B as what was")
    group.add_argument(
        "--no-worse",
        type=share,
        metavar="P",
        help="status 0 if A's losing more than this share is ruled out, 1 if it is shown, else 2",
    )
    if can_stop:
        group.add_argument("--stop-early", action="store_true", help="end as soon as that is clear")


def add_treatment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--treatment",
        metavar="ARM",
        help="carries the verdict (default: your own policy, or else tree or rejection)",
    )
