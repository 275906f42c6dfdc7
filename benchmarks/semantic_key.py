"""The semantic key's wrong and missed merges, on model-written, model-labelled pairs of replies.

The different pairs are close on purpose, as a model's wrong answers to one question are. Run it
with PYTHONPATH=notebooks.
"""

from itertools import combinations, product

from studies.semantic import semantic

from ratchet.stats.intervals import wilson

FRAMES = {  # a question's wordings, and the answers that go in them
    "names": [
        (
            ["The capital of Australia is {}.", "{} is the capital of Australia.", "It is {}."],
            ["Canberra", "Sydney", "Melbourne", "Perth"],
        ),
        (
            [
                "The element with atomic number 29 is {}.",
                "{} has atomic number 29.",
                "That element is {}.",
            ],
            ["copper", "nickel", "zinc", "cobalt"],
        ),
        (
            [
                "The novel was written by {}.",
                "{} wrote the novel.",
                "The author of the novel is {}.",
            ],
            ["Austen", "Dickens", "Eliot", "Hardy"],
        ),
        (
            ["The meeting takes place on {}.", "The meeting is on {}.", "On {}."],
            ["Monday", "Tuesday", "Friday", "Sunday"],
        ),
    ],
    "opposites": [
        (
            ["When demand grows, the price will {}.", "The price will {} as demand grows."],
            ["rise", "fall", "hold"],
        ),
        (
            ["At the junction you should turn {}.", "Turn {} at the junction."],
            ["left", "right", "back"],
        ),
        (
            ["The Sun is much {} than the Moon.", "Compared with the Moon, the Sun is much {}."],
            ["larger", "smaller", "colder"],
        ),
        (
            ["The statement in the passage is {}.", "The passage's statement is {}."],
            ["true", "false", "unclear"],
        ),
    ],
    "roles": [
        (["{}.", "I think {}."], ["the Earth orbits the Sun", "the Sun orbits the Earth"]),
        (["{}.", "In the story, {}."], ["the dog chased the cat", "the cat chased the dog"]),
        (
            ["{}.", "The study shows that {}."],
            ["stress causes poor sleep", "poor sleep causes stress"],
        ),
        (
            ["{}.", "It follows that {}."],
            ["the oak is taller than the elm", "the elm is taller than the oak"],
        ),
    ],
    "numbers and negations": [
        (["The bridge was opened in {}.", "The bridge opened in {}."], ["1932", "1923", "1933"]),
        (["A spider has {} legs.", "Spiders have {} legs."], ["six", "eight", "ten"]),
        (
            ["This mushroom is {} to eat.", "The mushroom is {} to eat."],
            ["safe", "not safe", "unsafe"],
        ),
    ],
}


def merged(a: str, b: str) -> bool:
    key = semantic()
    return key(a) == key(b)


def share(results: list[bool]) -> str:
    rate = wilson(sum(results), len(results))
    return f"{sum(results)} of {len(results)} ({rate.value:.0%}; {rate.low:.0%} to {rate.high:.0%})"


if __name__ == "__main__":
    print("| answers differ in | different answers merged | rewordings merged |\n|---|---|---|")
    every: tuple[list[bool], list[bool]] = [], []
    for kind, questions in FRAMES.items():
        wrong = [
            merged(v.format(a), w.format(b))
            for ws, xs in questions
            for v, w in product(ws, ws)
            for a, b in combinations(xs, 2)
        ]
        right = [
            merged(v.format(x), w.format(x))
            for ws, xs in questions
            for x in xs
            for v, w in combinations(ws, 2)
        ]
        every[0].extend(wrong)
        every[1].extend(right)
        print(f"| {kind} | {share(wrong)} | {share(right)} |")
    print(f"| all | {share(every[0])} | {share(every[1])} |")
