"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
from typing import Any, NoReturn

from ratchet import __version__
from ratchet.errors import InputError

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
STORE = ".ratchet"
EPILOG = """examples:
  ratchet solve --tasks multiplication:3x1 --limit 3
  ratchet check --tasks tasks.csv --verifier checks.py:verify
  ratchet ab --tasks tasks.csv --html ab.html
  ratchet replay samples.jsonl

exit status: 0 SUPPORTED, 1 REFUTED, 2 INCONCLUSIVE (ab, commitment, compare, capability);
64 bad usage or input; 70 a failed run. `ratchet COMMAND --help` has more."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",") if part.strip()]


def _count(parser: Any, flag: str, default: int | None, meaning: str) -> None:
    parser.add_argument(
        flag,
        type=count,
        default=default,
        metavar="N",
        help=meaning + f" (default {default})" * bool(default),
    )


def _model(parser: _Parser, optional: bool = False) -> None:
    default = None if optional else MODEL
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        metavar="NAME",
        help=f"a hub name, a folder, or a server's model (default {default})",
    )
    parser.set_defaults(default_model=default)
    group.add_argument("--revision", help="a branch, tag or commit on the hub")
    group.add_argument(
        "--server", metavar="URL", help="an OpenAI-compatible endpoint; the key is $OPENAI_API_KEY"
    )
    _count(group, "--concurrency", 8, "requests to a server at once")
    group.add_argument("--system", metavar="TEXT", help="the system prompt")
    group.add_argument(
        "--chat-template", metavar="FILE", help="a Jinja template, or 'none' for plain completion"
    )
    group.add_argument("--temperature", type=float, default=0.7, metavar="T", help="(default 0.7)")
    group.add_argument("--top-p", type=float, default=1.0, metavar="P")
    group.add_argument("--top-k", type=int, default=0, metavar="K")
    group.add_argument("--min-p", type=float, default=0.0, metavar="P")
    _count(group, "--max-tokens", None, "the limit on a reply (default: the task's, or 256)")
    group.add_argument(
        "--stop",
        action="append",
        metavar="TEXT",
        help="ends a reply; \\n is a new line; may be repeated",
    )
    group.add_argument("--seed", type=int, default=0, help="(default 0)")
    group.add_argument(
        "--store", default=STORE, metavar="DIR", help=f"where draws are kept (default {STORE})"
    )
    group.add_argument(
        "--no-store", dest="store", action="store_const", const=None, help="keep no draws"
    )


def _tasks(
    parser: _Parser, default: str | None = "multiplication:3x1", limit: int | None = None
) -> None:
    group = parser.add_argument_group("tasks")
    group.add_argument(
        "--tasks",
        default=default,
        metavar="SOURCE",
        help=(
            "a file, or a family: multiplication:3x1, factoring:3, target:3, word-problems, "
            f"functions, free-text (default {default})"
        ),
    )
    _count(
        group,
        "--limit",
        None,
        f"use the first N tasks (default: all of a file, {limit or 100} of a family)",
    )
    parser.set_defaults(family_limit=limit, prompt=None)
    group.add_argument(
        "--key",
        help=(
            "text, phrase, boolean, number, leading-number, choice, math, code, semantic, "
            "regex:PATTERN or file.py:function"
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
        "--refutes",
        choices=["answer", "reply"],
        default="answer",
        help="reply: the verifier judges the working, so a refuted reply's answer stays open",
    )
    group.add_argument(
        "--run-code",
        action="store_true",
        help="allow tasks' tests to run model-written code; this is no sandbox",
    )
    _count(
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


def _budget(parser: _Parser) -> None:
    _count(parser, "--calls", 6, "the budget of verifier calls")
    _count(parser, "--generations", None, "the budget of draws (default 20 for each call)")
    _count(parser, "--confirm", 1, "refutations needed before an answer is excluded")


def _treatment(parser: _Parser) -> None:
    parser.add_argument(
        "--treatment",
        metavar="ARM",
        help="carries the verdict (default: your own policy, or else tree or rejection)",
    )


def build_parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="ratchet",
        description="Sample a language model many times, and never check a refuted answer twice.",
        epilog=EPILOG,
    )
    root.add_argument("--version", action="version", version=f"ratchet {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, example: str, cluster: bool = False) -> _Parser:
        parser: _Parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  ratchet {name} {example}",
            usage=f"ratchet {name} [options]",
        )
        output = parser.add_argument_group("output")
        output.add_argument("--json", action="store_true", help="print one JSON object")
        output.add_argument("--html", metavar="FILE", help="write a report that opens offline")
        output.add_argument("--csv", metavar="FILE", help="write the main table")
        if cluster:
            parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
        return parser

    def live(
        name: str, summary: str, example: str, limit: int | None = None, cluster: bool = True
    ) -> _Parser:
        parser = command(name, summary, example, cluster)
        _tasks(parser, limit=limit)
        _model(parser)
        return parser

    parser = live(
        "solve",
        "find each task's verified answer, with its receipt",
        '"Name a prime above 90." --key number --verifier checks.py:prime',
        1,
    )
    parser.add_argument("prompt", nargs="?", help="one task, instead of --tasks")
    parser.add_argument(
        "--policy",
        help=(
            "iid, iid-cached, prompt, rejection, tree, likeliest, vote or file.py:function "
            "(default tree; rejection on a server)"
        ),
    )
    _budget(parser)

    parser = live(
        "check",
        "try the model, key and verifier before a run",
        "--tasks tasks.csv --server http://localhost:8080/v1 --model NAME",
        cluster=False,
    )
    _count(parser, "--draws", 8, "draws for each of the first four tasks")
    _count(parser, "--calls", 6, "the budget that the time is estimated for")
    _count(parser, "--seeds", 4, "the seeds that the time is estimated for")

    parser = live(
        "peakedness",
        "measure how often the model repeats itself",
        "--tasks multiplication:3x1 --draws 32",
        16,
    )
    _count(parser, "--draws", 32, "draws for each task")
    _count(
        parser, "--predict", None, "predict, then check, the distinct answers verified in N calls"
    )

    parser = live(
        "distribution",
        "compute answer probabilities from the token tree",
        '"Name a colour. Reply with one word." --max-tokens 4',
        4,
    )
    parser.add_argument("prompt", nargs="?", help="one task, instead of --tasks")
    parser.add_argument(
        "--mass", type=float, default=0.99, help="stop once this much is covered (default 0.99)"
    )
    _count(parser, "--positions", 256, "stop after about this many positions a task")
    parser.add_argument(
        "--temperatures", type=numbers, metavar="T,T", help="several, sharing forward passes"
    )

    parser = live(
        "forecast", "forecast each policy's solve rate and costs", "--tasks tasks.csv --calls 8", 16
    )
    _count(parser, "--calls", 6, "the largest budget")
    _count(
        parser,
        "--draws",
        None,
        "forecast from N pilot draws a task (default: exact; 32 on a server)",
    )

    parser = live(
        "ab",
        "test exclusion against best-of-N",
        "--tasks multiplication:3x1 --limit 40 --seeds 1 --html ab.html",
    )
    _budget(parser)
    _count(parser, "--seeds", 4, "searches for each task and arm")
    parser.add_argument(
        "--arms",
        metavar="A,B",
        help=(
            "policies, file.py:function, iid-tuned, or one at a temperature, as in iid@1.2 "
            "(default: every built-in policy)"
        ),
    )
    _treatment(parser)

    parser = command(
        "theorem",
        "compute exact success on known distributions",
        "--correct 0.05 --wrong 0.7,0.25 --calls 8",
    )
    parser.add_argument(
        "--correct",
        type=float,
        metavar="P",
        help="the right answer's mass (default: sweep many distributions)",
    )
    parser.add_argument(
        "--wrong",
        type=numbers,
        default=[],
        metavar="P,P",
        help="wrong answers' masses; any rest never repeats",
    )
    _count(parser, "--calls", 8, "verifier calls; a sweep goes up to twice as many")
    parser.add_argument("--seed", type=int, default=0, help="for the random shapes (default 0)")

    parser = command(
        "replay",
        "run the policies on a log, with no model",
        "samples.jsonl --calls 6 --html replay.html",
    )
    parser.add_argument("log", metavar="LOG")
    _count(parser, "--calls", 6, "the budget of verifier calls")
    parser.add_argument(
        "--order", choices=["shuffled", "logged"], default="shuffled", help="(default shuffled)"
    )
    parser.add_argument(
        "--arms",
        default="iid,iid-cached,rejection,vote",
        metavar="A,B",
        help="policies or file.py:function (default iid,iid-cached,rejection,vote)",
    )
    _treatment(parser)
    parser.add_argument(
        "--columns",
        metavar="ROLE=NAME,…",
        help="names the log's columns: task, prompt, text, correct, reward, answer, finish",
    )
    parser.add_argument("--filter", metavar="NAME", help="one of lm-eval's (default: its first)")
    parser.add_argument(
        "--verdicts", metavar="FILE", help="maps tasks to verdicts, if the log maps them to replies"
    )
    parser.add_argument("--group", metavar="REGEX", help="finds the task in a logged id")
    parser.add_argument("--seed", type=int, default=0, help="for the shuffles (default 0)")
    _tasks(parser, None)

    parser = command("compare", "give the paired verdict on two runs, A − B", "new.csv old.csv")
    parser.add_argument("a", metavar="A", help="a file with task and correct, or a log")
    parser.add_argument("b", metavar="B")

    parser = live(
        "commitment",
        "test the commitment ratchet against its controls",
        "--tasks tasks.jsonl --draws 8",
        80,
    )
    _count(parser, "--draws", 8, "passes for each task")
    _count(parser, "--seeds", 1, "episodes for each task and arm")
    parser.add_argument(
        "--arms", default="real,vanilla,depth_only,shuffle,random,oracle,swapped", metavar="A,B"
    )
    parser.add_argument("--channels", default="enforce,prompt", metavar="A,B")
    parser.add_argument(
        "--margin", type=float, default=0.05, help="within which two arms match (default 0.05)"
    )

    parser = live(
        "recurrence",
        "feed a block of layers its own output",
        "--passes 8 --layers 15 18",
        24,
        cluster=False,
    )
    _count(parser, "--passes", 8, "the most passes")
    parser.add_argument(
        "--layers",
        type=count,
        nargs=2,
        metavar=("FIRST", "LAST"),
        help="counted from 1 (default: the middle four)",
    )

    parser = command(
        "ablate", "show which parts earn their place", "--conditions substrate,verifier"
    )
    parser.add_argument("--list", action="store_true", help="name the conditions, and stop")
    parser.add_argument(
        "--conditions", metavar="A,B", help="names, or file.py:name for your own (default: all)"
    )
    parser.add_argument(
        "--out",
        default="ablation.json",
        metavar="FILE",
        help="where the JSON is written (default ablation.json)",
    )
    _count(parser, "--limit", 96, "tasks for each condition that uses a model")
    _count(parser, "--seeds", 2, "searches for each task and arm")
    _model(parser, optional=True)

    parser = command(
        "capability",
        "test retrieval against keeping the latest turns",
        "--history-turns 40 --window 8",
        cluster=True,
    )
    _count(parser, "--history-turns", 40, "turns in each conversation")
    _count(parser, "--window", 8, "turns that an arm may see")
    _count(parser, "--limit", 48, "tasks; at least 40")
    _count(parser, "--seeds", 4, "answers for each task and arm")
    _model(parser)
    return root
