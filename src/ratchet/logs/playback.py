# MOVED
from ratchet.logs.model import Playback  # noqa: F401
