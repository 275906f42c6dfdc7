"""An example of a user's answer key: replies that mean the same share the key of the first of them.

A reply joins the first earlier reply whose embedding is close to its own. This can merge different
answers, and so exclude a right one, which is why it is not built in. benchmarks/README.md has its
error rates. To use it, pass `key=semantic()`, or `--key semantic.py:key` on the command line.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ratchet as rt

EMBEDDER = "Xenova/all-MiniLM-L6-v2"
"""sentence-transformers/all-MiniLM-L6-v2 as ONNX, which runs without torch."""
_FILES = "tokenizer.json", "onnx/model.onnx"
THRESHOLD = 0.9
MAX_TOKENS = 256
QUESTION = """Question: {prompt}
Answer 1: {a}
Answer 2: {b}

Do the two answers say the same thing? Reply with yes or no."""

_NUMBERS = re.compile(
    r"[-−]?\d+(?:[.,/]\d+)*|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred"
    r"|thousand|[mb]illion|trillion|dozen|half|quarter|once|twice|first|second|third|fourth|fifth"
    r"|sixth|seventh|eighth|ninth|tenth)s?\b"
)
_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nobody|nothing|nowhere|neither|nor|without|cannot|non)\b|n['’]t\b"
)
_WORDS = re.compile(r"\b(?!(?:an?|the|this|that)\b)\w+")
_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non", "a")


def _may_merge(a: str, b: str) -> bool:
    """Embeddings barely notice a changed number, negation or order, and those change the answer."""
    if _NUMBERS.findall(a) != _NUMBERS.findall(b) or _negated(a) != _negated(b):
        return False
    if _reordered(a, b):
        return False
    first, second = (set(re.findall(r"\w{3,}", reply)) for reply in (a, b))
    pairs = ((first, second - first), (second, first - second))
    return not any(
        prefix + word in new for old, new in pairs for word in old for prefix in _PREFIXES
    )


def _reordered(a: str, b: str) -> bool:
    """Whether the words that they share come in another order: "the Sun orbits the Earth"."""
    first, second = (dict.fromkeys(re.findall(_WORDS, reply)) for reply in (a, b))
    return [word for word in first if word in second] != [word for word in second if word in first]


def _negated(reply: str) -> list[list[str]]:
    """The word after each negation: "not red but blue" is not "not blue but red"."""
    return [re.findall(r"\w+", reply[found.end() :])[:1] for found in _NEGATION.finditer(reply)]


@dataclass(frozen=True, eq=False)
class Semantic:
    threshold: float
    judge: Callable[[str], str] | None
    prompt: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    __name__ = "semantic"

    def for_task(self, prompt: str) -> "Semantic":
        """Give each search a key that has seen no reply yet."""
        return replace(self, prompt=prompt, keys={})

    def __call__(self, reply: str) -> str | None:
        if (said := rt.answers.text(reply)) is None:
            return None
        if said not in self.keys:
            firsts = (
                first for first in dict.fromkeys(self.keys.values()) if _may_merge(first, said)
            )
            self.keys[said] = next((first for first in firsts if self._same(first, said)), said)
        return self.keys[said]

    def _same(self, a: str, b: str) -> bool:
        if self.judge:
            said = self.judge(QUESTION.format(prompt=self.prompt, a=a, b=b))
            return rt.answers.boolean(said) == "yes"
        return not _substitutes(a, b) and similarity(a, b) >= self.threshold


def semantic(threshold: float = THRESHOLD, judge: Callable[[str], str] | None = None) -> Semantic:
    """Merges replies whose embeddings are this close, or that a judge model calls the same.

    Replies that differ in a number, a negation or the order of their words are never merged. Nor,
    by embedding, are those with one word in place of another, or of over 256 tokens.
    """
    if not 0 < threshold <= 1:
        raise ValueError(f"the threshold must be above 0 and at most 1, not {threshold}")
    return Semantic(threshold, judge)


key = semantic()


def _substitutes(a: str, b: str) -> bool:
    """One word in place of another is how wrong answers differ, and embeddings find it close."""
    first, second = (re.findall(_WORDS, reply) for reply in (a, b))
    edits = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return any(edit[0] == "replace" for edit in edits)


def similarity(a: str, b: str) -> float:
    return float(_embed(a) @ _embed(b))


@lru_cache(1 << 14)
def _embed(reply: str) -> Any:
    session, tokenizer = _embedder()
    ids = np.array([tokenizer.encode(reply).ids])
    if ids.size > MAX_TOKENS:  # the model would not read to the end, so it is like nothing else
        return np.zeros(384)
    feed = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    vector = session.run(None, feed)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


@cache
def _embedder() -> tuple[Any, Any]:
    vocabulary, weights = (hf_hub_download(EMBEDDER, name) for name in _FILES)
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(weights, options), tokenizer
