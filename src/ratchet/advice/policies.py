# MOVED
from ratchet.advice import advise  # noqa: F401
