# MOVED
from ratchet.checks import Findings  # noqa: F401
