"""What a local model is asked, on a tiny model."""

import json
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.notebooks import likeliest
from support.tiny_models import save

import ratchet as rt

THINKS = (
    "{{ messages[-1].content }} {% if enable_thinking is false %}a{% else %}<think>\n{% endif %}"
)


def rendered(model, task):
    return model.render(model.query(task)).text


def test_todays_date_is_fixed_and_recorded(folder):
    template = "{{ strftime_now('%d %b %Y, %-m') }} {{ messages[0].content }}"
    settings = {"chat_template": template, "store": folder / "store"}
    model = rt.load(folder, **settings)
    assert rendered(model, rt.Task("1")) == "01 Jan 2025, 1 1"
    assert rt.load(folder, **settings).describe()["template date"] == "2025-01-01"


def test_a_template_that_raises_is_a_clear_error(folder):
    model = rt.load(folder, chat_template="{{ raise_exception('No system role') }}", system="1")
    with pytest.raises(rt.InputError, match="roles system, user: No system role"):
        rt.solve(model, rt.Task("1", answer="1"))


def test_a_template_in_python_is_applied(folder, monkeypatch):
    module = types.ModuleType("mine")
    module.apply_chat_template = lambda messages, **options: f"7 {messages[0]['content']} 8"
    monkeypatch.setitem(sys.modules, "mlx_lm.chat_templates.mine", module)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    del config["chat_template"]
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"chat_template_type": "mine"})
    )
    assert rendered(rt.load(folder), rt.Task("1")) == "7 1 8"


def test_a_prefill_starts_the_answer_and_not_the_reasoning(folder):
    model = rt.load(folder, chat_template=THINKS)
    assert rendered(model, rt.Task("1")) == "1 <think>\n"
    assert rendered(model, rt.Task("1", prefill="2")) == "1 <think>\n\n</think>\n\n2"


def test_thinking_can_be_turned_off(folder):
    assert rendered(rt.load(folder, chat_template=THINKS, thinking=False), rt.Task("1")) == "1 a"


@pytest.mark.parametrize("arm", ["iid", "tree", likeliest])
def test_one_prompt_that_is_too_long_fails_alone(folder, arm):
    tasks = [rt.Task("1 " * n, id=f"of {n}", answer="1", max_tokens=2) for n in (2, 50)]
    result = rt.ab(rt.load(folder), tasks, arms=[arm], calls=1, seeds=1)
    assert result.runs.frame["errors"].tolist() == [0, 1]
    assert "'of 50'" in result.warning


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"rope_traditional": True},
        {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    ],
)
def test_threads_get_the_draws_that_the_main_thread_gets(tmp_path, shape):
    def tally(model, prompt):
        return rt.peakedness(model, rt.Task(f"1 {prompt}", max_tokens=4), draws=8).tasks

    def on_a_new_thread(model, prompt):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(tally, model, prompt).result()

    model = rt.load(save(tmp_path, shape), temperature=3)
    found = [on_a_new_thread(model, 0), on_a_new_thread(model, 1), tally(model, 2)]
    with ThreadPoolExecutor(4) as threads:
        found += threads.map(tally, [model] * 8, range(3, 11))
    again = rt.load(tmp_path, temperature=3)
    assert found == [tally(again, prompt) for prompt in range(11)]
