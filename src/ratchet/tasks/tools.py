"""Tools as users give them, in the one form that servers and chat templates take."""

import inspect
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any

from ratchet.errors import InputError
from ratchet.tasks.schemas import checked, schema_of

PARAMETERS = ("parameters", "input_schema", "inputSchema")
"""As OpenAI, Anthropic and MCP name them."""
NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}


def tools_of(given: Any) -> str:
    """As the JSON of OpenAI's `tools`. It is empty if there are none."""
    functions: dict[str, dict[str, Any]] = {}
    for number, tool in enumerate(_listed(given), 1):
        try:
            function = _declared(tool) if isinstance(tool, Mapping) else _described(tool)
        except InputError as error:
            raise InputError(f"tool {number}: {error}") from None
        if functions.setdefault(function["name"], function) is not function:
            raise InputError(f"two tools are named {function['name']}")
    tools = [{"type": "function", "function": function} for function in functions.values()]
    return json.dumps(tools, ensure_ascii=False) if tools else ""


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, Mapping):
        given = given.get("tools", [given])
    return given if isinstance(given, Sequence) else [given]


def kinds_of(given: Any) -> tuple[Any, ...]:
    """Return the tools that are Python functions or classes, whose arguments pydantic validates."""
    return tuple(tool for tool in _listed(given) if not isinstance(tool, Mapping))


@lru_cache(256)
def arguments_of(tool: Any) -> Any:
    """Return the type that validates a tool's arguments.

    Pydantic validates a function by calling it, so it gets a stand-in with the same signature.
    """
    return tool if inspect.isclass(tool) else wraps(tool)(lambda **arguments: arguments)


def _declared(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool["function"] if isinstance(tool.get("function"), Mapping) else tool
    if not (isinstance(function.get("name"), str) and function["name"]):
        raise InputError(f"it has no name: {tool!r:.80}")
    parameters = next(filter(None, map(function.get, PARAMETERS)), NO_PARAMETERS)
    if not isinstance(parameters, Mapping):
        raise InputError(f"the parameters of {function['name']} must be a JSON Schema")
    kept = {
        name: function[name] for name in ("name", "description", "strict") if function.get(name)
    }
    return kept | {"parameters": json.loads(checked(parameters))}


def _described(tool: Any) -> dict[str, Any]:
    """Only a function's signature and docstring are read. It is never called."""
    if not (inspect.isroutine(tool) or inspect.isclass(tool)):
        raise InputError(f"a tool is a function, a pydantic model or a dict, not {tool!r:.60}")
    parameters = json.loads(schema_of(tool)[0])
    if parameters.get("type") != "object" and "$ref" not in parameters:
        raise InputError(f"{tool.__name__} must take all its arguments by name")
    parameters.pop("description", None)
    about = {"description": inspect.cleandoc(tool.__doc__)} if tool.__doc__ else {}
    return {"name": tool.__name__, **about, "parameters": parameters}


@lru_cache(256)
def parameters_in(tools: str) -> dict[str, str]:
    """Each tool's schema, by its name."""
    functions = (tool["function"] for tool in json.loads(tools))
    return {function["name"]: json.dumps(function["parameters"]) for function in functions}


def offer_of(tools: str) -> str:
    """In words, for a model that can be offered them in no other way."""
    listed = (json.dumps(tool["function"], ensure_ascii=False) for tool in json.loads(tools))
    how = 'To call one, reply with {"name": …, "arguments": {…}} as JSON.'
    return "\n".join(["You may call these tools:", *listed, how])
