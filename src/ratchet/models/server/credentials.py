"""Which credentials go to which server, and how they are kept out of messages."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from ratchet.errors import InputError

KEY_VARIABLE = "OPENAI_API_KEY"
NO_KEY = "none"
NAME_A_KEY = "name its key with api_key= (--api-key-env NAME, or the same after --judge- or --b-)"
TELLING = 8
"""So many characters in a row of a key are hidden wherever they are quoted."""
_PLAIN = re.compile(r"host|accept(-encoding)?|connection|content-(type|length)|user-agent", re.I)


def base_url(typed: str) -> str:
    parts = urlsplit(typed.strip())
    if "api-version=" in parts.query:
        raise InputError(
            "Azure's addresses with api-version are not taken; give "
            f"{parts.scheme}://{parts.hostname}/openai/v1/, with the deployment's name as the "
            f"model, and {NAME_A_KEY}"
        )
    if parts.username or parts.password or parts.query:
        raise InputError(f"the server's URL must hold no credentials or query; {NAME_A_KEY}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError("the server must be a URL such as http://localhost:8080/v1")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"


def is_openai(url: str) -> bool:
    """Whether the `OPENAI_` variables are meant for it: it is OpenAI, or `OPENAI_BASE_URL`."""
    parts = urlsplit(url)
    if parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com"):
        return True
    try:
        return base_url(os.environ.get("OPENAI_BASE_URL", "")) == url
    except InputError:
        return False


async def keep_to(url: str, own: Mapping[str, str], request: Any) -> None:
    """An HTTP request hook. The client library adds credentials from the environment for any
    server, and sends most headers on after a redirect. `own` are those that were given for `url`.
    """
    home, target = urlsplit(url), urlsplit(str(request.url))
    is_home = target.netloc.lower() == home.netloc.lower() or _place(target) == _place(home)
    is_home = is_home and target.scheme in (home.scheme, "https")
    if is_home and is_openai(url):
        return
    for name in [name for name in request.headers if not _PLAIN.fullmatch(name)]:
        del request.headers[name]
    for name, value in own.items() if is_home else ():
        request.headers[name] = value


def _place(parts: Any) -> tuple[str, int]:
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def hidden(text: str, credentials: Iterable[str]) -> str:
    """Servers quote a key whole, in part, or with stars for its middle."""
    secrets = [word for word in " ".join(credentials).split() if word not in (NO_KEY, "Bearer")]
    pieces = {s[i : i + TELLING] for s in secrets for i in range(len(s) - TELLING + 1)}

    def hide(found: re.Match[str]) -> str:
        word = found[0]
        starred = re.search(r"\*\*|\.\.\.|…", word) and any(s[-4:] in word for s in secrets)
        quoted = word.rstrip(".") in secrets or any(piece in word for piece in pieces)
        return "[key]" if starred or quoted else word

    return re.sub(r"""[^\s"',]+""", hide, text)


def key_in(variable: str | None) -> str | None:
    """A key is never typed as a flag, since a report quotes its command line."""
    if variable is not None and not os.environ.get(variable, "").strip():
        raise InputError(
            "a key's flag takes the name of a variable that is set, not the key itself"
        )
    return variable and os.environ[variable]
