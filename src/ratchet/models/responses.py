"""A server's failures: which are worth another try by the client library, and their causes."""

from http import HTTPStatus
from typing import Any

OUT_OF_QUOTA = "insufficient_quota"


def steer_retries(response: Any) -> None:
    """An HTTP response hook, for the two cases in which a status misleads.

    A gateway may send its error page with status 200, which becomes a 502 and so is retried. An
    empty account comes as a 429, which no waiting cures.
    """
    response.read()
    if response.is_success and not _is_completion(response):
        response.status_code = HTTPStatus.BAD_GATEWAY.value
    elif response.is_error and OUT_OF_QUOTA in response.text:
        response.headers["x-should-retry"] = "false"


def cause_of(error: Exception) -> str:
    """What the server said. The client's own message leaves out an error's code, and any page."""
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        return f"{error} ({body['code']})" if body.get("code") else str(error)
    return f"{error} - {body}" if body else str(error)


def _is_completion(response: Any) -> bool:
    try:
        body = response.json()
    except ValueError:
        return False
    if not isinstance(body, dict) or body.get("error"):
        return False
    return isinstance(body.get("choices"), list)
