# MOVED
from ratchet.verifiers.fallible import Judge  # noqa: F401
