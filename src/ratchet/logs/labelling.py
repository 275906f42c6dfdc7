# MOVED
from ratchet.logs.model import Logged  # noqa: F401
from ratchet.logs.reading import FEW_REPEATS  # noqa: F401
