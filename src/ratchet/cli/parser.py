"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
from typing import Any, NoReturn

from ratchet import __version__
from ratchet.cli import flags
from ratchet.cli.flags import add
from ratchet.errors import InputError

EPILOG = """examples:
  ratchet report pilot --model NAME --server URL --tasks tasks.csv
  ratchet solve --tasks multiplication:3x1 --limit 3
  ratchet check --tasks tasks.csv --verifier checks.py:verify
  ratchet ab --tasks tasks.csv --html ab.html
  ratchet replay samples.jsonl

exit status: 0 SUPPORTED, 1 REFUTED, 2 INCONCLUSIVE (report, ab, versus, compare); 1 also for
a rate that calibrate cannot certify; 64 bad usage or input; 70 a failed run; 75 work is left, for
a total or a review. `ratchet COMMAND --help` has more."""

REPORT = """Run a notebook, write NAME.html, and print its headline. NAME is a shipped notebook,
or a file that ends in .ipynb. Each of the notebook's parameters is a flag.

example:
  ratchet report pilot --model NAME --server URL --api-key-env KEY --prices 1,4 --tasks tasks.csv"""

MODELS = "models, with any of their flags: 'big --server URL --prices 1,4'"
LOGS = "logs, with any of their flags: 'big.jsonl --prices 1,4'"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    root = Parser(
        prog="ratchet",
        description="Sample a language model many times, and never check a refuted answer twice.",
        epilog=EPILOG,
    )
    root.add_argument("--version", action="version", version=f"ratchet {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    report: Parser = commands.add_parser(
        "report",
        help="run a notebook on your model and tasks, and write its page",
        description=REPORT,
        usage="ratchet report NAME [--PARAMETER VALUE …]",
    )
    add(report, "--list", "name the notebooks, or one's parameters", action="store_true")
    add(report, "--copy", "put the notebook in this folder, for you to edit", action="store_true")
    add(report, "--html FILE", "where the page is written (default NAME.html)")

    def command(name: str, summary: str, example: str, cluster: bool = False) -> Parser:
        parser: Parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  ratchet {name} {example}",
            usage=f"ratchet {name} [options]",
        )
        output = parser.add_argument_group("output")
        add(output, "--json", "print one JSON object", action="store_true")
        add(output, "--html FILE", "write a report that opens offline")
        add(output, "--csv FILE", "write the main table")
        if cluster:
            add(parser, "--scheduler ADDRESS", "run on this Dask cluster")
        return parser

    def live(
        name: str, summary: str, example: str, limit: int | None = None, cluster: bool = True
    ) -> Parser:
        parser = command(name, summary, example, cluster)
        flags.add_tasks(parser, limit=limit)
        flags.add_model(parser)
        return parser

    parser = live(
        "solve",
        "find each task's verified answer, with its receipt",
        '"Name a prime above 90." --key number --verifier checks.py:prime',
        1,
    )
    flags.add_cascade(parser, MODELS)
    add(parser, "prompt", "one task, instead of --tasks", nargs="?")
    flags.add_run(parser)
    add(
        parser,
        "--queue",
        "who gets a total's next call: mostly the likeliest reply, or each task in turn",
        choices=["chance", "turns"],
        default="chance",
    )

    parser = live(
        "versus",
        "run two models, prompts or temperatures on the same tasks, A − B",
        "--tasks tasks.csv --temperature 1 --b-temperature 0.3",
    )
    flags.add_count(parser, "--seeds", 1, "searches for each task and side")
    flags.add_run(parser)
    flags.add_cascade(parser, f"A's {MODELS}")
    flags.add_other_side(parser)
    flags.add_gate(parser, can_stop=True)
    parser.epilog = f"Where only gold answers verify, --calls is 1.\n\n{parser.epilog}"

    parser = live(
        "check",
        "try the model, key and verifier before a run",
        "--tasks tasks.csv --server http://localhost:8080/v1 --model NAME",
        cluster=False,
    )
    flags.add_count(parser, "--draws", 8, "draws for each of the first four tasks")
    flags.add_count(parser, "--calls", 6, "the budget that the time is estimated for")
    flags.add_count(parser, "--seeds", 4, "the seeds that the time is estimated for")
    flags.add_count(parser, "--labelled", 40, "tasks on which a verifier that errs is measured")
    flags.add_cascade(parser, MODELS)

    parser = live(
        "peakedness",
        "measure how often the model repeats itself",
        "--tasks multiplication:3x1 --draws 32",
        16,
    )
    flags.add_count(parser, "--draws", 32, "draws for each task")
    flags.add_count(
        parser, "--predict", None, "predict, then check, the distinct answers verified in N calls"
    )

    parser = live(
        "distribution",
        "compute answer probabilities from the token tree",
        '"Name a colour. Reply with one word." --max-tokens 4',
        4,
    )
    add(parser, "prompt", "one task, instead of --tasks", nargs="?")
    add(parser, "--mass", "stop once this much is covered", type=float, default=0.99)
    flags.add_count(parser, "--positions", 256, "stop after about this many positions a task")
    add(parser, "--temperatures T,T", "several, sharing forward passes", type=flags.numbers)

    parser = live(
        "forecast", "forecast each policy's solve rate and costs", "--tasks tasks.csv --calls 8", 16
    )
    flags.add_count(parser, "--calls", 6, "the largest budget")
    flags.add_count(
        parser,
        "--draws",
        None,
        "forecast from N pilot draws a task (default: exact where it can be, or else 32)",
    )
    add(parser, "--arms A,B", "may name best-first, commonest and adaptive-vote too")
    flags.add_limit(parser, "pool")

    parser = live(
        "ab",
        "test exclusion against best-of-N",
        "--tasks multiplication:3x1 --limit 40 --seeds 1 --html ab.html",
    )
    flags.add_limits(parser)
    flags.add_total_calls(parser)
    flags.add_count(parser, "--seeds", 4, "searches for each task and arm")
    add(
        parser,
        "--arms A,B",
        "policies, file.py:function, iid-tuned, or with a setting: iid@1.2, iid@turns "
        "(default: iid, iid-cached, prompt, rejection, tree, best-first and vote)",
    )
    flags.add_treatment(parser)
    flags.add_cascade(parser, MODELS)
    flags.add_run_files(parser)

    parser = command(
        "replay",
        "run the policies on a log, with no model",
        "samples.jsonl --calls 6 --html replay.html",
    )
    add(parser, "log LOG", "(or several, with --cascade)", nargs="?")
    for name in ("calls", "pool", "sure", "lead"):
        flags.add_limit(parser, name)
    flags.add_cascade(parser, LOGS)
    add(parser, "--prices IN,OUT", "of a million tokens")
    flags.add_total_calls(parser)
    add(
        parser,
        "--arms A,B",
        "policies or file.py:function (default iid,iid-cached,rejection,vote; with "
        "--total-calls, iid@turns,rejection,commonest)",
    )
    flags.add_treatment(parser)
    flags.add_log(parser)
    add(parser, "--seed", "for the shuffles", type=int, default=0)
    flags.add_tasks(parser, None)

    parser = command(
        "advise",
        "say which policy or cascade to use at your prices, from a pilot or logs",
        "--tasks tasks.csv --limit 40 --call-price 0.02 --draw-price 0.001",
    )
    add(parser, "log LOG", "a log or saved runs (default: run a pilot on --tasks)", nargs="?")
    flags.add_prices(parser)
    flags.add_count(parser, "--calls", 6, "the budget of verifier calls, or of a vote's draws")
    add(
        parser,
        "--among 'A,B [FLAGS]'",
        "choose a cascade of these models, or logs; may be repeated, as --cascade is",
        action="append",
    )
    add(
        parser,
        "--margin P",
        "how far it may fall short of the best model's vote",
        type=flags.share,
        default=0.01,
    )
    flags.add_limit(parser, "pool")
    add(parser, "--arms A,B", "(default: all that verify and can run)")
    flags.add_log(parser)
    flags.add_tasks(parser, None, 40)
    flags.add_model(parser)

    parser = command(
        "calibrate",
        "certify an error rate, on labelled tasks, a log or saved runs",
        "--tasks labelled.csv --calls 8 --error 0.05 --save sure.json",
    )
    add(parser, "log LOG", "a log or saved runs (default: run on --tasks)", nargs="?")
    add(parser, "--error P", "the most answers that may be wrong", type=flags.share, default=0.05)
    add(parser, "--save FILE", "write the calibration, for --sure")
    add(parser, "--arm", "which, where saved runs have several")
    add(parser, "--policy", "(default vote; with a verifier, as in solve)")
    flags.add_limits(parser)
    flags.add_cascade(parser, f"{MODELS}, or {LOGS}")
    flags.add_log(parser)
    flags.add_tasks(parser, None, 200)
    flags.add_model(parser)

    parser = command("compare", "give the paired verdict on two runs, A − B", "new.csv old.csv")
    add(parser, "a A", "saved runs, a file with task and correct, or a log")
    add(parser, "b B", "(default: another arm of A)", nargs="?")
    add(parser, "--arms A,B", "which arms, where saved runs have several")
    flags.add_gate(parser)

    parser = command(
        "ablate", "show which parts of your system earn their place", "--conditions parts.py:parts"
    )
    add(parser, "--conditions FILE.py:NAME", "your rt.Lesion, or a list of them")
    add(parser, "--out FILE", "where the JSON is written", default="ablation.json")
    return root
