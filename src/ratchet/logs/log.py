# MOVED
from ratchet.logs.model import Log  # noqa: F401
from ratchet.logs.reading import read_log  # noqa: F401
