"""A chat endpoint on loopback, in the shapes of OpenAI's API reference."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import zip_longest
from typing import NamedTuple

HANG_UP = object()
CONTINUING = ("llamacpp", "vllm", "sglang", "library")


def completion(*messages, finish="stop", prompt=10, reply=2, reasoning=None):
    """A whole response. A message is its text or its fields, and has `reply` tokens."""
    choices = [
        {"finish_reason": finish, "message": said if isinstance(said, dict) else {"content": said}}
        for said in messages
    ]
    output = reply * len(messages) + (reasoning or 0)
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    if reasoning is not None:
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    return 200, json.dumps({"choices": choices, "usage": usage}).encode()


class Events(list):
    """A response that is a stream of these."""


class Dropped(NamedTuple):
    """A response whose stream ends after so many events."""

    response: tuple
    events: int


def chunks_of(completion, with_usage):
    """As OpenAI streams it: the choices side by side, three letters at a time, and then usage."""

    def deltas(choice):
        yield {"delta": {"role": "assistant"}}
        for name, said in choice["message"].items():
            if isinstance(said, str) and name != "role":
                size = max(3, len(said) // 20)
                yield from (
                    {"delta": {name: said[i : i + size]}} for i in range(0, len(said), size)
                )
            elif said and name == "content":
                yield from ({"delta": {name: [part]}} for part in said)
        for index, call in enumerate(choice["message"].get("tool_calls") or ()):
            name, text = call["function"]["name"], call["function"]["arguments"]
            for function in ({"name": name}, {"arguments": text[:3]}, {"arguments": text[3:]}):
                yield {"delta": {"tool_calls": [{"index": index, "function": function}]}}
        yield {"delta": {}, "finish_reason": choice["finish_reason"] or "stop"}

    for row in zip_longest(*map(deltas, completion["choices"])):
        yield from ({"choices": [{"index": i, **delta}]} for i, delta in enumerate(row) if delta)
    if with_usage:
        yield {"choices": [], "usage": completion.get("usage")}


def anthropic_message(text):
    content, usage = [{"type": "text", "text": text}], {"input_tokens": 10, "output_tokens": 2}
    message = {"role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    return 200, json.dumps({"type": "message", **message}).encode()


def error(status, message, param=None, code=None):
    said = {"message": message, "param": param, "code": code}
    return status, json.dumps({"error": said}).encode()


def asked(body):
    return body["messages"][-1]["content"]


def is_a_probe(body):
    return body.get("messages", body.get("input"))[-1].get("content") == "Say OK."


def is_a_trial(body):
    turns = [message["content"] for message in body.get("messages", ()) if "content" in message]
    return "Name three colours." in turns and "logprobs" not in body


class ChatServer(ThreadingHTTPServer):
    """`respond(body)` gives a reply's text, (status, message), `Events`, `Dropped` or `HANG_UP`.

    A message in bytes is the whole body. `owner` is the `owned_by` in its list of models,
    and `entry` has more fields for that. Requests that only try the server are kept in `trials`,
    and `on_trial` answers them: by default as a server that does not think, and that continues a
    reply if it has one of the `CONTINUING` owners.
    """

    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.owner = [], [], None
        self.get_headers, self.entry, self.paths = [], {}, []
        self.respond = lambda body: str(body["seed"] % 5)
        self.in_flight, self.most_in_flight = [], 0
        self.trials, self.on_trial = [], self._usual_trial
        self.extra_headers, self.listing_failures = {"retry-after-ms": "1"}, []

    def _usual_trial(self, body):
        start = asked(body) if body["messages"][-1]["role"] == "assistant" else ""
        added = bool(start) * (1 if self.owner in CONTINUING else 6)
        return completion(start * (self.owner == "llamacpp") + "Red", prompt=10 + added)

    def handle_error(self, *_):
        """A client that timed out has hung up."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.get_headers.append(self.headers)
        if self.server.listing_failures:
            return self.send(*error(self.server.listing_failures.pop(), "Loading model"))
        listing = {"data": [{"id": "m", "owned_by": self.server.owner, **self.server.entry}]}
        self.send(200 if self.server.owner else 404, json.dumps(listing).encode())

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_trial = is_a_trial(body)
        (server.trials if is_trial else server.requests).append(
            body | {"authorization": self.headers["Authorization"]}
        )
        server.headers.append(self.headers)
        server.paths.append(self.path)
        server.in_flight.append(self)
        server.most_in_flight = max(server.most_in_flight, len(server.in_flight))
        try:
            said = (server.on_trial if is_trial else server.respond)(body)
        finally:
            server.in_flight.remove(self)
        if said is HANG_UP:
            return
        said, events = said if isinstance(said, Dropped) else (said, None)
        if isinstance(said, Events):
            return self.stream(said)
        if not isinstance(said, tuple):
            choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": said}}
            said = 200, json.dumps({"choices": [choice], "usage": {"total_tokens": 11}}).encode()
        if body.get("stream") and said[0] == 200 and said[1][:11] == b'{"choices":':
            chunks = chunks_of(json.loads(said[1]), "stream_options" in body)
            return self.stream([*chunks, "[DONE]"][:events])
        self.send(*said if isinstance(said[1], bytes) else error(*said))

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        data = (event if event == "[DONE]" else json.dumps(event) for event in events)
        self.wfile.write("".join(f": keep-alive\n\ndata: {each}\n\n" for each in data).encode())

    def send(self, status, data):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in self.server.extra_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
