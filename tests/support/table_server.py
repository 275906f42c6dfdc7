"""A known distribution, served with log-probabilities as OpenAI's reference has them."""

import json
import math
import random
from dataclasses import dataclass

from support.chat_server import error


@dataclass
class TableReplies:
    """For `ChatServer.respond`. Each character is a token."""

    table: dict
    end: str | None = ""
    """The end token's text, or None if it is never listed."""
    continues: bool = True
    echoes: bool = False
    most_listed: int = 20
    after_temperature: bool = False
    merged: str | None = None
    """A start of a reply that its tokenizer reads as one token."""

    def law(self, text):
        weights = {}
        for reply, weight in self.table.items():
            if reply.startswith(text):
                token = reply[len(text) : len(text) + 1]
                weights[token] = weights.get(token, 0) + weight
        law = {token: weight / sum(weights.values()) for token, weight in weights.items()}
        return dict(sorted(law.items(), key=lambda item: -item[1])) or {"": 1}

    def entry(self, token, law, body):
        if self.after_temperature and not body["temperature"]:
            law = {each: float(each == token) for each in law}
        listed = [
            {"token": each or self.end, "logprob": math.log(p) if p else -9999.0}
            for each, p in law.items()
            if each or self.end is not None
        ]
        return {"token": token or self.end, "top_logprobs": listed[: body.get("top_logprobs", 0)]}

    def __call__(self, body):
        if body.get("top_logprobs", 0) > self.most_listed:
            return error(400, "too many", "top_logprobs")
        last, stream = body["messages"][-1], random.Random(body["seed"])
        begun = last["content"] if last["role"] == "assistant" and self.continues else ""
        text, entries, finish = "", [], "length"
        while finish == "length" and len(text) < body["max_tokens"]:
            law = self.law(begun + text)
            likeliest, drawn = next(iter(law)), stream.choices([*law], law.values())[0]
            token = drawn if body["temperature"] else likeliest
            stopped = token in body.get("stop", ())
            if not stopped and (token or self.end is not None):
                entries.append(self.entry(token, law, body))
            finish, text = ("stop", text) if stopped or not token else (finish, text + token)
        choice = {
            "message": {"content": begun * self.echoes + text},
            "finish_reason": finish,
            "logprobs": {"content": entries} if self.most_listed and "logprobs" in body else None,
        }
        prompt = 10 + len(begun) - begun.startswith(self.merged or "\0")
        usage = {"prompt_tokens": prompt, "completion_tokens": len(text) + (finish == "stop")}
        return 200, json.dumps({"choices": [choice], "usage": usage}).encode()
