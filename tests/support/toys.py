"""Brute-force truths and small models for the tests."""

import math
import random
import re
from collections import Counter

import ratchet as rt


def searches(model, task, n, policy="tree", calls=6, generations=None):
    return rt.run(model, task, [policy], calls=calls, generations=generations, seeds=n).receipts


async def two_agree(search):
    """Verifies an answer only once two draws have given it."""
    seen = Counter()
    while True:
        candidate = await search.draw()
        seen[candidate.answer] += 1
        if seen[candidate.answer] == 2:
            await search.verify(candidate)


def script(*replies):
    """A model that gives these replies in turn, and notes its prompts."""
    left = list(replies)

    def generate(prompt):
        generate.prompts.append(prompt)
        return left.pop(0)

    generate.prompts = []
    return generate


def by_prompt(replies):
    """A model that gives each prompt's replies in turn."""
    left = {prompt: iter(texts) for prompt, texts in replies.items()}
    return lambda prompt: next(left[prompt])


def assert_holm(comparisons, judged=slice(None)):
    """The `judged` ones have Holm's p-values within the whole family, and some are raised."""
    raw = sorted(c.p for c in comparisons)
    for c in comparisons[judged]:
        steps = [(len(raw) - rank) * p for rank, p in enumerate(raw) if p <= c.p]
        assert math.isclose(c.p_adjusted, min(1, max(steps)))
    assert any(c.p_adjusted > c.p for c in comparisons[judged])


def orderings(masses, length):
    """The exact law of the first answers drawn without replacement."""
    if not length or not masses:
        return {(): 1.0}
    total = sum(masses.values())
    return {
        (first, *rest): mass / total * p
        for first, mass in masses.items()
        for rest, p in orderings(
            {a: m for a, m in masses.items() if a != first}, length - 1
        ).items()
    }


def assert_follows(samples, law):
    """Every outcome's count is within 4.5 standard errors of its probability."""
    counts = Counter(samples)
    n = counts.total()
    assert set(counts) <= set(law)
    for outcome, p in law.items():
        assert abs(counts[outcome] - n * p) <= 4.5 * math.sqrt(max(0, n * p * (1 - p))) + 1, outcome


def products(prompt):
    """A table for multiplication: a wrong mode, with the right answer third."""
    if found := re.search(r"(\d+) \* (\d+)", prompt):
        x = int(found[1]) * int(found[2])
        return {str(x + 10): 0.6, str(x - 10): 0.2, str(x): 0.1, str(x + 1): 0.06, str(x + 2): 0.04}
    return dict.fromkeys([*re.findall(r"\d+", prompt), "5"], 1)


def never(key="text", **more):
    return rt.Task("?", verify=lambda reply: False, key=key, **more)


def checked(receipt):
    return tuple(event.answer for event in receipt.events if event.outcome == "refuted")


def random_table(seed, replies=12):
    """Replies that share prefixes, some of them the start of others."""
    stream = random.Random(seed)
    texts = {"".join(stream.choices("123", k=stream.randint(1, 4))) for _ in range(replies)}
    weights = {text: stream.random() ** 3 for text in sorted(texts)}
    return {text: weight / sum(weights.values()) for text, weight in weights.items()}


def reader(prompt):
    """Gives the last value stated for the topic, and cannot follow a paraphrase."""
    topic = re.search(r"What is my (\w+ number)", prompt)
    return [
        "none",
        *re.findall(rf"[Mm]y {topic and topic[1]} (?:is|has changed to) (\d+)", prompt),
    ][-1]


def questions(count, start=0):
    return [rt.Task(f"q{n}", answer="1", key="number") for n in range(start, start + count)]


def guesser(name, right, tokens=10, **options):
    """A function model that says 1 with this chance, and otherwise one of five wrong numbers."""
    drawn = Counter()

    def generate(prompt):
        drawn[prompt] += 1
        stream = random.Random(f"{name} {prompt} {drawn[prompt]}")
        text = "1" if stream.random() < right else str(stream.randint(2, 6))
        return text, {"prompt_tokens": 1, "reply_tokens": tokens}

    model = rt.load(generate, name=name, concurrency=None, **options)
    model.drawn = drawn
    return model


def operands(prompt):
    return [int(n) for n in re.findall(r"\d+", prompt)[:2]]


def all_or_nothing(prompt):
    """Half of the tasks are always right, and the others never, so no way of searching helps."""
    a, b = operands(prompt)
    return {str(a * b): 1} if a % 2 else {str(a * b + 9 * n): 1 for n in range(1, 6)}
