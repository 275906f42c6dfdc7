"""The capability study's arms, on a planted effect and on none."""

import re
from collections import defaultdict

import pytest
from studies.memory import conversations
from support.notebooks import defined_in
from support.toys import assert_holm, reader

import ratchet as rt

STUDY = defined_in("capability")


def gains(model, turns, count, seeds=1):
    arms = STUDY["arms_for"](window=8)
    runs = rt.run(model, conversations(turns, count), arms, calls=1, generations=1, seeds=seeds)
    return STUDY["gains_of_retrieval"](runs)


def test_retrieval_helps_a_good_reader_beyond_the_window_and_not_within_it():
    (beyond, _, over_last_turn), (within, *_) = gains(reader, 40, 80), gains(reader, 8, 80)
    assert (beyond.verdict, within.verdict, within.delta) == ("SUPPORTED", "INCONCLUSIVE", 0)
    assert over_last_turn.mean_b < beyond.mean_b


def test_it_is_not_shown_to_help_a_model_that_ignores_the_history():
    answers = defaultdict(list)
    for task in conversations(40, 40):
        answers[task.prompt.rpartition("What is")[2]].append(task.answer)

    def guesses(prompt):
        return dict.fromkeys(answers[prompt.rpartition("What is")[2]], 1)

    assert gains(rt.TableModel(guesses), 40, 40, seeds=8)[0].doubt == "unresolved"


def test_holm_binds_the_other_arms():
    found = gains(lambda prompt: ["0", *re.findall(r"\d{3}", prompt)][-1], 40, 48)
    assert found[0].p_adjusted == found[0].p
    assert_holm(found, judged=slice(1, None))


def test_a_task_file_gives_its_history_as_a_list_or_as_lines(write):
    rows = [{"prompt": "a?", "history": ["x", "y"]}, {"prompt": "b?", "history": "x\ny"}]
    rows += [{"prompt": "c?", "history": '["x", "y"]'}, {"prompt": "d?"}]
    *tasks, bare = rt.tasks.load(write("t.jsonl", rows))
    assert [STUDY["history_of"](task) for task in tasks] == [["x", "y"]] * 3
    with pytest.raises(rt.InputError, match="needs a column `history`"):
        STUDY["history_of"](bare)
