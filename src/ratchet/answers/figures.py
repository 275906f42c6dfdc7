# MOVED
from ratchet.answers.numbers import spell, value_of  # noqa: F401
