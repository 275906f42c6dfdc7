# MOVED
from ratchet.answers.reply import after_opening_reasoning, split_reasoning, without_reasoning  # noqa: F401
