# MOVED
from ratchet.answers.options import verdict  # noqa: F401
