"""gpt2 with a chat template: a real model for the tests where SmolLM2 cannot be downloaded."""

import json

from ratchet.models.local.model import download

TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] + ': ' + message['content'] + '<|endoftext|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def gpt2_for_chat(folder):
    source = download("openai-community/gpt2", None)
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (folder / name).symlink_to(source / name)
    settings = {"chat_template": TEMPLATE, "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), "utf-8")
    return folder
