"""Writes reference.md from the docstrings of the public names. `make docs` runs it."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import ratchet as rt

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Reference

Every public name, after `import ratchet as rt`. `make docs` writes this page from the docstrings.
"""
RETURNED = {
    "A model": "models.model.Model",
    "A candidate": "models.draws.Draw",
    "A walk": "search.walk.AnswerWalk",
    "An event": "search.receipt.Event",
    "A comparison": "stats.comparison.Comparison",
    "Any result": "experiment.result.Result",
    "An A/B": "studies.ab.AB",
    "A replay": "studies.replay.Replay",
    "A peakedness study": "studies.peakedness.Peakedness",
    "A distribution": "studies.distribution.Distribution",
    "A forecast": "studies.forecast.Forecast",
}
"""What public functions return, or hand to a policy."""
INTERNAL = {"draw", "draw_avoiding", "generate", "identity", "new_reader", "origin", "query"}
INTERNAL |= {"reader", "render", "store"}
"""Members of models and tasks that only the package's own layers call."""

STARS = {"var_positional": "*", "var_keyword": "**"}
SOURCE = griffe.load("ratchet", search_paths=[Path(rt.__file__).parent.parent])


def signature(thing: Any) -> str:
    def bare(parameter: inspect.Parameter) -> inspect.Parameter:
        is_brief = len(repr(parameter.default)) < 40 and "<" not in repr(parameter.default)
        default = parameter.default if is_brief or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    if inspect.isclass(thing) and (issubclass(thing, Exception) or thing in (rt.Search, rt.Runs)):
        return ""
    parameters = [bare(p) for p in inspect.signature(thing).parameters.values()]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "…")


def members(kind: Any) -> Iterator[str]:
    is_model_or_task = kind.name in ("Model", "TableModel", "Task")
    for name, member in kind.all_members.items():
        if name.startswith("_") or (is_model_or_task and name in INTERNAL) or not member.docstring:
            continue
        if member.is_function:
            listed = [STARS.get(p.kind.name, "") + p.name for p in member.parameters]
            call = f"{name}({', '.join(word for word in listed if word not in ('self', 'cls'))})"
            name = f"await {call}" if "async" in member.labels else call
        yield f"- `{name}`: {' '.join(member.docstring.value.split())}"


def entry(title: str, described: Any) -> str:
    if not described.docstring:
        raise SystemExit(f"{described.path} is public, and has no docstring")
    listed = "\n".join(members(described)) if described.is_class else ""
    return "\n\n".join(filter(None, [f"### {title}", described.docstring.value, listed])) + "\n"


def entries(module: Any, prefix: str) -> Iterator[str]:
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if callable(thing):
            described = SOURCE[f"{thing.__module__.removeprefix('ratchet.')}.{thing.__name__}"]
            yield entry(f"`{prefix}.{name}{signature(thing)}`", described)


def page() -> str:
    parts = [INTRODUCTION, "## rt\n", *entries(rt, "rt")]
    for name in rt.__all__:
        if inspect.ismodule(module := getattr(rt, name)):
            parts += [f"## rt.{name}\n\n{inspect.getdoc(module)}\n", *entries(module, f"rt.{name}")]
    parts.append("## What they return\n")
    parts += [entry(title, SOURCE[path]) for title, path in RETURNED.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
