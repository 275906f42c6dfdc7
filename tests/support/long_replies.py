"""A server whose replies need many tokens, and which keeps its own bill."""

import json
import random
import threading

from support.chat_server import asked

PRICES = 3, 15


class Wordy:
    """`law(prompt, luck)` gives a reply's text and the tokens that it needs.

    It honours seeds, `n` and the token limit, and fails a share of its requests after billing them.
    """

    def __init__(self, law, thinks=False, failures=0.0):
        self.law, self.thinks, self.failures = law, thinks, failures
        self.tokens = self.cut_requests = 0
        self.money = 0.0
        self.lock, self.luck = threading.Lock(), random.Random(0)

    def __call__(self, body):
        limit = body["max_tokens"]
        lucks = (random.Random(f"{body['seed']}/{i}") for i in range(body.get("n", 1)))
        replies = [self.law(asked(body), luck) for luck in lucks]
        output = sum(min(needed, limit) for _, needed in replies)
        with self.lock:
            self.tokens += 10 + output
            self.money += (PRICES[0] * 10 + PRICES[1] * output) / 1e6
            self.cut_requests += any(needed > limit for _, needed in replies)
            if self.luck.random() < self.failures:
                return 504, "too slow"
        choices = [
            {
                "finish_reason": "length" if needed > limit else "stop",
                "message": {
                    "content": "Well" * (not self.thinks) if needed > limit else text,
                    "reasoning_content": "Hm." * self.thinks,
                },
            }
            for text, needed in replies
        ]
        usage = {"prompt_tokens": 10, "completion_tokens": output}
        return 200, json.dumps({"choices": choices, "usage": usage}).encode()
