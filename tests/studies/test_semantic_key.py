"""The evidence notebook's key and questions."""

import pytest
from studies.free_text import free_text
from studies.semantic import _may_merge, semantic
from support.places import ROOT

import ratchet as rt


def test_the_semantic_key_never_merges_numbers_or_negations_even_if_the_judge_would():
    key = semantic(judge=lambda question: "Yes.")
    assert key("It is safe") == key("That is safe")
    for other in (
        "It is not safe",
        "It isn't safe",
        "It is unsafe",
        "It is safe for 2",
        "It is safe for two",
    ):
        assert key(other) != key("It is safe")


@pytest.mark.model
def test_the_semantic_key_merges_rewordings_within_one_search():
    replies = iter(["The capital of France is Lyon.", "Capital of France: Lyon", "Paris"])
    key = f"{ROOT}/notebooks/studies/semantic.py:key"
    receipt = rt.best_of(lambda prompt: next(replies), "?", lambda reply: "Paris" in reply, key=key)
    assert [event.outcome for event in receipt.events] == ["refuted", "rejected", "accepted"]


def test_words_in_another_order_are_never_merged():
    key = semantic(judge=lambda question: "yes")
    assert key("The Sun orbits the Earth") != key("The Earth orbits the Sun")
    assert _may_merge("the sun orbits the earth", "the sun slowly orbits earth")


def test_the_pilots_questions_are_apart_and_a_larger_count_keeps_the_first():
    pilot, study = ([task.id for task in free_text(200, pilot=p)] for p in (True, False))
    assert len({*pilot, *study}) == len(pilot) + len(study) == 104
    assert [task.id for task in free_text(5)] == study[:5]
