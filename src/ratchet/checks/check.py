# MOVED
from ratchet.checks import check  # noqa: F401
